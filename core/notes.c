#include "core/notes.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	MESSAGES_PER_CODE = 16
};

void notes_add(struct notes *notes, const char *code, const char *fmt, ...)
{
	char message[2048];
	va_list args;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	notes_count(notes, code, 1, message);
}

void notes_count(struct notes *notes, const char *code, uint64_t count, const char *message)
{
	int64_t more = (int64_t)MIN(count, UINT32_MAX);
	int same_code = 0;
	vec_each(note, &notes->list) {
		if (strcmp(note->row.code, code) == 0 &&
		    (++same_code > MESSAGES_PER_CODE || strcmp(note->row.message, message) == 0)) {
			note->row.count += more;
			return;
		}
	}
	const char *kept = same_code < MESSAGES_PER_CODE ? message : "more of the same kind";
	vec_push(&notes->list,
		 { .row = { code, more, .message = strings_intern(&notes->strings, kept) } });
}

void notes_write(struct notes *notes, struct journal *journal, bool all)
{
	vec_each(note, &notes->list) {
		struct diagnostic_row row = note->row;
		if (!all) {
			row.count -= note->written;
			note->written = note->row.count;
		}
		if (row.count)
			journal_add(journal, TABLE_DIAGNOSTICS, &row);
	}
}

void notes_rewind(struct notes *notes)
{
	vec_each(note, &notes->list)
		note->written = 0;
}

void notes_forget(struct notes *notes, const char *code)
{
	size_t kept = 0;
	vec_each(note, &notes->list)
		if (strcmp(note->row.code, code) != 0)
			notes->list.at[kept++] = *note;
	notes->list.len = kept;
}

void notes_fini(struct notes *notes)
{
	vec_fini(&notes->list);
	strings_fini(&notes->strings);
}
