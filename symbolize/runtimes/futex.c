#include "symbolize/runtimes/futex.h"

#include <inttypes.h>
#include <linux/futex.h>

#include "sampler/proc/descriptor.h"
#include "sampler/proc/process_source.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/control_block.h"
#include "symbolize/runtimes/frames.h"

enum {
	BEFORE_BYTES = 64, // read on each side of the futex word
	NAMED_FRAMES = 5,  // the function that gives a wait its meaning is among the innermost
	GLIBC_FILE_LOCK_OFFSET = 136,
	GLIBC_FILE_BYTES = 224,
	MUTEX_ROBUST = 16,
	MUTEX_INHERITS = 32,
	LOCK_PI2 = 13,
};

struct futex {
	struct thread *thread;
	struct wait *wait;
	uint64_t address;
	uint32_t value;
	int command;
	bool is_private;
	uint8_t around[2 * BEFORE_BYTES];
	const char *names[NAMED_FRAMES];
};

static uint32_t word_at(const struct futex *futex, int offset)
{
	uint32_t word;
	memcpy(&word, futex->around + BEFORE_BYTES + offset, sizeof(word));
	return word;
}

static uint64_t pointer_at(const struct futex *futex, int offset)
{
	return (uint64_t)word_at(futex, offset + 4) << 32 | word_at(futex, offset);
}

static bool called_from(const struct futex *futex, const char *part)
{
	for (size_t i = 0; i < NAMED_FRAMES; i++)
		if (strstr(futex->names[i], part))
			return true;
	return false;
}

static enum wait_kind found(struct futex *futex, enum wait_kind kind, int offset_in_object)
{
	futex->wait->address = futex->address - (uint64_t)offset_in_object;
	return kind;
}

static bool is_control_block(const struct process *process, uint64_t address)
{
	return is_glibc_control_block(&process->space->source.memory, address);
}

// pthread_mutex_t, as 32-bit words: lock, count, owner, users, kind, spins, and a list for robust
// ones.
static bool is_glibc_mutex(const uint32_t words[10])
{
	uint32_t kind = words[4];
	bool is_recursive = (kind & 3) == 1;
	bool unlisted = !(words[6] | words[7] | words[8] | words[9]);
	return words[2] < MAX_TID && words[3] < MAX_TID && !(kind & 0x7fc0c) &&
	       (kind & MUTEX_ROBUST || unlisted) && (is_recursive || words[1] <= 1);
}

static bool is_in_loader(const struct futex *futex)
{
	struct symbol symbol;
	return space_variable(futex->thread->process->space, futex->address, &symbol) &&
	       (starts_with(symbol.name, "_rtld_") || starts_with(symbol.name, "_dl_load"));
}

static enum wait_kind try_glibc_mutex(struct futex *futex)
{
	uint32_t words[10];
	memcpy(words, futex->around + BEFORE_BYTES, sizeof(words));
	bool inherits = futex->command == FUTEX_LOCK_PI || futex->command == LOCK_PI2;
	bool robust = words[4] & MUTEX_ROBUST && futex->value & FUTEX_WAITERS;
	// The library's bare locks look the same from outside, but have no count of users.
	bool plain = futex->value == 2 && !called_from(futex, "_private") &&
		     (called_from(futex, "pthread_mutex_") || (words[3] && words[2]));
	if (!inherits && !(futex->address % 8 == 0 && is_glibc_mutex(words) && (robust || plain)))
		return WAIT_NONE;
	futex->wait->owner_address = futex->address + (inherits || robust ? 0 : 8);
	futex->wait->shared = robust ? words[4] & 128 : !futex->is_private;
	return found(futex, is_in_loader(futex) ? WAIT_LOADER_LOCK : WAIT_MUTEX, 0);
}

static bool is_held_inheriting_mutex(const uint32_t words[10])
{
	return is_glibc_mutex(words) && words[4] & MUTEX_INHERITS && words[2] &&
	       (words[0] & FUTEX_TID_MASK) == words[2];
}

