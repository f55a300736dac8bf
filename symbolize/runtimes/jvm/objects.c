#include "symbolize/runtimes/jvm/objects.h"

enum {
	MAX_SYMBOL_BYTES = 1024,
	MAX_STRING_CHARACTERS = 256,
	MAX_FIELDS = 4096,
	MAX_ANCESTORS = 32,
	MAX_KNOWN = 1 << 14,
	COMPACT_CLASS_SHIFT = 42,
	ACCESS_STATIC = 8,
	// In a field's flags: each of these adds one number to its record.
	FIELD_EXTRAS = 1 << 0 | 1 << 2 | 1 << 4,
	OLD_FIELD_BYTES = 12,
};

static bool add_symbol(struct jvm *jvm, uint64_t symbol, struct text *out)
{
	size_t length = jvm_number(jvm, symbol, jvm->at.symbol_length, 2);
	if (!length || length > MAX_SYMBOL_BYTES)
		return false;
	char bytes[MAX_SYMBOL_BYTES];
	if (!cached_read(&jvm->cache, symbol + (uint64_t)jvm->at.symbol_text, bytes, length) ||
	    memchr(bytes, 0, length))
		return false;
	text_bytes(out, bytes, length);
	return true;
}

bool jvm_pool_text(struct jvm *jvm, uint64_t pool, uint64_t index, struct text *out)
{
	return index &&
	       add_symbol(jvm, jvm_word(jvm, pool, jvm->at.pool_bytes + 8 * (int64_t)index) & ~1ULL,
			  out);
}

// A lambda's class has its address in its name, which differs from run to run.
bool jvm_class_name(struct jvm *jvm, uint64_t class, struct text *out)
{
	size_t start = out->len;
	if (!add_symbol(jvm, jvm_word(jvm, class, jvm->at.class_name), out))
		return false;
	const char *address = strstr(out->at + start, "+0x") ?: strstr(out->at + start, "/0x");
	if (address)
		text_truncate(out, (size_t)(address - out->at));
	for (char *slash = out->at + start; (slash = strchr(slash, '/'));)
		*slash = '.';
	return true;
}

static uint64_t widen(struct jvm *jvm, uint64_t narrow, int64_t base, int64_t shift)
{
	return narrow ? jvm_variable(jvm, base, 8) + (narrow << jvm_variable(jvm, shift, 4) % 64)
		      : 0;
}

uint64_t jvm_class_of(struct jvm *jvm, uint64_t object)
{
	if (!jvm->has_narrow_classes && !jvm->has_compact_headers)
		return jvm_word(jvm, object, 8);
	return widen(jvm,
		     jvm->has_compact_headers ? jvm_word(jvm, object, 0) >> COMPACT_CLASS_SHIFT
					      : jvm_number(jvm, object, 8, 4),
		     jvm->at.class_base, jvm->at.class_shift);
}

// By a class and a literal: the answer to some question, plus 1. Only a collection unloads a class.
struct answers {
	struct map known;
	uint64_t collections;
};

static uint64_t count_collections(struct jvm *jvm)
{
	return jvm_number(jvm, jvm_variable(jvm, jvm->at.heap, 8), jvm->at.heap_collections, 4);
}

static struct map *answers_of(struct jvm *jvm)
{
	static const struct part part = { sizeof(struct answers), map_fini_part };
	struct answers *answers = part_of(&jvm->process->parts, &part);
	if (answers->collections != count_collections(jvm) || answers->known.len > MAX_KNOWN)
		map_fini(&answers->known);
	answers->collections = count_collections(jvm);
	return &answers->known;
}

uint64_t jvm_epoch(struct jvm *jvm)
{
	memory_cache_forget(&jvm->cache);
	return jvm_number(jvm, jvm_variable(jvm, jvm->at.heap, 8), jvm->at.heap_is_collecting, 1)
		       ? 0
		       : count_collections(jvm) + 1;
}

