#include "symbolize/runtimes/go/program.h"

#include "symbolize/x86_64/decode.h"

// Offsets in a type's descriptor, which is the same in every release that has these tables.
enum {
	TYPE_FLAGS = 20,
	TYPE_KIND = 23,
	TYPE_NAME = 40,
	STRUCT_FIELDS = 56,
	FIELD_BYTES = 24,
	FIELD_OFFSET = 16,
};

enum {
	KIND_MASK = 31,
	KIND_STRUCT = 25,
	NAME_HAS_EXTRA_STAR = 2,
	MAX_FIELDS = 256,
	MAX_OFFSET = 1 << 16,
	MAX_NAME_BYTES = 64,
	MAX_PROCESSORS = 1 << 12,
	SPAN_PAGE_BYTES = 8192,
	HEAP_FIELDS_BYTES = 512, // from its list of spans to its arenas, and more
};

#define AT(member) offsetof(struct go_layout, member)
static const struct field {
	const char *type, *name;
	size_t member;
} fields[] = {
	{ "g", "stack", AT(g_stack) },
	{ "g", "_defer", AT(g_defer) },
	{ "g", "m", AT(g_m) },
	{ "g", "sched", AT(g_sched) },
	{ "g", "syscallsp", AT(g_syscall_sp) },
	{ "g", "syscallpc", AT(g_syscall_pc) },
	{ "g", "atomicstatus", AT(g_status) },
	{ "g", "goid", AT(g_id) },
	{ "g", "waitreason", AT(g_reason) },
	{ "g", "gopc", AT(g_creator) },
	{ "g", "waiting", AT(g_waiting) },
	{ "gobuf", "sp", AT(saved_sp) },
	{ "gobuf", "pc", AT(saved_pc) },
	{ "gobuf", "g", AT(saved_g) },
	{ "gobuf", "ctxt", AT(saved_closure) },
	{ "m", "g0", AT(m_system_g) },
	{ "m", "procid", AT(m_thread) },
	{ "m", "curg", AT(m_user_g) },
	{ "m", "alllink", AT(m_next) },
	{ "m", "vdsoSP", AT(m_vdso_sp) },
	{ "m", "vdsoPC", AT(m_vdso_pc) },
	{ "sudog", "g", AT(waiter_g) },
	{ "sudog", "elem", AT(waiter_element) },
	{ "sudog", "waitlink", AT(waiter_next) },
	{ "sudog", "c", AT(waiter_channel) },
	{ "hchan", "dataqsiz", AT(channel_capacity) },
	{ "hchan", "elemtype", AT(channel_type) },
	{ "hchan", "recvq", AT(channel_receivers) },
	{ "_defer", "sp", AT(defer_sp) },
	{ "_defer", "fn", AT(defer_function) },
	{ "_defer", "link", AT(defer_next) },
	{ "p", "id", AT(p_id) },
	{ "p", "mcache", AT(p_cache) },
	{ "p", "timers", AT(p_timers) },
	{ "mspan", "startAddr", AT(span_start) },
	{ "mspan", "npages", AT(span_pages) },
	{ "mspan", "elemsize", AT(span_element_bytes) },
	{ "mspan", "spanclass", AT(span_class) },
	{ "mspan", "state", AT(span_state) },
	{ "maybeTraceablePtr", "vu", AT(hidden_address) },
	{ "pollDesc", "fd", AT(poll_fd) },
	{ "pollDesc", "rg", AT(poll_reader) },
	{ "pollDesc", "wg", AT(poll_writer) },
	{ "pollDesc", "self", AT(poll_self) },
};

static int64_t *member_of(struct go_layout *layout, const struct field *field)
{
	return (int64_t *)((char *)layout + field->member);
}

// A name is a byte of flags, its length and its bytes.
static struct cursor name_at(const struct go *go, uint64_t vaddr)
{
	struct cursor bytes = image_at_vaddr(go->tables->image, vaddr);
	bytes.offset = 1;
	uint64_t length = cursor_uleb(&bytes);
	const uint8_t *name = cursor_take(&bytes, length);
	return cursor_over(name, name ? length : 0);
}

