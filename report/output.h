// Where a result goes. The place is checked and held open before any work is done, so that a bad
// path fails at once and nobody can swap it later. A file appears whole or not at all.
#pragma once

#include "core/error.h"
#include "report/format.h"

struct output {
	char *path;
	enum format format;
	char *folder;	    // where dir_fd was when it was opened, as a path without links
	int dir_fd;	    // -1 for a stream
	int stream_fd;	    // stdout, a pipe or a device; else -1
	char temporary[64]; // the name, in dir_fd, under which it is written
};

// Such as stdout, a device or a FIFO.
bool output_is_stream(const char *path);

// "-" is stdout. A symbolic link at `path` is replaced, not followed, except under /dev.
bool output_open(struct output *output, const char *path, enum format format, struct error *err);
// Another file in the same folder, of the same format. Beside a stream, that is the current folder.
void output_open_beside(struct output *output, const struct output *other, const char *name);
void output_close(struct output *output);

// If the folder has been removed or renamed, goes over to the one that is in its place now. With
// `may_create` that is made if need be. No link is followed. False if there is no such folder.
bool output_find_folder(struct output *output, bool may_create);

// The path as it was given, or if that no longer leads to the output, one that does.
void output_current_path(const struct output *output, struct text *out);

// Whether it is a file that is not there.
bool output_is_missing(const struct output *output);

// Removes what a write that is under way has made. Safe in a signal handler.
void output_abandon(const struct output *output);

// Brings the profile's totals up to date, and writes it.
bool output_write(struct output *output, struct profile *profile, enum view view,
		  struct error *err);
// Writes that text in its place.
bool output_write_text(struct output *output, const struct text *text, struct error *err);