// The kernel marks a mutex as waited for before it finds the cycle. Among the program's variables
// and its heap, this is the only such one that the thread does not hold; or else its own, or 0.
static uint64_t find_refused_mutex(struct thread *thread)
{
	enum {
		MAPPINGS = 8
	};
	uint64_t own = 0, other = 0;
	size_t others = 0;
	scoped_free uint32_t *words = must_malloc(4 * MIB);
	const struct mappings *mappings = &thread->process->space->mappings;
	for (size_t i = 0; i < MIN(mappings->len, MAPPINGS); i++) {
		const struct mapping *data = &mappings->at[i];
		size_t size = data->executable ? 0 : MIN(data->end - data->start, 4 * MIB);
		size = process_read_some(thread->process, data->start, words, size);
		for (size_t at = 0; at + 10 <= size / 4; at += 2) {
			if (!is_held_inheriting_mutex(words + at))
				continue;
			if ((int)words[at + 2] == thread_namespace_id(thread))
				own = data->start + at * 4;
			else if (words[at] & FUTEX_WAITERS && !others++)
				other = data->start + at * 4;
		}
	}
	return others == 1 ? other : others ? 0 : own;
}

// When the kernel says that a priority-inheriting mutex would deadlock, glibc forgets the mutex,
// and sleeps for ever on a word of its own frame.
static enum wait_kind try_given_up_mutex(struct futex *futex)
{
	struct thread *thread = futex->thread;
	const struct frame *frames = thread->backtrace.frames.at;
	if (futex->value != 0 || futex->command != FUTEX_WAIT_BITSET ||
	    futex->wait->timeout_ns != FOREVER ||
	    futex->address - thread->regs.value[DWARF_SP] > 192 || called_from(futex, "syscall") ||
	    thread->backtrace.frames.len < 2 || frames[0].module != frames[1].module)
		return WAIT_NONE;
	futex->wait->address = futex->wait->owner_address = find_refused_mutex(thread);
	futex->wait->owner_is_guessed = true;
	return WAIT_MUTEX;
}

// To 2.42 the word is the thread's id; later it is another field of the same block.
static enum wait_kind try_glibc_join(struct futex *futex)
{
	struct process *process = futex->thread->process;
	uint64_t block = futex->address - GLIBC_TID_OFFSET;
	if (futex->is_private)
		return WAIT_NONE;
	if (futex->value == 2 && !is_control_block(process, block))
		for (block = futex->address & ~63UL;
		     futex->address - block < 2304 && !is_control_block(process, block);)
			block -= 64;
	if (!is_control_block(process, block))
		return WAIT_NONE;
	futex->wait->owner_address = block + GLIBC_TID_OFFSET;
	futex->wait->shared = false;
	return WAIT_JOIN;
}

// The FILE whose lock this is: just before it if it came from fopen(), else in the library's data.
static uint64_t find_stream(struct process *process, uint64_t lock)
{
	uint64_t pointer;
	if (process_read(process, lock - GLIBC_FILE_BYTES + GLIBC_FILE_LOCK_OFFSET, &pointer,
			 sizeof(pointer)) &&
	    pointer == lock)
		return lock - GLIBC_FILE_BYTES;
	const struct mapping *data = maps_find(&process->space->mappings, lock);
	if (data && !data->inode && data > process->space->mappings.at)
		data--;
	size_t size = data ? MIN(data->end - data->start, 256 * KIB) : 0;
	scoped_free uint64_t *words = must_malloc(size);
	size = data ? process_read_some(process, data->start, words, size) : 0;
	for (size_t i = GLIBC_FILE_LOCK_OFFSET / 8; data && i < size / 8; i++)
		if (words[i] == lock &&
		    (uint32_t)words[i - GLIBC_FILE_LOCK_OFFSET / 8] >> 16 == 0xfbad)
			return data->start + i * 8 - GLIBC_FILE_LOCK_OFFSET;
	return 0;
}

static void name_stream(struct futex *futex)
{
	static const char *const standard[] = { "stdin", "stdout", "stderr" };
	struct process *process = futex->thread->process;
	uint64_t stream = find_stream(process, futex->address);
	int fd;
	struct descriptor descriptor;
	if (!stream || !process_read(process, stream + 112, &fd, sizeof(fd)) || fd < 0)
		return;
	if (fd <= 2 || descriptor_identify(futex->thread->tid, fd, &descriptor))
		futex->wait->name = must_strdup(fd <= 2 ? standard[fd] : descriptor.link);
}