static struct cursor name_of_type(const struct go *go, uint64_t vaddr)
{
	struct cursor type = image_at_vaddr(go->tables->image, vaddr);
	type.offset = TYPE_FLAGS;
	bool has_star = cursor_unsigned(&type, 1) & NAME_HAS_EXTRA_STAR;
	type.offset = TYPE_NAME;
	struct cursor name = name_at(go, go->tables->types.start + cursor_unsigned(&type, 4));
	return has_star && name.size ? cursor_over(name.bytes + 1, name.size - 1) : name;
}

bool go_name_type(const struct go *go, uint64_t address, struct text *out)
{
	uint64_t vaddr = address - go->bias;
	if (vaddr < go->tables->types.start || vaddr >= go->tables->types.end)
		return false;
	struct cursor name = name_of_type(go, vaddr);
	if (name.size)
		text_bytes(out, name.bytes, MIN(name.size, (size_t)MAX_NAME_BYTES));
	return name.size;
}

static bool is_named(struct cursor name, const char *prefix, const char *rest)
{
	size_t length = strlen(prefix);
	return name.bytes && name.size == length + strlen(rest) &&
	       !memcmp(name.bytes, prefix, length) &&
	       !memcmp(name.bytes + length, rest, name.size - length);
}

// Its pointers are read from the process, where the loader has filled them in.
static int64_t offset_in(struct go *go, uint64_t type, const char *name)
{
	uint64_t first = go_word(go, type + go->bias, STRUCT_FIELDS),
		 count = go_word(go, type + go->bias, STRUCT_FIELDS + 8);
	for (uint64_t i = 0; i < MIN(count, (uint64_t)MAX_FIELDS); i++) {
		uint64_t field = first + i * FIELD_BYTES;
		if (is_named(name_at(go, go_word(go, field, 0) - go->bias), "", name))
			return (int64_t)MIN(go_word(go, field, FIELD_OFFSET), (uint64_t)MAX_OFFSET);
	}
	return -1;
}

static void read_struct(struct go *go, uint64_t type)
{
	struct cursor name = name_of_type(go, type);
	if (name.size <= strlen("runtime.") || memcmp(name.bytes, "runtime.", 8) != 0)
		return;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if (*member_of(&go->at, field) < 0 && is_named(name, "runtime.", field->type))
			*member_of(&go->at, field) = offset_in(go, type, field->name);
}

static bool read_layout(struct go *go)
{
	memset(&go->at, -1, sizeof(go->at));
	struct code_range range = go->tables->types;
	struct cursor types = image_at_vaddr(go->tables->image, range.start);
	for (size_t at = -range.start % 8; at + STRUCT_FIELDS < range.end - range.start; at += 8)
		if ((types.bytes[at + TYPE_KIND] & KIND_MASK) == KIND_STRUCT &&
		    types.bytes[at + TYPE_KIND - 1] == sizeof(uint64_t))
			read_struct(go, range.start + at);
	// 1.18 keeps a flag in the lowest bit, which shows in the second of these words.
	int shift = go->at.saved_pc == 16;
	bool is_whole = true;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		int64_t *offset = member_of(&go->at, field);
		*offset = *offset < 0 ? -1 : *offset >> shift;
		is_whole &= *offset >= 0 || field->member >= AT(hidden_address);
	}
	return is_whole;
}

struct search {
	size_t modules_seen;
	struct go go;
};

static void search_fini(void *search)
{
	memory_cache_fini(&((struct search *)search)->go.cache);
}

static void consider(struct go *go, struct process_view *process, struct module *module)
{
	if (!module_image(module) || !go_made(module_image(module)))
		return;
	memory_cache_fini(&go->cache);
	*go = (struct go){ process, module, module_own_tables(module, &go_table_reader),
			   space_bias_of(process->space, module),
			   .cache.memory = &process->space->source.memory };
	if (go->tables && read_layout(go))
		return;
	uint8_t byte;
	bool has_ended = go->tables &&
			 !cached_read(&go->cache, go->tables->types.start + go->bias, &byte, 1);
	go->module = NULL;
	if (!has_ended)
		notes_add(
			process->context->notes, "go-unreadable",
			"%s was built by a Go that psamp cannot read (it reads 1.18 to 1.26), so only its threads are shown; SIGQUIT prints its goroutines and ends it, and `dlv attach` lists them",
			module_path(module));
}

