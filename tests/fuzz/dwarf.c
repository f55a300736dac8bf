// A line table, or .debug_aranges, as the bytes of its section alone. The walk over a unit's
// entries needs a whole file, so it is module.c that reaches it.
#include "symbolize/names/aranges.h"
#include "symbolize/names/line_program.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct cursor all = cursor_over(bytes, size);
	scoped_vec struct aranges ranges = { 0 };
	aranges_read(all, &ranges);

	struct line_program *program = line_program_new(&(struct line_sections){ all, all, all }, 0,
							size % 2 ? "/folder" : NULL);
	struct line_place place;
	for (uint64_t vaddr = 0x1000; program && vaddr < 0x1400; vaddr += 37)
		if (line_program_find(program, vaddr, &place))
			line_program_file(program, place.file);
	line_program_free(program);
	return 0;
}
