// A growing string, and the ways to put untrusted bytes into one so that they stay text.
#pragma once

#include "core/base.h"

// All zeros is an empty text. Once anything is added, `at` ends in a NUL.
struct text {
	char *at;
	size_t len, cap;
};

#define scoped_text scoped(text_fini) struct text

void text_fini(struct text *text);
void text_truncate(struct text *text, size_t length);
const char *text_string(const struct text *text) __attribute__((returns_nonnull));

// Makes room for `size` more bytes and returns it. text_commit() keeps those that were filled.
char *text_room(struct text *text, size_t size) __attribute__((returns_nonnull));
void text_commit(struct text *text, size_t size);

void text_bytes(struct text *text, const void *bytes, size_t size);
void text_add(struct text *text, const char *string);
void text_char(struct text *text, char c);
void text_int(struct text *text, int64_t value);
void text_printf(struct text *text, const char *fmt, ...) PRINTF(2, 3);

// "840 us", "12.5 ms", "3.20 s", "4m05s" or "2h10m".
void text_duration(struct text *text, int64_t span_ns);

// The same, but down to "35 ns" and "1.2 us".
void text_fine_duration(struct text *text, int64_t span_ns);

// "SIGKILL".
void text_signal(struct text *out, int number);

// Decodes one character and steps past it. A byte that is not UTF-8 gives U+FFFD.
uint32_t utf8_next(const char **cursor);
void text_codepoint(struct text *text, uint32_t codepoint);
size_t utf8_length(const char *string);

// For terminals and logs: control characters become visible escapes such as \x1b.
void text_printable(struct text *text, const char *string);

// The same, cut to `columns` characters with "..." at the end.
void text_printable_cut(struct text *text, const char *string, size_t columns);

// Adds spaces until what was added since offset `start` is `columns` characters wide.
void text_pad(struct text *text, size_t start, size_t columns);

// One word of a command line, quoted if a shell would need that.
void text_shell_word(struct text *text, const char *word);

// How many single-character edits apart two short words are.
size_t edit_distance(const char *a, const char *b);
