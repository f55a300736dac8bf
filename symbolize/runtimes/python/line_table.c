#include "symbolize/runtimes/python/line_table.h"

static int as_line(int64_t line)
{
	return line > 0 && line <= INT32_MAX ? (int)line : 0;
}

// Pairs of steps: in the bytecode, and then in the source.
static int line_to_3_9(struct cursor table, int64_t line, uint64_t offset)
{
	for (uint64_t reached = 0;
	     cursor_left(&table) >= 2 && (reached += cursor_unsigned(&table, 1)) <= offset;)
		line += cursor_signed(&table, 1);
	return as_line(line);
}

// Pairs of a range's length and its step in the source.
static int line_in_3_10(struct cursor table, int64_t line, uint64_t offset)
{
	enum {
		NO_LINE = -128
	};
	for (uint64_t end = 0; cursor_left(&table) >= 2;) {
		end += cursor_unsigned(&table, 1);
		int64_t step = cursor_signed(&table, 1);
		line += step == NO_LINE ? 0 : step;
		if (offset < end)
			return step == NO_LINE ? 0 : as_line(line);
	}
	return -1;
}

static int64_t read_step(struct cursor *table)
{
	uint64_t value = 0, byte = 64;
	for (unsigned shift = 0; byte & 64 && shift < 36; shift += 6) {
		byte = cursor_unsigned(table, 1);
		value |= (byte & 63) << shift;
	}
	return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

// Only the first byte of an entry has its top bit set. It holds a form and a length.
static int line_from_3_11(struct cursor table, int64_t line, uint64_t offset)
{
	enum {
		SAME_LINE = 10,
		TWO_LINES_ON = 12,
		NO_LINE = 15
	};
	for (uint64_t end = 0; cursor_left(&table);) {
		uint64_t byte = cursor_unsigned(&table, 1), form = byte >> 3 & 15;
		if (byte < 0x80)
			continue;
		end += 2 * ((byte & 7) + 1);
		if (form > SAME_LINE && form < NO_LINE)
			line += form <= TWO_LINES_ON ? (int64_t)form - SAME_LINE
						     : read_step(&table);
		if (offset < end)
			return form == NO_LINE ? 0 : as_line(line);
	}
	return -1;
}

int python_line_at(int minor, struct cursor table, int first_line, uint64_t offset)
{
	return (minor < 10    ? line_to_3_9
		: minor == 10 ? line_in_3_10
			      : line_from_3_11)(table, first_line, offset);
}