static enum wait_kind try_glibc_bare_lock(struct futex *futex)
{
	if (futex->value != 2 || futex->command != FUTEX_WAIT || !futex->is_private)
		return WAIT_NONE;
	// A recursive one: the word, a count, and the owner's control block.
	if (word_at(futex, 4) < MAX_TID &&
	    is_control_block(futex->thread->process, pointer_at(futex, 8))) {
		futex->wait->owner_address = futex->address + 8;
		futex->wait->owner_is_pointer = true;
		name_stream(futex);
		return found(futex, WAIT_STDIO_LOCK, 0);
	}
	// An arena's empty bins point at themselves, 96 bytes on; its top chunk is there.
	uint64_t bins[8] = { 0 };
	process_read_some(futex->thread->process, futex->address + 2048, bins, sizeof(bins));
	bool is_arena = bins[0] == futex->address + 2048 - 16 && bins[1] == bins[0];
	return found(futex,
		     is_arena || called_from(futex, "alloc") || called_from(futex, "_int_free")
			     ? WAIT_MALLOC_LOCK
			     : WAIT_INTERNAL_LOCK,
		     0);
}

// From 2.25: state, writers, two futex words, two of padding, the writer's id, shared.
static enum wait_kind try_glibc_rwlock(struct futex *futex)
{
	int offset = futex->address % 8 ? 12 : 8;
	bool fits = (futex->value == 2 || futex->value == 3) && word_at(futex, -offset) &&
		    !pointer_at(futex, 16 - offset) && word_at(futex, 24 - offset) < MAX_TID &&
		    word_at(futex, 28 - offset) == !futex->is_private &&
		    word_at(futex, 48 - offset) <= 2;
	// Readers that queue behind a waiting writer sleep on the state word itself.
	bool queues = offset == 8 && futex->value % 8 == 6 && futex->value > 8 &&
		      !pointer_at(futex, 16) && word_at(futex, 48) == 2;
	if (!called_from(futex, "pthread_rwlock") &&
	    (futex->command != FUTEX_WAIT_BITSET || !(fits || queues)))
		return WAIT_NONE;
	if (!fits && futex->value > 3)
		offset = 0;
	uint32_t state = word_at(futex, -offset);
	futex->wait->owner_address = futex->address - (uint64_t)offset + 24;
	futex->wait->to_read = offset == 0 || (offset == 8 && futex->value == 3);
	futex->wait->readers = state & 1 ? 0 : state >> 3;
	return found(futex, WAIT_RWLOCK, offset);
}

// The word is one of two, at 40 and 44 until 2.40 and at 32 and 36 in later and patched releases.
// A count of waiters, times 8, comes just before them.
static enum wait_kind try_glibc_condition(struct futex *futex)
{
	int second = futex->address % 8 ? 4 : 0;
	uint32_t waiters = word_at(futex, -4 - second) >> 3, references = word_at(futex, -24);
	bool is_old = futex->value == 0 && references >= 2 && references < MAX_TID;
	// Two counters come first: of the waiters that have ever come, times 2, and of those
	// served.
	uint64_t came = pointer_at(futex, (is_old ? -40 : -32) - second),
		 served = pointer_at(futex, (is_old ? -32 : -24) - second);
	bool fits = waiters >= 1 && waiters < MAX_TID && came / 2 >= waiters &&
		    came < (uint64_t)1 << 40 && served <= came && !called_from(futex, "sem_") &&
		    futex->command == FUTEX_WAIT_BITSET;
	if (!fits && !called_from(futex, "pthread_cond_"))
		return WAIT_NONE;
	return found(futex, WAIT_CONDITION, (is_old ? 40 : 32) + second);
}

