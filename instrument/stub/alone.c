// A rewritten file's first probe. It joins an arena that the process has, or starts a psamp to make
// one, or failing that keeps one in a file.
#include <asm/signal.h>
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/time.h>
#include <linux/wait.h>

#include "instrument/stub/stub.h"

enum {
	MAX_FILE_BYTES = 16 << 20,
	MAX_VARIABLES = 65536,
	PATH_BYTES = 4096,
	// The kernel's headers leave these to the C library.
	UNIX_DOMAIN = 1,
	STREAM_SOCKET = 1,
	NO_SIGPIPE = 0x4000,
};

#define SECOND 1000000000
#define JOURNAL_BYTES chunk_offset(JOURNAL_CHUNKS)

// Too much for the stack of whichever thread comes first.
struct work {
	char maps[MAX_FILE_BYTES], environment[MAX_FILE_BYTES];
	const char *variables[MAX_VARIABLES]; // the process's, and then the baked ones
	char path[PATH_BYTES + 64], message[3 * PATH_BYTES];
	char name[16];
};

static bool has_failed(long result)
{
	return result < 0 && result > -4096;
}

static size_t length_of(const char *string)
{
	size_t length = 0;
	while (ONCE(string[length]))
		length++;
	return length;
}

// What follows the prefix, or NULL.
static const char *after(const char *string, const char *prefix)
{
	for (; *prefix; prefix++, string++)
		if (*string != *prefix)
			return NULL;
	return string;
}

static bool contains(const char *string, const char *part)
{
	while (*string && !after(string, part))
		string++;
	return *string;
}

// These two return the new end.
static char *add_text(char *end, const char *string)
{
	size_t length = length_of(string);
	return (char *)memcpy(end, string, length + 1) + length;
}

static char *add_number(char *end, uint64_t number)
{
	end = number >= 10 ? add_number(end, number / 10) : end;
	return add_text(end, (char[]){ (char)('0' + number % 10), 0 });
}

// Its size, or -1. A NUL follows it.
static long read_file(const char *path, char *buffer)
{
	long fd = CALL(open, path, O_RDONLY | O_CLOEXEC), size = 0;
	if (fd < 0)
		return -1;
	for (long got; (got = CALL(read, fd, buffer + size, MAX_FILE_BYTES - 1 - size)) > 0;)
		size += got;
	CALL(close, fd);
	return size;
}

static const char *variable(const struct work *work, const char *name_and_sign)
{
	for (const char *const *entry = work->variables; *entry; entry++)
		if (after(*entry, name_and_sign))
			return after(*entry, name_and_sign);
	return NULL;
}

static const char *baked_settings(void)
{
	return (const char *)((uintptr_t)&head + head.settings);
}

// getenv() takes the first of a name, so the environment overrules what is baked in.
static bool read_variables(struct work *work)
{
	long size = read_file("/proc/self/environ", work->environment);
	const char **next = work->variables, **last = next + MAX_VARIABLES - 3;
	for (const char *at = work->environment; at < work->environment + size && next < last;
	     at += length_of(at) + 1)
		if (!after(at, "LD_PRELOAD="))
			*next++ = at;
	if (size < 0 || variable(work, TRACER_VARIABLE))
		return false;
	for (const char *at = baked_settings(); *(at += length_of(at) + 1) && next < last;)
		*next++ = at;
	*next++ = "PSAMP_DURATION=forever";
	*next = TRACER_VARIABLE;
	return true;
}

static uint64_t read_hex(const char **text)
{
	uint64_t value = 0;
	for (char c; (c = *(*text)++) != '-' && c != ' ' && c;)
		value = value * 16 + (uint64_t)(c <= '9' ? c - '0' : c - 'a' + 10);
	return value;
}

// That of another rewritten file, or of the psamp that runs the program.
static struct arena *find_arena(struct work *work)
{
	char *end = work->maps + read_file("/proc/self/maps", work->maps);
	for (char *at = work->maps; at < end; at++)
		*at = (char)(*at == '\n' ? 0 : *at);
	for (const char *line = work->maps; line < end; line += length_of(line) + 1) {
		struct arena *arena = (struct arena *)read_hex(&line);
		uint64_t size = read_hex(&line) - (uint64_t)arena;
		if (arena && after(line, "rw-s 00000000") &&
		    (contains(line, "/memfd:" ARENA_NAME) ||
		     (size == JOURNAL_BYTES && contains(line, ".partial"))) &&
		    after(arena->label.magic, ARENA_MAGIC) && arena_is_read(arena->reader))
			return arena;
	}
	return NULL;
}

