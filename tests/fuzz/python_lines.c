// The line table of a Python code object, in each version's format.
#include "symbolize/runtimes/python/line_table.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct cursor in = cursor_over(bytes, size);
	int first_line = (int)cursor_signed(&in, 4);
	uint64_t offset = cursor_unsigned(&in, 2);
	for (int minor = 8; minor <= 14 && !in.failed; minor++)
		python_line_at(minor, cursor_over(bytes + in.offset, cursor_left(&in)), first_line,
			       offset);
	return 0;
}