static enum wait_kind try_glibc_others(struct futex *futex)
{
	uint32_t waiters = word_at(futex, 4);
	bool plain = futex->command == FUTEX_WAIT;
	if (called_from(futex, "sem_wait") || called_from(futex, "sem_timedwait") ||
	    (!plain && futex->value == 0 && futex->address % 8 == 0 && waiters &&
	     waiters < MAX_TID && word_at(futex, 8) == (futex->is_private ? 0 : 128)))
		return found(futex, WAIT_SEMAPHORE, 0);
	uint32_t arrived = word_at(futex, -4) - futex->value;
	if (called_from(futex, "pthread_barrier_wait") ||
	    (plain && futex->address % 8 == 4 && arrived && arrived < waiters &&
	     waiters < MAX_TID && word_at(futex, 8) == (futex->is_private ? 0 : 128)))
		return found(futex, WAIT_BARRIER, 4);
	// The C library makes its futex calls inline, so a word of 1 under syscall() is the
	// program's own.
	bool in_library = !called_from(futex, "syscall") && !futex->names[0][0] &&
			  futex->thread->backtrace.frames.len > 1 && !called_from(futex, "futex");
	if (called_from(futex, "pthread_once") ||
	    (plain && futex->is_private && futex->value % 4 == 1 && futex->value < 4096 &&
	     in_library))
		return found(futex, WAIT_ONCE, 0);
	return WAIT_NONE;
}

static enum wait_kind try_musl(struct futex *futex)
{
	enum {
		BUSY = 0x10
	};
	struct process *process = futex->thread->process;
	uint32_t value = futex->value, type = word_at(futex, -4);
	if (futex->command != FUTEX_WAIT)
		return WAIT_NONE;
	if (value == 2 && pointer_at(futex, -56) == futex->address - 56 &&
	    is_musl_control_block(&process->space->source.memory, futex->address - 56)) {
		futex->wait->owner_address = futex->address - 8;
		return WAIT_JOIN;
	}
	if (called_from(futex, "pthread_rwlock"))
		return found(futex, WAIT_RWLOCK, 0);
	if (value & FUTEX_WAITERS && (value & FUTEX_TID_MASK) < MAX_TID &&
	    futex->address % 8 == 4 && type < 256 &&
	    (type & 15 || value == (FUTEX_WAITERS | BUSY))) {
		futex->wait->owner_address = type & 15 ? futex->address : 0;
		return found(futex, WAIT_MUTEX, 4);
	}
	if (value >> 30 == 1 && (value & FUTEX_TID_MASK) < MAX_TID && futex->address % 8 == 4 &&
	    (value & FUTEX_TID_MASK)) {
		futex->wait->owner_address = futex->address;
		return found(futex, WAIT_STDIO_LOCK, 140);
	}
	// A waiter on a condition variable sleeps on a node in its own frame.
	if (value == 2 && futex->address - futex->thread->regs.value[DWARF_SP] < 512 &&
	    !called_from(futex, "pthread_mutex_") && !called_from(futex, "lll_"))
		return WAIT_CONDITION;
	return WAIT_NONE;
}

static enum wait_kind try_languages(struct futex *futex)
{
	if (starts_with(futex->names[0], "runtime.futex"))
		return found(futex,
			     called_from(futex, "runtime.lock2") ? WAIT_GO_LOCK : WAIT_GO_IDLE, 0);
	if (called_from(futex, "__cxa_guard_acquire") ||
	    (futex->value == 0x10100 && futex->command == FUTEX_WAIT && !futex->is_private)) {
		futex->wait->shared = false;
		return found(futex, WAIT_STATIC_GUARD, 0);
	}
	// Rust's own functions are within two frames of syscall(). It stores no owners.
	if (futex->command != FUTEX_WAIT_BITSET || !futex->is_private)
		return WAIT_NONE;
	for (size_t i = 0; i < NAMED_FRAMES; i++) {
		const char *name = futex->names[i];
		if (!strstr(name, "3std") || starts_with(name, "_ZNSt"))
			continue;
		if (strstr(name, "lock_contended"))
			return found(futex, WAIT_MUTEX, 0);
		if (strstr(name, "read_contended") || strstr(name, "write_contended")) {
			futex->wait->to_read = strstr(name, "read_contended");
			int offset = futex->wait->to_read ? 0 : 4;
			uint32_t readers = word_at(futex, -offset) & 0x3fffffff;
			futex->wait->readers = readers == 0x3fffffff ? 0 : readers;
			return found(futex, WAIT_RWLOCK, offset);
		}
		if (strstr(name, "Condvar"))
			return found(futex, WAIT_CONDITION, 0);
		if (strstr(name, "4Once"))
			return found(futex, WAIT_ONCE, 0);
		if (strstr(name, "4park"))
			return WAIT_PARK;
	}
	return WAIT_NONE;
}

