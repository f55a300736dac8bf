#include "report/text/diagnostics.h"

#include <inttypes.h>

bool diagnostic_is_harm(const struct diagnostic_row *row)
{
	return same_string(row->code, "short-transfer") ||
	       same_string(row->code, "call-interrupted") || same_string(row->code, "set-uid-lost");
}

bool diagnostic_is_urgent(const struct diagnostic_row *row)
{
	return diagnostic_is_harm(row) || starts_with(row->code, "trace-no-") ||
	       starts_with(row->code, "perfetto-service-") ||
	       same_string(row->code, "trace-failed") || same_string(row->code, "trace-left-in");
}

void profile_add_harms(struct profile *to, const struct profile *from)
{
	table_each(diagnostic_row, row, &from->tables[TABLE_DIAGNOSTICS])
		if (diagnostic_is_harm(row))
			profile_diagnose(to, row->code, row->count, row->message);
}

void write_diagnostic(struct text *out, const struct diagnostic_row *row)
{
	text_printable(out, row->message ?: "");
	if (row->count > 1)
		text_printf(out, " (%" PRId64 " times)", row->count);
}

static void write_line(struct text *out, const struct diagnostic_row *row)
{
	text_add(out, "  ");
	write_diagnostic(out, row);
	text_char(out, '\n');
}

void write_diagnostics(struct text *out, const struct profile *profile, size_t limit)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (diagnostic_is_urgent(row))
			write_line(out, row);
	size_t count = 0;
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (!diagnostic_is_urgent(row) && count++ < limit)
			write_line(out, row);
	if (count > limit)
		text_printf(out, "  and %zu more, in diagnostics.csv\n", count - limit);
}
