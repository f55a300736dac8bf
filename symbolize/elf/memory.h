// How symbolize/ reads a target. Its tests pass arrays.
#pragma once

#include "core/base.h"

struct memory_reader {
	// Returns how many bytes from `address` on could be read.
	size_t (*read)(void *context, uint64_t address, void *buffer, size_t size);
	void *context;
};

static inline size_t memory_read_some(const struct memory_reader *reader, uint64_t address,
				      void *buffer, size_t size)
{
	return reader->read ? reader->read(reader->context, address, buffer, size) : 0;
}

static inline bool memory_read(const struct memory_reader *reader, uint64_t address, void *buffer,
			       size_t size)
{
	return memory_read_some(reader, address, buffer, size) == size;
}