static void name_variable(struct process *process, struct wait *wait)
{
	struct symbol symbol;
	if (wait->name || !wait->address || !space_variable(process->space, wait->address, &symbol))
		return;
	scoped_text name = { 0 };
	demangle_into(&name, symbol.name);
	// gcc numbers a function's static variables: lock.0.
	char *dot = strrchr(name.at, '.');
	if (dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
		text_truncate(&name, (size_t)(dot - name.at));
	if (wait->address != symbol.start)
		text_printf(&name, "+0x%" PRIx64, wait->address - symbol.start);
	const char *prefix = "guard variable for ";
	wait->name = must_strdup(name.at + (starts_with(name.at, prefix) ? strlen(prefix) : 0));
}

static bool read_around(struct futex *futex)
{
	struct process *process = futex->thread->process;
	if (process_read(process, futex->address - BEFORE_BYTES, futex->around,
			 sizeof(futex->around)))
		return true;
	size_t before = MIN(futex->address % PAGE_BYTES, BEFORE_BYTES);
	memset(futex->around, 0, sizeof(futex->around));
	return process_read_some(process, futex->address - before,
				 futex->around + BEFORE_BYTES - before,
				 before + BEFORE_BYTES) > before;
}

enum wait_kind futex_decode(struct thread *thread)
{
	static enum wait_kind (*const recognisers[])(struct futex *) = {
		try_languages,	  try_glibc_join,      try_musl,
		try_glibc_mutex,  try_glibc_rwlock,    try_glibc_condition,
		try_glibc_others, try_glibc_bare_lock, try_given_up_mutex,
	};
	const uint64_t *args = thread->call.args;
	struct futex futex = {
		.thread = thread,
		.wait = &thread->wait,
		.address = args[0],
		.value = (uint32_t)args[2],
		.command = (int)(args[1] & FUTEX_CMD_MASK),
		.is_private = args[1] & FUTEX_PRIVATE_FLAG,
	};
	for (size_t i = 0; i < NAMED_FRAMES; i++)
		futex.names[i] = frame_function(thread, i);
	thread->wait.shared = !futex.is_private;
	enum wait_kind kind = WAIT_NONE;
	for (size_t i = read_around(&futex) ? 0 : ARRAY_SIZE(recognisers);
	     i < ARRAY_SIZE(recognisers) && !kind; i++)
		kind = recognisers[i](&futex);
	thread->wait.kind = kind ? kind : found(&futex, WAIT_FUTEX, 0);
	name_variable(thread->process, &thread->wait);
	futex_read_owner(thread);
	return thread->wait.kind;
}

void futex_read_owner(struct thread *thread)
{
	struct wait *wait = &thread->wait;
	struct process *process = thread->process;
	uint64_t address = wait->owner_address;
	uint32_t word = 0;
	if (!address)
		return;
	if (!wait->owner_is_pointer)
		process_read(process, address, &word, sizeof(word));
	else if (process_read(process, address, &address, sizeof(address)) &&
		 is_control_block(process, address))
		process_read(process, address + GLIBC_TID_OFFSET, &word, sizeof(word));
	word &= FUTEX_TID_MASK;
	wait->owner = word < MAX_TID ? (int)word : 0;
	wait->owner_gone = false;
	wait->holders.len = 0;
	wait->certainty = wait->owner_is_guessed ? CERTAINTY_LIKELY : CERTAINTY_PROVED;
	const struct thread *owner =
		wait->owner ? process_thread_by_own_id(process, wait->owner) : NULL;
	if (owner)
		vec_push(&wait->holders, { process->pid, owner->tid });
}

bool futex_word_changed(struct thread *thread)
{
	uint32_t word;
	return process_read(thread->process, thread->call.args[0], &word, sizeof(word)) &&
	       word != (uint32_t)thread->call.args[2];
}

bool futex_barrier_counts(struct thread *thread, uint32_t *arrived, uint32_t *needed)
{
	uint32_t words[3] = { 0 }; // entered so far, at the start of this round, needed
	process_read(thread->process, thread->wait.address, words, sizeof(words));
	*arrived = words[0] - words[1];
	*needed = words[2];
	return *arrived && *arrived < *needed && *needed < MAX_TID;
}
