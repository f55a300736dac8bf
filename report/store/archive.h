// Finds the recordings in what a user names: a zip, the folder that it was unpacked into, or a zip
// or folder around any number of those, as CI services make.
#pragma once

#include "core/error.h"
#include "core/reader.h"

// One recording's files.
struct archive;

struct archive_visitor {
	// Fails as archive_each() does, with EBADMSG if the recording is damaged.
	bool (*recording)(struct archive *archive, void *context, struct error *err);
	// Takes over the descriptor of a file named *.partial. NULL to pass those by.
	void (*journal)(int fd, const char *name, void *context);
	void *context;
	// Told why, of each damaged file that is passed by because a good one is beside it.
	void (*skipped)(const char *why);
	bool may_find_nothing;
};

// To find nothing is a failure, unless the visitor says otherwise.
bool archive_each(const char *path, const struct archive_visitor *visitor, struct error *err);

// The path, and the way to the recording within it.
const char *archive_name(const struct archive *archive);
// A file's size when unpacked, or -1 if there is no such file.
int64_t archive_size(const struct archive *archive, const char *file);
// The source holds until the next call, or the end of the visit. It never gives more than that
// size.
bool archive_open_file(struct archive *archive, const char *file, struct byte_source *source,
		       struct error *err);
