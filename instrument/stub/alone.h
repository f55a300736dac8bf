// What the parts of a rewritten file's first probe share.
#pragma once

#include <linux/fcntl.h>

#include "instrument/stub/stub.h"

enum {
	MAX_FILE_BYTES = 16 << 20,
	MAX_VARIABLES = 65536,
	PATH_BYTES = 4096,
};

// Too much for the stack of whichever thread comes first.
struct work {
	char maps[MAX_FILE_BYTES], environment[MAX_FILE_BYTES];
	const char *variables[MAX_VARIABLES]; // the process's, and then the baked ones
	char path[PATH_BYTES + 64], message[3 * PATH_BYTES];
	char name[16];
};

static inline size_t length_of(const char *string)
{
	size_t length = 0;
	while (ONCE(string[length]))
		length++;
	return length;
}

// What follows the prefix, or NULL.
static inline const char *after(const char *string, const char *prefix)
{
	for (; *prefix; prefix++, string++)
		if (*string != *prefix)
			return NULL;
	return string;
}

static inline bool contains(const char *string, const char *part)
{
	while (*string && !after(string, part))
		string++;
	return *string;
}

// These two return the new end.
static inline char *add_text(char *end, const char *string)
{
	size_t length = length_of(string);
	return (char *)memcpy(end, string, length + 1) + length;
}

static inline char *add_number(char *end, uint64_t number)
{
	end = number >= 10 ? add_number(end, number / 10) : end;
	return add_text(end, (char[]){ (char)('0' + number % 10), 0 });
}

// Its size, or -1. A NUL follows it.
static inline long read_file(const char *path, char *buffer)
{
	long fd = CALL(open, path, O_RDONLY | O_CLOEXEC), size = 0;
	if (fd < 0)
		return -1;
	for (long got; (got = CALL(read, fd, buffer + size, MAX_FILE_BYTES - 1 - size)) > 0;)
		size += got;
	buffer[size] = 0;
	CALL(close, fd);
	return size;
}

static inline const char *variable(const struct work *work, const char *name_and_sign)
{
	for (const char *const *entry = work->variables; *entry; entry++)
		if (after(*entry, name_and_sign))
			return after(*entry, name_and_sign);
	return NULL;
}

static inline const char *baked_settings(void)
{
	return (const char *)((uintptr_t)&head + head.settings);
}

#pragma GCC visibility push(hidden)

// summon.c. Each returns whether a psamp has made the arena ready: one that records this process or
// an ancestor already, or a new one.
bool call_on_psamp(struct work *work, long pid, long arena_fd);
bool start_psamp(struct work *work, long pid, long arena_fd);

#pragma GCC visibility pop
