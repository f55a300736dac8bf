#include "symbolize/runtimes/jvm/code.h"

#include "symbolize/runtimes/jvm/objects.h"
#include "symbolize/runtimes/sites.h"

enum {
	MAX_CODE_HEAPS = 8,
	MAX_HOPS = 4096,
	MAX_INLINED = 64,
	MAX_POINTS = 1 << 20,
	MAX_LINE_ENTRIES = 1 << 15,
	MAX_FRAME_WORDS = 1 << 20,
	MAX_KNOWN = 1 << 16,
	FREE_SEGMENT = 0xff,
	LONG_LINE_ENTRY = 0xff,
};

// Classes are unloaded and their memory is used again, so nothing is believed for long.
#define KEPT_NS SECOND

struct known {
	int64_t since_ns;
	struct map codes,
		sites; // by an address and whether it is a caller's; by a method and an index
	VEC(struct java_code *) replaced;
	struct map classes; // by a site
};

static void forget(struct known *known)
{
	map_fini_freeing(&known->codes);
	map_fini(&known->sites);
	vec_each(code, &known->replaced)
		free(*code);
	vec_fini(&known->replaced);
}

static void known_fini(void *known)
{
	forget(known);
	map_fini(&((struct known *)known)->classes);
}

static struct known *known_in(struct jvm *jvm)
{
	static const struct part part = { sizeof(struct known), known_fini };
	struct known *known = part_of(&jvm->process->parts, &part);
	if (jvm->cached_ns - known->since_ns >= KEPT_NS) {
		forget(known);
		known->since_ns = jvm->cached_ns;
	}
	return known;
}

uint64_t jvm_class_of_site(struct jvm *jvm, const struct source_site *site)
{
	return map_get(&known_in(jvm)->classes, (uintptr_t)site, 0);
}

struct code_range jvm_bytecodes(struct jvm *jvm, uint64_t method)
{
	uint64_t body = jvm_word(jvm, method, jvm->at.method_body),
		 start = body + (uint64_t)jvm->at.body_bytes;
	return (struct code_range){ start,
				    start + jvm_number(jvm, body, jvm->at.body_code_bytes, 2) };
}

static uint32_t next_signed(struct jvm *jvm, uint64_t *address)
{
	uint32_t coded = jvm_stream_next(jvm, address);
	return coded >> 1 ^ -(coded & 1);
}

// The table follows the bytecodes. It has steps of index and line, in no order, and ends in 0.
static int line_of(struct jvm *jvm, uint64_t method, int index)
{
	uint64_t body = jvm_word(jvm, method, jvm->at.method_body),
		 next = jvm_bytecodes(jvm, method).end;
	if (!(jvm_number(jvm, body, jvm->at.body_flags, 2) & (uint64_t)jvm->at.has_lines))
		return 0;
	uint32_t at = 0, line = 0, best_at = 0, best = 0, wanted = (uint32_t)MAX(index, 0);
	for (uint32_t step, left = MAX_LINE_ENTRIES;
	     left-- && (step = (uint32_t)jvm_number(jvm, next++, 0, 1));) {
		at += step == LONG_LINE_ENTRY ? next_signed(jvm, &next) : step >> 3;
		line += step == LONG_LINE_ENTRY ? next_signed(jvm, &next) : step & 7;
		if (at > wanted || at < best_at)
			continue;
		best_at = at;
		best = line;
		if (at == wanted)
			break;
	}
	return (int)(best & INT32_MAX);
}

static const struct source_site *intern(struct jvm *jvm, enum frame_kind kind, const char *function,
					const char *file, int line)
{
	struct source_sites *sites = source_sites_of(jvm->process);
	struct source_site site = { kind, strings_intern(&sites->strings, function),
				    strings_intern(&sites->strings, file), line };
	return source_sites_find(sites, site) ?: source_sites_add(sites, site);
}

