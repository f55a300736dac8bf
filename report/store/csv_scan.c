#include "report/store/csv_scan.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/table.h"

#define MAX_RECORD_BYTES (4 * MIB)
#define HEADER_REACH_BYTES (64 * KIB)

enum {
	HEADER_REACH_LINES = 32,
	SPREADSHEET_DIGITS = 15,
};

static int take(struct csv_scan *scan)
{
	int c = reader_peek(&scan->reader);
	scan->reader.next += c != READER_END;
	scan->next_line += c == '\n' || (c == '\r' && reader_peek(&scan->reader) != '\n');
	return c;
}

static bool ends_cell(const struct csv_scan *scan, int c)
{
	return c == scan->separator || c == '\n' || c == '\r' || c == READER_END;
}

// Steps past the closing quote. False if there is none.
static bool read_quoted(struct csv_scan *scan)
{
	for (int c; scan->cells.len < MAX_RECORD_BYTES && (c = take(scan)) != READER_END;) {
		if (c == '"' && reader_peek(&scan->reader) != '"')
			return true;
		text_char(&scan->cells, (char)(c == '"' ? take(scan) : c));
	}
	return false;
}

static bool read_cell(struct csv_scan *scan)
{
	size_t start = scan->cells.len, kept = start;
	vec_push(&scan->starts, start);
	bool blank = true, quoted = false;
	for (int c; !ends_cell(scan, c = reader_peek(&scan->reader)) &&
		    scan->cells.len < MAX_RECORD_BYTES;) {
		scan->reader.next++;
		if (c == '"' && blank) {
			text_truncate(&scan->cells, start);
			if (!read_quoted(scan))
				return false;
			quoted = true;
		} else if (c != ' ' || !blank || !scan->padded) {
			text_char(&scan->cells, (char)c);
		}
		blank &= c == ' ';
		kept = c == ' ' ? kept : scan->cells.len;
	}
	if (scan->padded || quoted)
		text_truncate(&scan->cells, kept);
	text_char(&scan->cells, '\0');
	return scan->cells.len <= MAX_RECORD_BYTES;
}

// False if it is malformed.
static bool read_record(struct csv_scan *scan)
{
	text_truncate(&scan->cells, 0);
	scan->starts.len = 0;
	scan->line = scan->next_line + 1;
	for (;;) {
		if (!read_cell(scan))
			return false;
		int c = take(scan);
		if (c == '\r' && reader_peek(&scan->reader) == '\n')
			take(scan);
		if (c != scan->separator)
			return true;
	}
}

static bool is_same_name(const char *a, const char *b)
{
	for (;; a++, b++) {
		while (*a && !isalnum((unsigned char)*a))
			a++;
		while (*b && !isalnum((unsigned char)*b))
			b++;
		if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
			return !*a && !*b;
	}
}

static int64_t read_nothing(void *context, void *buffer, size_t size)
{
	return 0;
}

static size_t count_names(const char *line, size_t length, char separator, const char *const *names)
{
	scoped(csv_scan_fini) struct csv_scan trial = { .reader.source.read = read_nothing,
							.separator = separator };
	text_bytes(&trial.reader.decoded, line, length);
	size_t count = 0;
	for (bool good = read_record(&trial); good && *names; names++) {
		bool found = false;
		vec_each(start, &trial.starts)
			found = found || is_same_name(trial.cells.at + *start, *names);
		count += found;
	}
	return count;
}

size_t csv_scan_header(struct csv_scan *scan, const char *const *names)
{
	size_t size = reader_fill(&scan->reader, HEADER_REACH_BYTES), most = 0, best = 0;
	const char *top = text_string(&scan->reader.decoded);
	for (size_t at = 0, line = 0;
	     at < size && line < 2 * (size_t)HEADER_REACH_LINES && names[most]; line++) {
		size_t length = strcspn(top + at, "\r\n");
		for (const char *separator = ",;\t|"; *separator && names[most]; separator++) {
			size_t count = count_names(top + at, length, *separator, names);
			if (count > most) {
				most = count;
				best = at;
				scan->separator = *separator;
			}
		}
		at += length + 1;
	}
	while (best--)
		take(scan);
	if (!most || !read_record(scan))
		return 0;
	vec_each(start, &scan->starts) {
		const char *name = scan->cells.at + *start;
		scan->padded |= starts_with(name, " ") || ends_with(name, " ");
		scan->column_count =
			*name ? (size_t)(start - scan->starts.at) + 1 : scan->column_count;
	}
	text_bytes(&scan->header, scan->cells.at, scan->cells.len);
	return most;
}

int csv_scan_column(const struct csv_scan *scan, const char *name)
{
	int found = -1;
	const char *known = scan->header.at;
	for (size_t i = 0; i < scan->column_count; i++, known += strlen(known) + 1)
		if (is_same_name(known, name))
			found = found == -1 ? (int)i : -2;
	return found;
}

