#include "core/text.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/vec.h"

enum {
	REPLACEMENT_CHARACTER = 0xfffd
};

void text_fini(struct text *text)
{
	vec_fini(text);
}

void text_truncate(struct text *text, size_t length)
{
	text->len = MIN(length, text->len);
	if (text->at)
		text->at[text->len] = '\0';
}

const char *text_string(const struct text *text)
{
	return text->at ? text->at : "";
}

char *text_room(struct text *text, size_t size)
{
	if (!text->at || text->cap - text->len <= size)
		vec_reserve(text, text->len + size + 1);
	return text->at + text->len;
}

void text_commit(struct text *text, size_t size)
{
	text->len += size;
	text->at[text->len] = '\0';
}

void text_bytes(struct text *text, const void *bytes, size_t size)
{
	char *room = text_room(text, size);
	if (size)
		memcpy(room, bytes, size);
	text_commit(text, size);
}

void text_add(struct text *text, const char *string)
{
	text_bytes(text, string, strlen(string));
}

void text_char(struct text *text, char c)
{
	*text_room(text, 1) = c;
	text_commit(text, 1);
}

void text_int(struct text *text, int64_t value)
{
	char digits[20];
	size_t first = sizeof(digits);
	uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
	do {
		digits[--first] = (char)('0' + rest % 10);
	} while (rest /= 10);
	if (value < 0)
		text_char(text, '-');
	text_bytes(text, digits + first, sizeof(digits) - first);
}

void text_printf(struct text *text, const char *fmt, ...)
{
	for (size_t room = 128;;) {
		va_list args;
		va_start(args, fmt);
		int length = vsnprintf(text_room(text, room), room + 1, fmt, args);
		va_end(args);
		if (length < 0 || (size_t)length <= room) {
			text_commit(text, (size_t)MAX(length, 0));
			return;
		}
		room = (size_t)length;
	}
}

void text_duration(struct text *text, int64_t span_ns)
{
	int64_t seconds = span_ns / SECOND;
	if (span_ns < MILLISECOND)
		text_printf(text, "%" PRId64 " us", span_ns / MICROSECOND);
	else if (span_ns < SECOND)
		text_printf(text, "%.1f ms", (double)span_ns / MILLISECOND);
	else if (seconds < 120)
		text_printf(text, "%.2f s", (double)span_ns / SECOND);
	else if (seconds < 7200)
		text_printf(text, "%" PRId64 "m%02" PRId64 "s", seconds / 60, seconds % 60);
	else
		text_printf(text, "%" PRId64 "h%02" PRId64 "m", seconds / 3600, seconds / 60 % 60);
}

void text_fine_duration(struct text *text, int64_t span_ns)
{
	if (span_ns < MICROSECOND)
		text_printf(text, "%" PRId64 " ns", span_ns);
	else if (span_ns < 100 * MICROSECOND)
		text_printf(text, "%.1f us", (double)span_ns / MICROSECOND);
	else
		text_duration(text, span_ns);
}

uint32_t utf8_next(const char **cursor)
{
	static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
	const uint8_t *bytes = (const uint8_t *)(*cursor)++;
	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return REPLACEMENT_CHARACTER;
	int extra = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	uint32_t codepoint = bytes[0] & (0x3fU >> extra);
	for (int i = 1; i <= extra; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return REPLACEMENT_CHARACTER;
		codepoint = codepoint << 6 | (bytes[i] & 0x3f);
	}
	bool surrogate = codepoint >= 0xd800 && codepoint <= 0xdfff;
	if (codepoint < smallest[extra] || codepoint > 0x10ffff || surrogate)
		return REPLACEMENT_CHARACTER;
	*cursor += extra;
	return codepoint;
}

void text_codepoint(struct text *text, uint32_t codepoint)
{
	static const uint8_t lead[] = { 0, 0xc0, 0xe0, 0xf0 };
	int extra = (codepoint >= 0x80) + (codepoint >= 0x800) + (codepoint >= 0x10000);
	text_char(text, (char)(lead[extra] | codepoint >> (6 * extra)));
	while (extra--)
		text_char(text, (char)(0x80 | (codepoint >> (6 * extra) & 0x3f)));
}

size_t utf8_length(const char *string)
{
	size_t length = 0;
	for (; *string; length++)
		utf8_next(&string);
	return length;
}

// Line separators, bidirectional overrides, and the two code points that XML forbids.
static bool misleads(uint32_t c)
{
	return (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069) || c == 0xfffe ||
	       c == 0xffff;
}

void text_printable_cut(struct text *text, const char *string, size_t columns)
{
	bool cut = columns > 3 && strlen(string) > columns && utf8_length(string) > columns;
	size_t left = cut ? columns - 3 : columns, plain = 0;
	while (plain < left && string[plain] >= ' ' && string[plain] <= '~')
		plain++;
	text_bytes(text, string, plain);
	for (string += plain, left -= plain; *string && left; left--) {
		uint32_t c = utf8_next(&string);
		if (c < 0x20 || (c >= 0x7f && c < 0xa0))
			text_printf(text, "\\x%02x", c);
		else if (misleads(c))
			text_printf(text, "\\u%04x", c);
		else
			text_codepoint(text, c);
	}
	text_add(text, cut ? "..." : "");
}

void text_printable(struct text *text, const char *string)
{
	text_printable_cut(text, string, SIZE_MAX);
}

void text_pad(struct text *text, size_t start, size_t columns)
{
	for (size_t width = utf8_length(text_string(text) + start); width < columns; width++)
		text_char(text, ' ');
}

void text_shell_word(struct text *text, const char *word)
{
	if (*word && !word[strcspn(word, " \t\n\r'\"\\$`&|;<>()*?[]{}!#~")]) {
		text_add(text, word);
		return;
	}
	text_char(text, '\'');
	for (; *word; word++) {
		if (*word == '\'')
			text_add(text, "'\\''");
		else
			text_char(text, *word);
	}
	text_char(text, '\'');
}

size_t edit_distance(const char *a, const char *b)
{
	size_t row[64];
	size_t length = strnlen(b, ARRAY_SIZE(row) - 1);
	for (size_t j = 0; j < ARRAY_SIZE(row); j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;
		for (size_t j = 1; j <= length; j++) {
			size_t replaced = diagonal + (*a != b[j - 1]);
			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

void text_signal(struct text *out, int signal)
{
#define NAMED(name) [name] = #name
	static const char *const names[] = {
		NAMED(SIGHUP),	NAMED(SIGINT),	NAMED(SIGQUIT), NAMED(SIGILL),	  NAMED(SIGTRAP),
		NAMED(SIGABRT), NAMED(SIGBUS),	NAMED(SIGFPE),	NAMED(SIGKILL),	  NAMED(SIGUSR1),
		NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM),	  NAMED(SIGTERM),
		NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGVTALRM), NAMED(SIGSYS),
	};
	if ((size_t)signal < ARRAY_SIZE(names) && names[signal])
		text_add(out, names[signal]);
	else
		text_printf(out, "signal %d", signal);
}