struct go *go_of(struct process_view *process)
{
	static const struct part part = { sizeof(struct search), search_fini };
	struct search *search = part_of(&process->parts, &part);
	while (!search->go.module && process->space &&
	       search->modules_seen < process->space->held.len)
		consider(&search->go, process, process->space->held.at[search->modules_seen++]);
	return search->go.module ? &search->go : NULL;
}

// Each of these gives the variable's address if what the code refers to is it, and else 0.

static uint64_t as_goroutines(struct go *go, uint64_t slice)
{
	uint64_t first = go_word(go, go_word(go, slice, 0), 0), length = go_word(go, slice, 8);
	return first && length && length <= go_word(go, slice, 16) && length <= UINT32_MAX &&
			       go_word(go, first, go->at.g_sched + go->at.saved_g) == first
		       ? slice
		       : 0;
}

static uint64_t as_threads(struct go *go, uint64_t list)
{
	uint64_t m = go_word(go, list, 0);
	return m && go_word(go, go_word(go, m, go->at.m_system_g), go->at.g_m) == m ? list : 0;
}

static uint64_t as_processors(struct go *go, uint64_t slice)
{
	uint64_t last = go_word(go, slice, 8) - 1;
	uint64_t p =
		last < MAX_PROCESSORS ? go_word(go, go_word(go, slice, 0), 8 * (int64_t)last) : 0;
	return go_word(go, p, go->at.p_cache) && go_number(go, p, go->at.p_id, 4) == last ? slice
											  : 0;
}

static uint64_t before_arenas(struct go *go, uint64_t arenas)
{
	for (uint64_t slice = arenas; arenas - slice < HEAP_FIELDS_BYTES; slice -= 8) {
		uint64_t array = go_word(go, slice, 0), length = go_word(go, slice, 8),
			 room = go_word(go, slice, 16);
		if (array % PAGE_BYTES || !length || length > room || room > UINT32_MAX)
			continue;
		uint64_t start = go_word(go, go_word(go, array, 0), go->at.span_start);
		if (start && start % SPAN_PAGE_BYTES == 0)
			return slice;
	}
	return 0;
}

static uint64_t as_reasons(struct go *go, uint64_t table)
{
	static const char second[] = "GC assist marking";
	char text[sizeof(second)] = "";
	return !go_word(go, table, 8) && go_word(go, table, 24) == strlen(second) &&
			       cached_read(&go->cache, go_word(go, table, 16), text,
					   strlen(second)) &&
			       same_string(text, second)
		       ? table
		       : 0;
}

static uint64_t find_in_function(struct go *go, const char *name,
				 uint64_t (*test)(struct go *go, uint64_t address))
{
	struct go_function function;
	if (!go_function_named(go->tables, name, &function))
		return 0;
	struct cursor code = image_at_vaddr(go->tables->image, function.start);
	code.size = MIN(code.size, function.end - function.start);
	for (struct instruction each; x86_decode(code, &each);) {
		code.offset += each.length;
		uint64_t found = each.in_memory && each.base == X86_RIP
					 ? test(go, go->bias + function.start + code.offset +
							    (uint64_t)each.displacement)
					 : 0;
		if (found)
			return found;
	}
	return 0;
}

uint64_t go_variable(struct go *go, enum go_variable variable)
{
	const struct {
		const char *const *users;
		uint64_t (*test)(struct go *go, uint64_t address);
	} ways[GO_VARIABLE_COUNT] = {
		[ALL_GOROUTINES] = { NAMES("runtime.allgadd"), as_goroutines },
		[ALL_THREADS] = { NAMES("runtime.mcommoninit"), as_threads },
		[ALL_PROCESSORS] = { NAMES("runtime.procresize"), as_processors },
		[ALL_SPANS] = { NAMES("runtime.findObject", "runtime.spanOf"), before_arenas },
		[WAIT_REASONS] = { NAMES("runtime.goroutineheader", "runtime.waitReason.String"),
				   as_reasons },
	};
	uint64_t *address = &go->variables[variable];
	for (const char *const *user = ways[variable].users; !*address && *user; user++)
		*address = find_in_function(go, *user, ways[variable].test);
	return *address;
}
