// Keeps the journal on disk under a name, whatever the target does to its folder.
//
// A journal that has been removed is never put back, since a new file in the folder could make the
// target's own rmdir fail. psamp goes on writing the file that has no name, and keeps a spare copy
// of it up to date in a temporary folder.
#pragma once

#include <limits.h>

#include "report/output.h"

// It holds no pointer, so that it can be handed to the keeper.
struct journal_file {
	int fd, spare_fd;
	int next_place;	   // for a spare
	bool is_needed;	   // the output is not safe yet
	bool has_no_spare; // which has been said
	int64_t next_check_ns;
	char wanted[PATH_MAX]; // OUTPUT.partial, or empty if the output is not a file
	char link[PATH_MAX];   // what /proc last called it or its spare
	char name[PATH_MAX];   // where the user finds it, or empty
};

#define NO_JOURNAL_FILE ((struct journal_file){ .fd = -1, .spare_fd = -1 })

// `output` is NULL for a dump. journal_file_close() is due either way.
bool journal_file_create(struct journal_file *file, const struct output *output, struct error *err);

// For a later period. Where the folder is gone or takes no file, the journal has only its spare.
void journal_file_create_next(struct journal_file *file, const struct output *output);

// For --keep: `earlier` is removed, `current` gets its name, and `next` gets that of `current`.
void journal_file_succeed(struct journal_file *current, struct journal_file *earlier,
			  struct journal_file *next, const struct output *output);

// Call it often. It says where the journal is whenever that changes.
void journal_file_tend(struct journal_file *file);

bool journal_file_has_records(const struct journal_file *file);

// Makes sure that all that has been written has a name, and returns it; NULL if that is impossible.
const char *journal_file_keep(struct journal_file *file);
// The same, and adds how to finish the recording, or that it is lost.
void journal_file_advise(struct journal_file *file, struct text *out);

void journal_file_remove(struct journal_file *file);
void journal_file_close(struct journal_file *file);

// The newest spare of a journal that was made at that path, for the caller to free, or NULL.
char *journal_file_find_spare(const char *path);