bool jvm_is_a(struct jvm *jvm, uint64_t object, const char *name_end)
{
	uint64_t class = jvm_class_of(jvm, object), key = ~(uint64_t)(uintptr_t)name_end;
	struct map *known = answers_of(jvm);
	bool is = false;
	size_t left = map_get(known, class, key) ? 0 : MAX_ANCESTORS;
	for (uint64_t at = class; at && !is && left--;
	     at = jvm_word(jvm, at, jvm->at.class_super)) {
		scoped_text name = { 0 };
		is = jvm_class_name(jvm, at, &name) && ends_with(name.at, name_end);
		map_put(known, class, key, 1 + (uint64_t)is);
	}
	return map_get(known, class, key) == 2;
}

uint64_t jvm_held_object(struct jvm *jvm, uint64_t base, int64_t offset)
{
	uint64_t word = jvm->has_readable_heap ? jvm_word(jvm, base, offset) : 0;
	return jvm->version < 17 ? word : jvm_word(jvm, word, 0);
}

static uint64_t reference_at(struct jvm *jvm, uint64_t object, int64_t offset)
{
	return jvm->has_narrow_oops ? widen(jvm, jvm_number(jvm, object, offset, 4),
					    jvm->at.oop_base, jvm->at.oop_shift)
				    : jvm_word(jvm, object, offset);
}

// Those that a class declares itself, one after another.
struct fields {
	uint64_t pool, next, left;
	uint64_t name, signature, offset, access; // the first two are indexes into the pool
};

static struct fields fields_of(struct jvm *jvm, uint64_t class)
{
	uint64_t array = jvm_word(jvm, class, jvm->at.class_fields);
	bool is_instance = (int32_t)jvm_number(jvm, class, jvm->at.class_layout, 4) > 0;
	struct fields fields = { jvm_word(jvm, class, jvm->at.class_pool),
				 .next = array + (uint64_t)jvm->at.array_bytes };
	if (jvm->at.class_field_count >= 0) {
		fields.left = jvm_number(jvm, class, jvm->at.class_field_count, 2);
	} else {
		fields.left = jvm_stream_next(jvm, &fields.next);
		jvm_stream_next(jvm, &fields.next);
	}
	fields.left = array && is_instance ? MIN(fields.left, (uint64_t)MAX_FIELDS) : 0;
	return fields;
}

static bool fields_next(struct jvm *jvm, struct fields *fields)
{
	if (!fields->left)
		return false;
	fields->left--;
	if (jvm->at.class_field_count >= 0) {
		fields->access = jvm_number(jvm, fields->next, 0, 2);
		fields->name = jvm_number(jvm, fields->next, 2, 2);
		fields->signature = jvm_number(jvm, fields->next, 4, 2);
		fields->offset = jvm_number(jvm, fields->next, 8, 4) >> 2;
		fields->next += OLD_FIELD_BYTES;
		return true;
	}
	fields->name = jvm_stream_next(jvm, &fields->next);
	fields->signature = jvm_stream_next(jvm, &fields->next);
	fields->offset = jvm_stream_next(jvm, &fields->next);
	fields->access = jvm_stream_next(jvm, &fields->next);
	for (int extras = __builtin_popcount(jvm_stream_next(jvm, &fields->next) & FIELD_EXTRAS);
	     extras--;)
		jvm_stream_next(jvm, &fields->next);
	return true;
}

// -1 if it has none. The JDK's own field comes before a subclass's of the same name.
static int64_t offset_of(struct jvm *jvm, uint64_t object, const char *name)
{
	uint64_t class = jvm_class_of(jvm, object), found = 0;
	struct map *known = answers_of(jvm);
	size_t left = map_get(known, class, (uintptr_t)name) ? 0 : MAX_ANCESTORS;
	scoped_text text = { 0 };
	for (uint64_t at = class; at && left--; at = jvm_word(jvm, at, jvm->at.class_super)) {
		for (struct fields fields = fields_of(jvm, at); fields_next(jvm, &fields);) {
			text_truncate(&text, 0);
			if (!(fields.access & ACCESS_STATIC) &&
			    jvm_pool_text(jvm, fields.pool, fields.name, &text) &&
			    same_string(text.at, name))
				found = fields.offset;
		}
		map_put(known, class, (uintptr_t)name, found + 1);
	}
	found = map_get(known, class, (uintptr_t)name);
	return found > 1 ? (int64_t)found - 1 : -1;
}

