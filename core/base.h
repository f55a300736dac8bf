// What every file needs: allocation that cannot fail, scope guards and the clock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(fmt, args) __attribute__((format(printf, fmt, args)))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// Unlike those of sys/param.h, these evaluate each argument once.
#undef MIN
#undef MAX
#define MIN(a, b) PICK(a, <, b, __COUNTER__)
#define MAX(a, b) PICK(a, >, b, __COUNTER__)
#define PICK(a, beats, b, unique) PICK_NAMED(a, beats, b, unique)
#define PICK_NAMED(a, beats, b, unique)                                                            \
	({                                                                                         \
		__typeof__(true ? (a) : (b)) first_##unique = (a), second_##unique = (b);          \
		first_##unique beats second_##unique ? first_##unique : second_##unique;           \
	})

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define FOREVER INT64_MAX

// What those below call when memory runs out. It must not return.
extern void (*on_out_of_memory)(void);

void *must_malloc(size_t size) __attribute__((returns_nonnull, malloc));
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *must_realloc(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *string) __attribute__((returns_nonnull));
char *must_format(const char *fmt, ...) PRINTF(1, 2) __attribute__((returns_nonnull));

// Formats into a fixed buffer, cutting what does not fit.
void format_to(char *buffer, size_t size, const char *fmt, ...) PRINTF(3, 4);
#define format_array(array, ...) format_to(array, sizeof(array), __VA_ARGS__)

#define scoped(drop) __attribute__((cleanup(drop)))
#define scoped_fd scoped(fd_drop) int
#define scoped_free scoped(pointer_drop)

static inline void fd_drop(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static inline int fd_take(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

static inline void pointer_drop(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}

// Equality for strings that may be NULL.
static inline bool same_string(const char *a, const char *b)
{
	return a == b || (a && b && strcmp(a, b) == 0);
}

// Most strings differ at once, and a loop finds that sooner than two calls would.
static inline bool starts_with(const char *string, const char *prefix)
{
	while (*prefix && *string == *prefix)
		string++, prefix++;
	return !*prefix;
}

static inline bool ends_with(const char *string, const char *suffix)
{
	size_t length = strlen(string), tail = strlen(suffix);
	return length >= tail && strcmp(string + length - tail, suffix) == 0;
}

static inline const char *path_base(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

static inline const char *plural(int64_t count)
{
	return count == 1 ? "" : "s";
}

// The clock's reading, or -1 if it does not exist.
static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	return clock_gettime(clock, &now) < 0 ? -1 : now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

// How far CLOCK_BOOTTIME is ahead of that. Losing the core spoils one reading.
static inline int64_t boottime_lead_ns(void)
{
	int64_t lead_ns = INT64_MAX;
	for (int i = 0; i < 3; i++) {
		int64_t before_ns = now_ns(), after_ns = clock_ns(CLOCK_BOOTTIME);
		lead_ns = MIN(lead_ns, after_ns - before_ns);
	}
	return lead_ns;
}

// start + span, where span may be FOREVER.
static inline int64_t time_after(int64_t start_ns, int64_t span_ns)
{
	return span_ns > FOREVER - start_ns ? FOREVER : start_ns + span_ns;
}

static inline struct timespec timespec_of(int64_t span_ns)
{
	span_ns = MAX(span_ns, 0);
	return (struct timespec){ .tv_sec = span_ns / SECOND, .tv_nsec = span_ns % SECOND };
}