static struct arena *map_arena(long fd)
{
	long size = CALL(lseek, fd, 0, SEEK_END);
	long start = CALL(mmap, 0, PRIVATE_BYTES + size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (has_failed(start))
		return NULL;
	long arena = start + PRIVATE_BYTES;
	if (CALL(mmap, arena, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd) != arena) {
		CALL(munmap, start, PRIVATE_BYTES + size);
		return NULL;
	}
	CALL(madvise, arena - THREAD_TABLE_BYTES, THREAD_TABLE_BYTES, MADV_WIPEONFORK);
	CALL(madvise, arena, size, MADV_DONTDUMP);
	return (struct arena *)arena;
}

static void exec_psamp(struct work *work, const char *const *words)
{
	CALL(execve, baked_settings(), words, work->variables);
	for (const char *folders = variable(work, "PATH=") ?: ""; *folders;) {
		size_t length = 0;
		while (folders[length] && folders[length] != ':')
			length++;
		if (length && length < PATH_BYTES) {
			add_text((char *)memcpy(work->path, folders, length) + length, "/psamp");
			CALL(execve, work->path, words, work->variables);
		}
		folders += length + !!folders[length];
	}
}

// It keeps only stderr, and is out of reach of the terminal's signals.
static void become_psamp(struct work *work, long channel, long pid, long arena_fd)
{
	char option[48], target[24], go;
	add_number(add_text(option, "--self-traced="), (uint64_t)arena_fd);
	add_number(target, (uint64_t)pid);
	CALL(setsid, 0);
	channel = CALL(fcntl, channel, F_DUPFD, TRACER_READY_FD + 1);
	CALL(dup2, channel, TRACER_READY_FD);
	if (CALL(close_range, TRACER_READY_FD + 1, ~0U, 0) < 0)
		for (long fd = TRACER_READY_FD + 1; fd < 65536; fd++)
			CALL(close, fd);
	for (long fd = 0; fd < 2; fd++) {
		CALL(close, fd);
		CALL(open, "/dev/null", O_RDWR);
	}
	if (CALL(read, TRACER_READY_FD, &go, 1) == 1 &&
	    CALL(rt_sigprocmask, SIG_SETMASK, &(uint64_t){ 0 }, 0, 8) == 0)
		exec_psamp(work, (const char *[]){ "psamp", "attach", option, target, NULL });
}

// Returns whether it has made the arena ready. The program must not notice a child, so the one in
// between sends no signal when it ends. Yama lets psamp look only if the program names it.
static bool start_psamp(struct work *work, long pid, long arena_fd)
{
	int ends[2] = { -1, -1 };
	long tracer = 0;
	if (CALL(socketpair, UNIX_DOMAIN, STREAM_SOCKET | O_CLOEXEC, 0, ends) < 0)
		return false;
	long child = CALL(clone, 0);
	if (!child) {
		CALL(close, ends[0]);
		tracer = CALL(fork, 0);
		if (tracer)
			CALL(write, ends[1], &tracer, sizeof(tracer));
		else
			become_psamp(work, ends[1], pid, arena_fd);
		CALL(exit_group, 0);
	}
	CALL(close, ends[1]);
	bool is_ready = child > 0 && CALL(wait4, child, 0, __WALL) == child &&
			CALL(read, ends[0], &tracer, sizeof(tracer)) > 0 && tracer > 0;
	if (is_ready)
		CALL(prctl, PR_SET_PTRACER, tracer);
	is_ready = is_ready && CALL(sendto, ends[0], "", 1, NO_SIGPIPE) == 1 &&
		   CALL(read, ends[0], &tracer, 1) == 1;
	CALL(close, ends[0]);
	return is_ready;
}

// When a container's first process ends, the kernel kills the rest, so that one has no use for it.
static struct arena *arena_of_psamp(struct work *work, long pid)
{
	long fd = pid == 1 ? -1 : CALL(memfd_create, ARENA_NAME, MFD_CLOEXEC);
	if (fd < 0)
		return NULL;
	CALL(flock, fd, LOCK_SH);
	struct arena *arena = start_psamp(work, pid, fd) ? map_arena(fd) : NULL;
	CALL(close, fd);
	return arena;
}

static int64_t read_clock(int clock)
{
	struct __kernel_timespec now = { 0 };
	CALL(clock_gettime, clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

// The closest of a few pairs of readings.
static int64_t read_clocks(uint64_t *ticks)
{
	int64_t best_ns = 0;
	for (uint64_t tries = 0, best = UINT64_MAX; tries < 5; tries++) {
		uint64_t before = ticks_now();
		int64_t now = read_clock(CLOCK_MONOTONIC);
		uint64_t span = ticks_now() - before;
		if (span < best) {
			best = span;
			best_ns = now;
			*ticks = before + span / 2;
		}
	}
	return best_ns;
}

static void label_journal(struct arena *arena, const struct work *work, long pid)
{
	struct arena_label *label = &arena->label;
	uint64_t end_ticks = 0;
	int64_t start_ns = read_clocks(&label->start_ticks);
	label->start_utc_ns = read_clock(CLOCK_REALTIME);
	CALL(nanosleep, &(struct __kernel_timespec){ .tv_nsec = 2000000 });
	uint64_t span_ns = (uint64_t)(read_clocks(&end_ticks) - start_ns) | 1;
	label->ticks_per_second = (end_ticks - label->start_ticks) * 1000000 / span_ns * 1000;
	label->pid = (uint32_t)pid;
	memcpy(label->name, work->name, sizeof(label->name));
	add_text(label->magic, ARENA_MAGIC);
	arena->least_ticks = head.least_ns / 1000 * (label->ticks_per_second / 1000) / 1000;
	arena->free_chunks = (int32_t)(arena->chunk_count = JOURNAL_CHUNKS);
	arena->reader = 1;
}

static long create_journal(struct work *work, long pid)
{
	const long flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
	const char *output = variable(work, "PSAMP_OUTPUT=");
	if (output && *output && !contains(output, "%") && length_of(output) < PATH_BYTES) {
		add_text(add_text(work->path, output), ".partial");
		long fd = CALL(open, work->path, flags, 0666);
		if (fd >= 0)
			return fd;
	}
	char *end = add_text(add_text(add_text(work->path, "psamp-"), work->name), "-");
	add_text(add_number(end, (uint64_t)pid), ".zip.partial");
	return CALL(open, work->path, flags, 0666);
}

// The file gets its blocks at once, since a full disk would later mean SIGBUS. Writing past the
// limit on a file's size would mean SIGXFSZ.
static bool allocate(long fd)
{
	enum {
		FILE_SIZE_LIMIT = 1,
		NOT_SUPPORTED = -95
	};
	uint64_t limit[2] = { 0 };
	if (CALL(getrlimit, FILE_SIZE_LIMIT, limit) < 0 || limit[0] < JOURNAL_BYTES)
		return false;
	long result = CALL(fallocate, fd, 0, 0, JOURNAL_BYTES);
	if (result != NOT_SUPPORTED)
		return !result;
	for (long offset = 4095; offset < JOURNAL_BYTES; offset += 4096)
		if (CALL(pwrite64, fd, "", 1, offset) != 1)
			return false;
	return CALL(fsync, fd) == 0;
}

static struct arena *arena_in_journal(struct work *work, long pid)
{
	CALL(prctl, PR_GET_NAME, work->name);
	for (char *c = work->name; *c; c++)
		*c = (char)(*c == '/' || *c <= ' ' || *c == 0x7f ? '_' : *c);
	long fd = create_journal(work, pid);
	struct arena *arena = fd >= 0 && allocate(fd) ? map_arena(fd) : NULL;
	CALL(flock, fd, LOCK_EX);
	char *end = add_text(work->message, "psamp: this traced program could start no psamp");
	if (arena) {
		label_journal(arena, work, pid);
		end = add_text(add_text(end, "; afterwards, run: psamp recover "), work->path);
	} else {
		end = add_text(add_text(end, ", nor write "), work->path);
		end = add_text(end,
			       ", so it runs untraced; put psamp on PATH, or set PSAMP_OUTPUT");
	}
	if (fd >= 0 && !arena)
		CALL(unlink, work->path);
	CALL(close, fd);
	CALL(write, 2, work->message, add_text(end, "\n") - work->message);
	return arena;
}

// A set-uid program must not run what its caller's PATH names, nor write where its caller says.
static struct arena *get_arena(long pid)
{
	if (CALL(getuid, 0) != CALL(geteuid, 0) || CALL(getgid, 0) != CALL(getegid, 0))
		return NULL;
	long room = CALL(mmap, 0, sizeof(struct work), PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (has_failed(room))
		return NULL;
	struct work *work = (struct work *)room;
	struct arena *arena = find_arena(work);
	if (!arena && read_variables(work))
		arena = arena_of_psamp(work, pid) ?: arena_in_journal(work, pid);
	CALL(munmap, work, sizeof(*work));
	return arena;
}

static void start(struct module_state *state, long pid)
{
	struct arena *arena = get_arena(pid);
	const struct names *names = (const struct names *)((uintptr_t)&head + head.names);
	uint32_t first = arena ? arena_add_names(arena, arena->chunk_count, names, head.name_chunks)
			       : MAX_FUNCTIONS;
	if (first == MAX_FUNCTIONS)
		return;
	state->first_function = first;
	state->counts = (uint64_t)&arena->counts[first];
	state->arena = (uint64_t)arena;
}

// Other threads wait, so that no call goes uncounted. A fork's starter is not in the fork.
void start_alone(struct module_state *state)
{
	uint64_t before = 0;
	CALL(rt_sigprocmask, SIG_SETMASK, &(uint64_t){ UINT64_MAX }, &before, 8);
	uint32_t pid = (uint32_t)CALL(getpid, 0);
	for (uint32_t starter; (starter = ONCE(state->starter)) != STARTED;) {
		if (starter != pid && __sync_bool_compare_and_swap(&state->starter, starter, pid)) {
			start(state, pid);
			__atomic_store_n(&state->starter, STARTED, __ATOMIC_RELEASE);
		} else {
			CALL(nanosleep, &(struct __kernel_timespec){ .tv_nsec = 200000 });
		}
	}
	CALL(rt_sigprocmask, SIG_SETMASK, &before, 0, 8);
}
