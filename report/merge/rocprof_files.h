// Finds rocprof's files, and reads those of one process together: rocprofv3 spreads it over CSV
// files that refer to each other, and whose names differ only in their ends.
#pragma once

#include "report/merge/rocprof.h"

struct rocprof_file {
	char *path;
	bool is_found; // in a folder, and not named by the user
	bool is_database;
	size_t stem;  // the length of what the paths of a process's files share
	size_t part;  // its place in the order in which those are read
	size_t first; // the number of the first file of its process
	bool is_left_out;
};

struct rocprof_files {
	VEC(struct rocprof_file) all;
	struct map firsts;
};

void rocprof_files_add(struct rocprof_files *files, const char *path);
// Adds those in a folder and below it, by their names. Returns whether there are any.
bool rocprof_files_find(struct rocprof_files *files, const char *folder);
bool rocprof_files_read(struct rocprof_files *files, const struct trace_visitor *visitor,
			struct error *err);
void rocprof_files_fini(struct rocprof_files *files);