// Its file is as it would lie below the root of the sources: java/lang/Thread.java.
static const struct source_site *name_method(struct jvm *jvm, uint64_t method, int index)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t body = jvm_word(jvm, method, at->method_body),
		 pool = jvm_word(jvm, body, at->body_pool),
		 class = jvm_word(jvm, pool, at->pool_class);
	scoped_text function = { 0 };
	scoped_text file = { 0 };
	// After a class has been redefined, its old methods keep their old pool.
	if (jvm_word(jvm, jvm_word(jvm, class, at->class_pool), at->pool_class) != class ||
	    !jvm_class_name(jvm, class, &function))
		return NULL;
	const char *dot = strrchr(function.at, '.');
	for (const char *next = function.at; dot && next <= dot; next++)
		text_bytes(&file, *next == '.' ? "/" : next, 1);
	bool has_file = jvm_pool_text(jvm, pool,
				      jvm_number(jvm, pool, at->pool_source, 2)
					      ?: jvm_number(jvm, class, at->class_source, 2),
				      &file);
	text_char(&function, '.');
	if (!jvm_pool_text(jvm, pool, jvm_number(jvm, body, at->body_name, 2), &function))
		return NULL;
	const struct source_site *site =
		intern(jvm, FRAME_JAVA, function.at, has_file ? file.at : NULL,
		       line_of(jvm, method, index));
	struct map *classes = &known_in(jvm)->classes;
	if (classes->len > MAX_KNOWN)
		map_fini(classes);
	map_put(classes, (uintptr_t)site, 0, class);
	return site;
}

const struct source_site *jvm_site(struct jvm *jvm, uint64_t method, int index)
{
	struct map *sites = &known_in(jvm)->sites;
	const struct source_site *site = map_get_pointer(sites, method, (uint64_t)index);
	if (!site && (site = name_method(jvm, method, index)))
		map_put_pointer(sites, method, (uint64_t)index, site);
	return site;
}

// A heap's map has a byte for each segment, which says how far to go back towards its block's
// first.
static uint64_t find_in_heap(struct jvm *jvm, uint64_t heap, uint64_t pc)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t low = jvm_word(jvm, heap, at->code_memory + at->space_low),
		 map = jvm_word(jvm, heap, at->code_map + at->space_low),
		 shift = jvm_number(jvm, heap, at->code_segment_shift, 4) % 32;
	if (pc < low || pc >= jvm_word(jvm, heap, at->code_memory + at->space_high))
		return 0;
	uint64_t segment = (pc - low) >> shift;
	for (uint64_t back, left = MAX_HOPS; (back = jvm_number(jvm, map + segment, 0, 1));
	     segment -= back)
		if (back == FREE_SEGMENT || back > segment || !left--)
			return 0;
	uint64_t blob = low + (segment << shift) + (uint64_t)at->block_bytes;
	return pc - blob < jvm_number(jvm, blob, at->blob_bytes, 4) ? blob : 0;
}

static uint64_t find_blob(struct jvm *jvm, uint64_t pc)
{
	uint64_t heaps = jvm_variable(jvm, jvm->at.code_heaps, 8), blob = 0,
		 count = MIN(jvm_number(jvm, heaps, jvm->at.array_length, 4),
			     (uint64_t)MAX_CODE_HEAPS);
	for (uint64_t i = 0; i < count && !blob; i++)
		blob = find_in_heap(
			jvm, jvm_word(jvm, jvm_word(jvm, heaps, jvm->at.array_data) + 8 * i, 0),
			pc);
	return blob;
}

// What the compiler has noted is in the blob, or from 23 on beside it.
static uint64_t notes_of(struct jvm *jvm, uint64_t blob)
{
	return jvm->at.compiled_immutable < 0 ? blob
					      : jvm_word(jvm, blob, jvm->at.compiled_immutable);
}

static uint64_t methods_of(struct jvm *jvm, uint64_t blob)
{
	const struct jvm_layout *at = &jvm->at;
	if (at->blob_mutable >= 0)
		return jvm_word(jvm, blob, at->blob_mutable) +
		       jvm_number(jvm, blob, at->blob_relocation_bytes, 4);
	if (at->compiled_immutable >= 0)
		return blob + jvm_number(jvm, blob, at->blob_data_offset, 4) +
		       jvm_number(jvm, blob, at->compiled_metadata, 2);
	return blob + jvm_number(jvm, blob, at->compiled_metadata, 4);
}

