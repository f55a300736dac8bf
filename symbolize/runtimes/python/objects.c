#include "symbolize/runtimes/python/objects.h"

enum {
	MAX_CHARACTERS = 4096,
	MAX_ITEMS = 1 << 20
};
enum {
	TYPE_INLINE_VALUES = 1 << 2,
	TYPE_MANAGED_DICT = 1 << 4,
	TYPE_IS_INT = 1 << 24,
	TYPE_IS_STR = 1 << 28,
	TYPE_IS_DICT = 1 << 29
};

static uint64_t type_of(struct python *python, uint64_t object)
{
	return object % 8 ? 0 : peek_word(python, object, python->at.object_type);
}

static uint64_t type_flags(struct python *python, uint64_t object)
{
	return peek_word(python, type_of(python, object), python->at.type_flags);
}

struct type_name object_type_name(struct python *python, uint64_t object)
{
	struct type_name name = { 0 };
	uint64_t address = peek_word(python, type_of(python, object), python->at.type_name);
	// The name may end just before memory does.
	size_t first = MIN(sizeof(name.text) - 1, CACHED_LINE_BYTES - address % CACHED_LINE_BYTES);
	if (peek(python, address, name.text, first) && strlen(name.text) == first)
		peek(python, address + first, name.text + first, sizeof(name.text) - 1 - first);
	return name;
}

bool object_is(struct python *python, uint64_t object, const char *type)
{
	struct type_name name = object_type_name(python, object);
	return strcmp(name.text, type) == 0;
}

bool object_is_alive(struct python *python, uint64_t object)
{
	// Without the GIL there are two counts before the type: the owner's, and a shared one whose
	// low bits are flags.
	if (python->at.free_threaded)
		return peek_number(python, object, python->at.object_type - 12, 4) ||
		       peek_word(python, object, python->at.object_type - 8) >> 2;
	// The allocator may put a pointer in the count's place. From 3.14 the top 16 bits are
	// flags.
	uint64_t count = peek_number(python, object, python->at.object_type - 8, 6);
	return count && count <= UINT32_MAX;
}

bool object_string(struct python *python, uint64_t object, struct text *out)
{
	const struct python_layout *at = &python->at;
	if (!(type_flags(python, object) & TYPE_IS_STR))
		return false;
	uint64_t state = peek_number(python, object, at->string_state, 4) >> at->string_kind_bit;
	size_t width = state & 7,
	       length = MIN(peek_word(python, object, at->string_length), MAX_CHARACTERS);
	bool compact = state & 8, ascii = state & 16;
	uint64_t data = compact ? object + (uint64_t)(ascii ? at->string_ascii : at->string_wide)
				: peek_word(python, object, at->string_wide);
	uint8_t bytes[4 * MAX_CHARACTERS];
	if ((width != 1 && width != 2 && width != 4) || !peek(python, data, bytes, length * width))
		return false;
	text_bytes(out, bytes, ascii ? strnlen((char *)bytes, length) : 0);
	for (size_t i = 0; !ascii && i < length; i++) {
		uint32_t c = 0;
		memcpy(&c, bytes + i * width, width);
		// Python keeps the bytes of a file name that is not UTF-8 as lone surrogates.
		text_codepoint(out,
			       !c || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff) ? 0xfffd : c);
	}
	return true;
}

uint64_t object_integer(struct python *python, uint64_t object)
{
	uint64_t size = peek_content(python, object), value = 0;
	uint64_t digits = python->at.minor < 12 ? size : size & 3 ? 0 : size >> 3;
	for (int64_t i = digits <= 3 && type_flags(python, object) & TYPE_IS_INT ? (int64_t)digits
										 : 0;
	     i--;)
		value = value << 30 |
			peek_number(python, object, python->at.object_size + 8 + 4 * i, 4);
	return value;
}

// `values` is 0 if they are in the entries.
static struct items items_of(struct python *python, uint64_t keys, uint64_t values)
{
	const struct python_layout *at = &python->at;
	uint64_t size = peek_number(python, keys, at->keys_size, at->minor < 11 ? 4 : 1);
	uint64_t index_bytes = at->minor >= 11 ? (uint64_t)1 << size % 32
					       : size * (size <= 0xff	  ? 1
							 : size <= 0xffff ? 2
									  : 4);
	return (struct items){
		.entries = keys + (uint64_t)at->keys_indices + index_bytes,
		.values = values ? values + (uint64_t)at->values_items : 0,
		.entry_size =
			at->minor >= 11 && peek_number(python, keys, at->keys_kind, 1) ? 16 : 24,
		.count = MIN(peek_word(python, keys, at->keys_count), MAX_ITEMS),
	};
}

struct items dict_items(struct python *python, uint64_t dict)
{
	if (!(type_flags(python, dict) & TYPE_IS_DICT))
		return (struct items){ 0 };
	return items_of(python, peek_word(python, dict, python->at.dict_keys),
			peek_word(python, dict, python->at.dict_values));
}

// From 3.11 an instance has no dict until someone asks for it: its class has the keys.
static uint64_t bare_values(struct python *python, uint64_t object)
{
	const struct python_layout *at = &python->at;
	uint64_t slot = peek_word(python, object, at->object_dict);
	if (at->minor == 11)
		return peek_word(python, object, at->object_dict - 8);
	if (at->minor == 12)
		return slot & 1 ? slot + 1 : 0;
	return !slot && type_flags(python, object) & TYPE_INLINE_VALUES
		       ? object + peek_word(python, type_of(python, object), at->type_size)
		       : 0;
}

struct items attribute_items(struct python *python, uint64_t object)
{
	const struct python_layout *at = &python->at;
	uint64_t type = type_of(python, object);
	int64_t offset = (int64_t)peek_word(python, type, at->type_dict_offset);
	if (at->minor < 11 || !(type_flags(python, object) & TYPE_MANAGED_DICT))
		return dict_items(python, offset > 0 ? peek_word(python, object, offset) : 0);
	uint64_t values = bare_values(python, object);
	return values ? items_of(python, peek_word(python, type, at->type_keys), values)
		      : dict_items(python, peek_word(python, object, at->object_dict));
}

bool items_next(struct python *python, struct items *items)
{
	while (items->next < items->count) {
		uint64_t index = items->next++, entry[3] = { 0 };
		if (!peek(python, items->entries + index * items->entry_size,
			  entry + 3 - items->entry_size / 8, items->entry_size))
			break;
		items->hash = entry[0];
		items->key = entry[1];
		items->value = items->values ? peek_word(python, items->values, 8 * (int64_t)index)
					     : entry[2];
		if (items->key && items->value)
			return true;
	}
	return false;
}

bool key_is(struct python *python, uint64_t key, const char *name)
{
	char text[64];
	size_t length = strlen(name);
	return length <= sizeof(text) &&
	       peek_word(python, key, python->at.string_length) == length &&
	       peek(python, key + (uint64_t)python->at.string_ascii, text, length) &&
	       memcmp(text, name, length) == 0;
}

uint64_t items_find(struct python *python, struct items items, const char *name)
{
	while (items_next(python, &items))
		if (key_is(python, items.key, name))
			return items.value;
	return 0;
}
