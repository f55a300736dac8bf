// Python's objects in the target's memory. What cannot be read counts as 0, or as not found.
#pragma once

#include "symbolize/runtimes/python/internal.h"

// Reads go through a small cache, which this empties. Each question starts with it.
static inline void peek_afresh(struct python *python)
{
	memory_cache_forget(&python->cache);
}

static inline bool peek(struct python *python, uint64_t address, void *buffer, size_t size)
{
	return cached_read(&python->cache, address, buffer, size);
}

// An unsigned integer of 1 to 8 bytes at an offset in a struct, whose address may be 0.
static inline uint64_t peek_number(struct python *python, uint64_t base, int64_t offset,
				   size_t size)
{
	return cached_number(&python->cache, base, offset, size);
}

static inline uint64_t peek_word(struct python *python, uint64_t base, int64_t offset)
{
	return peek_number(python, base, offset, 8);
}

// A reference in a frame, which from 3.14 has tags in its low bits.
static inline uint64_t peek_reference(struct python *python, uint64_t base, int64_t offset)
{
	return peek_word(python, base, offset) & ~(uint64_t)3;
}

// The first field after an object's header.
static inline uint64_t peek_content(struct python *python, uint64_t object)
{
	return peek_word(python, object, python->at.object_size);
}

struct type_name {
	char text[64];
};

struct type_name object_type_name(struct python *python, uint64_t object);
bool object_is(struct python *python, uint64_t object, const char *type);
// A freed object keeps its type and its pointers until its memory is used again.
bool object_is_alive(struct python *python, uint64_t object);
// Appends a str as UTF-8. False, with nothing added, if it is not one.
bool object_string(struct python *python, uint64_t object, struct text *out);
// An int that is not negative and fits, or else 0.
uint64_t object_integer(struct python *python, uint64_t object);

// A pass over a dict or over an instance's attributes. The key and value are the current item's.
struct items {
	uint64_t key, value;
	uint64_t hash; // only in a dict whose keys are not all str
	uint64_t entries, values, entry_size, next, count;
};

struct items dict_items(struct python *python, uint64_t dict);
struct items attribute_items(struct python *python, uint64_t object);
bool items_next(struct python *python, struct items *items);
// The value whose key is that ASCII name.
uint64_t items_find(struct python *python, struct items items, const char *name);
bool key_is(struct python *python, uint64_t key, const char *name);

static inline uint64_t object_attribute(struct python *python, uint64_t object, const char *name)
{
	return items_find(python, attribute_items(python, object), name);
}
