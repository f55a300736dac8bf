// File helpers. Each sets errno when it fails.
#pragma once

#include "core/text.h"

bool write_all(int fd, const void *bytes, size_t size);
bool write_at(int fd, const void *bytes, size_t size, uint64_t offset);

// Reads until `size` bytes, the end of the file or an error, and returns how many it got.
size_t read_at(int fd, void *bytes, size_t size, uint64_t offset);

// Appends what is left of the file, up to `limit` bytes.
bool read_rest(int fd, struct text *out, size_t limit);

// Opens a regular file for reading, or returns -1. Safe on a path that the target controls: a FIFO
// there does not block, and a device is never opened.
int open_regular(int dir_fd, const char *path);

// The same for an absolute path as a process whose root is root_fd sees it.
int open_regular_in_root(int root_fd, const char *path);

// An empty file with no name, in $TMPDIR or /tmp, or -1.
int open_scratch(void);

// A file in memory that holds a copy of the bytes, or -1.
int open_bytes(const void *bytes, size_t size);

// An O_PATH descriptor of the folder that `path` is in, or -1.
int open_folder_of(const char *path);

// What /proc calls an open file now. The buffer is empty if that fails.
bool fd_path(int fd, char *buffer, size_t size);
// Whether such a name is that of a file that has been removed.
bool path_is_deleted(const char *path);

// Whether `path`, without following a link at its end, is the file that is open as `fd`.
bool is_same_file(int fd, int dir_fd, const char *path);