// The first noted point at or after that offset in the code, or 0. They are sorted.
static uint64_t find_point(struct jvm *jvm, uint64_t blob, int64_t offset)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t first = jvm_number(jvm, blob, at->compiled_points, 4),
		 bytes = (uint64_t)MAX(at->point_bytes, (int64_t)1),
		 count = (jvm_number(jvm, blob, at->compiled_scopes_end, 4) - first) / bytes,
		 low = 0;
	first += notes_of(jvm, blob);
	for (uint64_t high = count < MAX_POINTS ? count : 0; low < high;) {
		uint64_t middle = (low + high) / 2;
		if ((int32_t)jvm_number(jvm, first + middle * bytes, at->point_pc, 4) < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count && count < MAX_POINTS ? first + low * bytes : 0;
}

// A scope has its caller's, its method's number from 1, and its bytecode's index plus 1.
static size_t read_scopes(struct jvm *jvm, uint64_t blob, uint64_t scope,
			  const struct source_site **sites)
{
	uint64_t scopes =
		jvm_word(jvm, blob, jvm->at.compiled_scopes)
			?: notes_of(jvm, blob) +
				   jvm_number(jvm, blob, jvm->at.compiled_scopes_offset, 4);
	size_t count = 0;
	while (scope && count < MAX_INLINED) {
		uint64_t next = scopes + scope;
		scope = jvm_stream_next(jvm, &next);
		uint64_t method = jvm_word(
			jvm, methods_of(jvm, blob) + 8 * (uint64_t)jvm_stream_next(jvm, &next), -8);
		sites[count] =
			jvm_site(jvm, method, (int)(jvm_stream_next(jvm, &next) & UINT16_MAX) - 1);
		if (!sites[count++])
			return 0;
	}
	return count;
}

// Only calls and safepoints are noted, so the next such point has to stand for any other address.
static size_t read_method(struct jvm *jvm, struct java_code *code, uint64_t pc, bool is_caller,
			  const struct source_site **sites)
{
	int64_t offset = (int64_t)(pc - code->start);
	uint64_t point = find_point(jvm, code->blob, offset + !is_caller);
	size_t count = pc < code->complete
			       ? 0
			       : read_scopes(jvm, code->blob,
					     jvm_number(jvm, point, jvm->at.point_scope, 4), sites);
	code->is_exact |= count && (int32_t)jvm_number(jvm, point, jvm->at.point_pc, 4) == offset;
	if (count)
		return count;
	sites[0] = jvm_site(jvm, jvm_word(jvm, code->blob, jvm->at.compiled_method), -1);
	return sites[0] != NULL;
}

static struct java_code *read_code(struct jvm *jvm, uint64_t pc, bool is_caller)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t blob = find_blob(jvm, pc);
	char name[48] = "";
	if (!blob)
		return NULL;
	cached_read(&jvm->cache, jvm_word(jvm, blob, at->blob_name), name, sizeof(name) - 1);
	uint64_t start = jvm_word(jvm, blob, at->blob_code)
				 ?: blob + jvm_number(jvm, blob, at->blob_code_offset, 4),
		 words = jvm_number(jvm, blob, at->blob_frame_words, 4);
	int64_t complete = (int16_t)jvm_number(jvm, blob, at->blob_frame_complete, 2);
	struct java_code code = { blob,
				  jvm_number(jvm, blob, at->compiled_id, 4),
				  start,
				  start + (uint64_t)MAX(complete, (int64_t)0),
				  words < MAX_FRAME_WORDS ? 8 * words : 0,
				  .is_exact = same_string(name, "native nmethod") };
	code.is_method = code.is_exact || same_string(name, "nmethod");
	const struct source_site *sites[MAX_INLINED];
	if (code.is_method) {
		code.site_count = read_method(jvm, &code, pc, is_caller, sites);
	} else {
		scoped_free char *label = must_format("[%s]", *name ? name : "stub");
		sites[code.site_count++] = intern(jvm, FRAME_JIT, label, NULL, 0);
	}
	if (!code.site_count)
		return NULL;
	struct java_code *kept = must_malloc(sizeof(code) + code.site_count * sizeof(void *));
	*kept = code;
	memcpy((void *)kept->sites, (const void *)sites, code.site_count * sizeof(void *));
	return kept;
}

const struct java_code *jvm_code_at(struct jvm *jvm, uint64_t pc, bool is_caller)
{
	struct known *known = known_in(jvm);
	struct java_code *code = map_get_pointer(&known->codes, pc, is_caller);
	if (code &&
	    (!code->is_method || code->id == jvm_number(jvm, code->blob, jvm->at.compiled_id, 4)))
		return code;
	if (code) {
		vec_push(&known->replaced, code);
		map_remove(&known->codes, pc, is_caller);
	}
	code = read_code(jvm, pc, is_caller);
	if (code)
		map_put_pointer(&known->codes, pc, is_caller, code);
	return code;
}
