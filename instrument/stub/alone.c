// A rewritten file's first probe. It joins an arena that the process has, or gets a psamp to make
// one, or failing that keeps one in a file.
#include <linux/fs.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/time.h>

#include "instrument/stub/alone.h"

#define SECOND 1000000000
#define JOURNAL_BYTES chunk_offset(JOURNAL_CHUNKS)

static bool has_failed(long result)
{
	return result < 0 && result > -4096;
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

static bool is_psamp(struct work *work)
{
	long fd = CALL(open, "/proc/self/exe", O_RDONLY | O_CLOEXEC);
	long size = CALL(read, fd, work->maps, 4096);
	CALL(close, fd);
	for (long at = 0; at < size; at++)
		if (after(work->maps + at, TRACER_NOTE))
			return true;
	return false;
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

static struct arena *arena_of_psamp(struct work *work, long pid,
				    bool (*summon)(struct work *work, long pid, long arena_fd))
{
	long fd = CALL(memfd_create, ARENA_NAME, MFD_CLOEXEC);
	if (fd < 0)
		return NULL;
	CALL(flock, fd, LOCK_SH);
	struct arena *arena = summon(work, pid, fd) ? map_arena(fd) : NULL;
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
	char *end = add_text(work->message, "psamp: this traced program has no psamp to record it");
	if (arena) {
		label_journal(arena, work, pid);
		end = add_text(add_text(end, "; afterwards, run: psamp recover "), work->path);
	} else {
		end = add_text(add_text(end, ", and cannot write "), work->path);
		end = add_text(
			end,
			", so it runs untraced; put psamp on PATH, set PSAMP_OUTPUT, or see ulimit -f");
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
	bool is_target = !is_psamp(work);
	struct arena *arena = is_target ? find_arena(work) : NULL;
	if (is_target && !arena && read_variables(work)) {
		// When a container's first process ends, the kernel kills the rest, psamp too.
		if (pid != 1)
			arena = arena_of_psamp(work, pid, call_on_psamp)
					?: arena_of_psamp(work, pid, start_psamp);
		arena = arena ?: arena_in_journal(work, pid);
	}
	CALL(munmap, work, sizeof(*work));
	return arena;
}

static bool is_same_text(const struct names *a, const struct names *b)
{
	for (size_t i = 0; i < sizeof(a->text); i++)
		if (a->text[i] != ONCE(b->text[i]))
			return false;
	return true;
}

// The number of their first function, if the arena has all of those chunks.
static uint32_t find_names(struct arena *arena, const struct names *names, uint32_t count)
{
	uint32_t first = MAX_FUNCTIONS, found = 0;
	for (uint32_t i = 0; found < count && i < arena->chunk_count && i < MAX_CHUNKS; i++) {
		const struct names *theirs = AT(struct names, chunk_offset(i));
		if (arena->owners[i] != OWNER_NAMES ||
		    (found && theirs->first != first + names[found].first) ||
		    !is_same_text(names + found, theirs))
			continue;
		first = found++ ? first : theirs->first;
	}
	return found == count ? first : MAX_FUNCTIONS;
}

// A library may be loaded any number of times.
static void start(struct module_state *state, long pid)
{
	struct arena *arena = get_arena(pid);
	const struct names *names = (const struct names *)((uintptr_t)&head + head.names);
	if (!arena)
		return;
	uint32_t first = find_names(arena, names, head.name_chunks);
	if (first == MAX_FUNCTIONS)
		first = arena_add_names(arena, arena->chunk_count, names, head.name_chunks);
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
