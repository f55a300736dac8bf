#include "report/formats/json.h"

#include <inttypes.h>

static void begin_value(struct text *out, const char *key)
{
	if (out->len && !strchr("[{\n", out->at[out->len - 1]))
		text_add(out, ", ");
	if (!key)
		return;
	text_char(out, '"');
	text_add(out, key);
	text_add(out, "\": ");
}

void json_open(struct text *out, const char *key, char bracket)
{
	begin_value(out, key);
	text_char(out, bracket);
}

void json_close(struct text *out, char bracket)
{
	text_char(out, bracket);
}

void json_string(struct text *out, const char *key, const char *value)
{
	begin_value(out, key);
	if (!value || !*value) {
		text_add(out, "null");
		return;
	}
	text_char(out, '"');
	while (*value) {
		uint32_t c = utf8_next(&value);
		if (c == '"' || c == '\\')
			text_char(out, '\\');
		// With no <, the text is safe inside an HTML script element too.
		if (c < 0x20 || c == '<' || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e))
			text_printf(out, "\\u%04x", c);
		else
			text_codepoint(out, c);
	}
	text_char(out, '"');
}

void json_integer(struct text *out, const char *key, int64_t value)
{
	begin_value(out, key);
	if (value == UNKNOWN)
		text_add(out, "null");
	else
		text_int(out, value);
}

void json_real(struct text *out, const char *key, double value)
{
	begin_value(out, key);
	if (real_cell(value) == UNKNOWN)
		text_add(out, "null");
	else
		text_real(out, real_cell(value));
}

void json_boolean(struct text *out, const char *key, bool value)
{
	begin_value(out, key);
	text_add(out, value ? "true" : "false");
}

void json_address(struct text *out, const char *key, int64_t value)
{
	char hex[24];
	format_array(hex, "0x%" PRIx64, (uint64_t)value);
	json_string(out, key, value == UNKNOWN ? NULL : hex);
}