uint64_t jvm_field(struct jvm *jvm, uint64_t object, const char *name)
{
	return object ? reference_at(jvm, object, offset_of(jvm, object, name)) : 0;
}

uint64_t jvm_number_field(struct jvm *jvm, uint64_t object, const char *name, size_t size)
{
	return object ? jvm_number(jvm, object, offset_of(jvm, object, name), size) : 0;
}

// The bytes before the first element, or -1 if it is no array.
static int64_t header_of(struct jvm *jvm, uint64_t array)
{
	int32_t layout =
		(int32_t)jvm_number(jvm, jvm_class_of(jvm, array), jvm->at.class_layout, 4);
	return layout < 0 ? (uint32_t)layout >> 16 & 0xff : (int64_t)-1;
}

uint64_t jvm_array_length(struct jvm *jvm, uint64_t array)
{
	int64_t offset = jvm->has_compact_headers ? 8 : jvm->has_narrow_classes ? 12 : 16;
	return header_of(jvm, array) < 0 ? 0 : jvm_number(jvm, array, offset, 4);
}

uint64_t jvm_element(struct jvm *jvm, uint64_t array, uint64_t index)
{
	return reference_at(jvm, array,
			    header_of(jvm, array) +
				    (int64_t)index * (jvm->has_narrow_oops ? 4 : 8));
}

// Its bytes are Latin-1 or UTF-16.
bool jvm_string(struct jvm *jvm, uint64_t string, struct text *out)
{
	uint64_t bytes = jvm_field(jvm, string, "value");
	size_t width = jvm_number_field(jvm, string, "coder", 1) ? 2 : 1,
	       count = MIN(jvm_array_length(jvm, bytes) / width, (uint64_t)MAX_STRING_CHARACTERS);
	uint64_t first = bytes + (uint64_t)header_of(jvm, bytes);
	for (size_t i = 0; i < count; i++) {
		uint32_t unit = (uint32_t)jvm_number(jvm, first + i * width, 0, width),
			 next = (uint32_t)jvm_number(jvm, first + (i + 1) * width, 0, width);
		if (unit >> 10 == 0x36 && i + 1 < count && next >> 10 == 0x37) {
			unit = 0x10000 + ((unit & 0x3ff) << 10 | (next & 0x3ff));
			i++;
		}
		text_codepoint(out, !unit || unit >> 11 == 0x1b ? 0xfffd : unit);
	}
	return count;
}

bool jvm_name_static(struct jvm *jvm, uint64_t class, uint64_t object, struct text *out)
{
	uint64_t mirror = jvm_word(jvm, jvm_word(jvm, class, jvm->at.class_mirror), 0);
	for (struct fields fields = fields_of(jvm, class); object && fields_next(jvm, &fields);) {
		scoped_text type = { 0 };
		if (!(fields.access & ACCESS_STATIC) ||
		    !jvm_pool_text(jvm, fields.pool, fields.signature, &type) ||
		    !strchr("L[", type.at[0]))
			continue;
		uint64_t value = reference_at(jvm, mirror, (int64_t)fields.offset);
		if (value != object && jvm_field(jvm, value, "sync") != object)
			continue;
		scoped_text name = { 0 };
		jvm_class_name(jvm, class, &name);
		const char *dot = strrchr(text_string(&name), '.');
		text_printf(out, "%s.", dot ? dot + 1 : text_string(&name));
		return jvm_pool_text(jvm, fields.pool, fields.name, out);
	}
	return false;
}
