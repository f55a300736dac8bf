#include "report/formats/markup.h"

#include "core/base.h"

void markup_lines(struct text *out, const char *lines)
{
	for (const char *at = lines; *at;) {
		size_t plain = strcspn(at, "<>&\"'");
		text_bytes(out, at, plain);
		at += plain;
		if (*at)
			text_printf(out, "&#%d;", *at++);
	}
}

void markup_text(struct text *out, const char *string, size_t columns)
{
	scoped_text printable = { 0 };
	text_printable_cut(&printable, string, columns);
	markup_lines(out, text_string(&printable));
}
