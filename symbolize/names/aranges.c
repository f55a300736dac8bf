#include "symbolize/names/aranges.h"

#include <dwarf.h>

#include "core/vec.h"

enum {
	ADDRESS_BYTES = 8,
	ENTRY_BYTES = 2 * ADDRESS_BYTES
};

void aranges_read(struct cursor section, struct aranges *out)
{
	while (cursor_left(&section)) {
		struct cursor set = section;
		uint64_t length = cursor_unsigned(&section, 4);
		size_t offset_size = length == DWARF3_LENGTH_64_BIT ? 8 : 4;
		if (offset_size == 8)
			length = cursor_unsigned(&section, 8);
		size_t start = set.offset;
		set.offset = section.offset;
		if (!cursor_take(&section, length))
			return;
		set.size = section.offset;
		uint64_t version = cursor_unsigned(&set, 2);
		uint64_t unit_offset = cursor_unsigned(&set, offset_size);
		uint64_t address_size = cursor_unsigned(&set, 1);
		if (version != 2 || address_size != ADDRESS_BYTES || cursor_unsigned(&set, 1))
			continue;
		set.offset = start + roundup(set.offset - start, ENTRY_BYTES);
		while (cursor_left(&set) >= ENTRY_BYTES) {
			uint64_t low = cursor_unsigned(&set, ADDRESS_BYTES);
			uint64_t high = low + cursor_unsigned(&set, ADDRESS_BYTES);
			// Linkers put code that they discard at address 0 or 1.
			if (low > 1 && high > low)
				vec_push(out, { low, high, unit_offset });
		}
	}
}