bool csv_scan_fail(struct csv_scan *scan, struct error *err, const char *fmt, ...)
{
	char why[512];
	va_list args;
	va_start(args, fmt);
	vsnprintf(why, sizeof(why), fmt, args);
	va_end(args);
	scan->failed = true;
	return fail(err, 0, "%s, line %" PRId64 ": %s", scan->name, scan->line, why);
}

// How many cells there are up to the last that holds anything.
static size_t count_filled(const struct csv_scan *scan)
{
	size_t count = scan->starts.len;
	for (; count; count--) {
		const char *cell = scan->cells.at + scan->starts.at[count - 1];
		if (cell[strspn(cell, " \t\x1a")])
			break;
	}
	return count;
}

bool csv_scan_next(struct csv_scan *scan, struct error *err)
{
	bool good = !scan->failed;
	while (good && reader_peek(&scan->reader) != READER_END && (good = read_record(scan))) {
		size_t filled = count_filled(scan);
		// Files that were joined repeat their header.
		bool is_header = scan->cells.len == scan->header.len &&
				 memcmp(scan->cells.at, scan->header.at, scan->header.len) == 0;
		if (!filled || is_header)
			continue;
		return (scan->starts.len >= scan->column_count && filled <= scan->column_count) ||
		       csv_scan_fail(scan, err, "it has %zu cell%s, and the header %zu",
				     scan->starts.len, plural((int64_t)scan->starts.len),
				     scan->column_count);
	}
	if (!scan->failed && (!good || scan->reader.failed)) {
		error_set(err, 0, "%s is damaged or cut short at line %" PRId64 "%s", scan->name,
			  scan->line,
			  good || scan->reader.failed
				  ? ""
				  : ": a quote is not closed, or the record is longer than 4 MiB");
		scan->failed = true;
	}
	return false;
}

void csv_scan_fini(struct csv_scan *scan)
{
	reader_fini(&scan->reader);
	text_fini(&scan->cells);
	text_fini(&scan->header);
	vec_fini(&scan->starts);
}

const char *csv_scan_cell(const struct csv_scan *scan, int column)
{
	return column < 0 ? "" : scan->cells.at + scan->starts.at[column];
}

const char *csv_scan_word(struct csv_scan *scan, int column)
{
	if (column < 0)
		return "";
	char *cell = scan->cells.at + scan->starts.at[column];
	for (size_t length = strlen(cell); length && isspace((unsigned char)cell[length - 1]);)
		cell[--length] = '\0';
	return cell + strspn(cell, " \t");
}

bool csv_scan_integer(struct csv_scan *scan, int column, const char *what, int64_t *value,
		      struct error *err)
{
	const char *cell = csv_scan_word(scan, column);
	if (!*cell)
		return true;
	char *end;
	errno = 0;
	*value = strtoll(cell, &end, 10);
	// pandas writes 12.0 in a column that has empty cells.
	bool is_whole = !*end || (strcmp(end, ".0") == 0 && end - cell <= SPREADSHEET_DIGITS);
	if (isdigit((unsigned char)*cell) && is_whole && !errno)
		return true;
	bool is_rounded =
		isdigit((unsigned char)*cell) && !errno &&
		(strchr("eE", end[strspn(end, ".,0123456789")] ?: ' ') || strcmp(end, ".0") == 0);
	if (is_rounded)
		return csv_scan_fail(
			scan, err,
			"its %s is \"%.40s\", which a spreadsheet has rounded; use the file as it was first written",
			what, cell);
	return csv_scan_fail(
		scan, err,
		"\"%.40s\" is not a valid %s; it must be a whole number, in digits alone", cell,
		what);
}

bool csv_scan_real(struct csv_scan *scan, int column, const char *what, int64_t *value,
		   struct error *err)
{
	const char *cell = csv_scan_word(scan, column);
	scoped_text number = { 0 };
	text_add(&number, cell);
	char *comma = strchr(text_string(&number), ','), *end;
	const char *digits = cell + (*cell == '-');
	if (comma && *digits != '0' && strspn(digits, "0123456789") <= 3 && strlen(comma) == 4)
		return csv_scan_fail(
			scan, err,
			"the comma in \"%.40s\", its %.60s, may mark decimals or thousands; write it with a decimal point and no other mark",
			cell, what);
	if (comma)
		*comma = '.';
	double read = strtod(text_string(&number), &end);
	*value = *cell ? real_cell(read) : UNKNOWN;
	return !*end ||
	       csv_scan_fail(scan, err,
			     "\"%.40s\" is not a valid %.60s; it must be a number such as 1234.5",
			     cell, what);
}
