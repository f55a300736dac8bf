// Where a result goes. The place is checked and held open before any work is done, so that a bad
// path fails at once and nobody can swap it later. A file appears whole or not at all.
#pragma once

#include "core/error.h"
#include "report/format.h"

struct output {
	char *path;
	enum format format;
	int dir_fd;	    // -1 for a stream
	int stream_fd;	    // stdout, a pipe or a device; else -1
	char temporary[64]; // the name, in dir_fd, under which it is written
};

// "-" is stdout. A symbolic link at `path` is replaced, not followed, except under /dev.
bool output_open(struct output *output, const char *path, enum format format, struct error *err);
void output_close(struct output *output);

// Brings the profile's table of functions up to date, and writes it.
bool output_write(struct output *output, struct profile *profile, enum view view,
		  struct error *err);
// Writes that text in its place.
bool output_write_text(struct output *output, const struct text *text, struct error *err);
