#include "symbolize/names/heap_block.h"

#include "symbolize/x86_64/regs.h"

enum {
	MIN_BLOCK_BYTES = 32,
	MAX_BLOCK_BYTES = 1 << 30,
	// In the word before a block, below its size.
	FLAGS = 7,
	PREVIOUS_IN_USE = 1,
	IS_MAPPED = 2,
};

uint64_t heap_block_size(const struct memory_reader *memory, uint64_t address)
{
	uint64_t header, next;
	if (address % 16 || !memory_read(memory, address - 8, &header, sizeof(header)))
		return 0;
	uint64_t size = header & ~(uint64_t)FLAGS;
	if (size % 16 || size < MIN_BLOCK_BYTES || size > MAX_BLOCK_BYTES)
		return 0;
	if (header & IS_MAPPED)
		return address % PAGE_BYTES == 16 ? size - 16 : 0;
	bool is_in_use = memory_read(memory, address + size - 8, &next, sizeof(next)) &&
			 next & PREVIOUS_IN_USE;
	return is_in_use ? size - 8 : 0;
}
