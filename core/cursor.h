// The one way to read untrusted little-endian bytes. A read past the end gives 0 and sets `failed`.
#pragma once

#include "core/base.h"

struct cursor {
	const uint8_t *bytes;
	size_t size, offset;
	bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
	return (struct cursor){ .bytes = bytes, .size = size };
}

static inline size_t cursor_left(const struct cursor *cursor)
{
	return cursor->failed || cursor->offset > cursor->size ? 0 : cursor->size - cursor->offset;
}

// The next `size` bytes, or NULL.
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
	if (!cursor->bytes || cursor->failed || size > cursor_left(cursor)) {
		cursor->failed = true;
		return NULL;
	}
	cursor->offset += size;
	return cursor->bytes + cursor->offset - size;
}

// An unsigned integer of 0 to 8 bytes.
static inline uint64_t cursor_unsigned(struct cursor *cursor, size_t size)
{
	uint64_t value = 0;
	const uint8_t *bytes = cursor_take(cursor, size);
	if (bytes)
		memcpy(&value, bytes, size);
	return value;
}

// A signed integer of 1 to 8 bytes.
static inline int64_t cursor_signed(struct cursor *cursor, size_t size)
{
	uint64_t sign = (uint64_t)1 << (size * 8 - 1);
	return (int64_t)((cursor_unsigned(cursor, size) ^ sign) - sign);
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint64_t byte = cursor_unsigned(cursor, 1);
		value |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	cursor->failed = true;
	return 0;
}

// A string whose NUL lies within the bytes, or NULL.
static inline const char *cursor_string(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	size_t length = left && cursor->bytes
				? strnlen((const char *)cursor->bytes + cursor->offset, left)
				: 0;
	return (const char *)cursor_take(cursor, length + 1);
}
