// What a blocked thread waits for, and who could end that wait. docs/hangs.md has the methods.
#pragma once

#include "core/profile.h"
#include "symbolize/runtimes/python/locks.h"

struct descriptor;
struct process;
struct targets;
struct thread;

enum wait_kind {
	WAIT_NONE,
	WAIT_MUTEX,
	WAIT_RWLOCK,
	WAIT_STDIO_LOCK,
	WAIT_LOADER_LOCK,
	WAIT_MALLOC_LOCK,
	WAIT_INTERNAL_LOCK,
	WAIT_ONCE,
	WAIT_STATIC_GUARD,
	WAIT_JOIN,
	WAIT_CONDITION,
	WAIT_SEMAPHORE,
	WAIT_BARRIER,
	WAIT_PARK,
	WAIT_GO_LOCK,
	WAIT_GO_IDLE,
	WAIT_FUTEX,
	WAIT_GIL,
	WAIT_PYTHON_LOCK,
	WAIT_PYTHON_RLOCK,
	WAIT_IMPORT_LOCK,
	WAIT_PYTHON_EXIT,
	WAIT_QUEUE,
	WAIT_EVENT,
	WAIT_FUTURE,
	WAIT_GPU,
	WAIT_GPU_SPIN,
	WAIT_GPU_IDLE,
	WAIT_FILE_LOCK,
	WAIT_PIPE_READ,
	WAIT_PIPE_WRITE,
	WAIT_FIFO_OPEN,
	WAIT_SOCKET_READ,
	WAIT_SOCKET_WRITE,
	WAIT_ACCEPT,
	WAIT_CONNECT,
	WAIT_TERMINAL_READ,
	WAIT_TERMINAL_WRITE,
	WAIT_FILE,
	WAIT_POLL,
	WAIT_CHILD,
	WAIT_VFORK,
	WAIT_SLEEP,
	WAIT_SIGNAL,
	WAIT_OTHER,
	WAIT_KIND_COUNT,
};

enum wait_class {
	CLASS_OUTSIDE, // time, or something that psamp does not follow, ends it
	CLASS_LOCK,    // someone holds it
	CLASS_DATA,    // the other end must read or write
	CLASS_EXIT,    // a thread or process must end
	CLASS_WAKE,    // any thread may end it, and an idle one waits like this too
};

struct wait_kind_info {
	const char *word; // the `kind` column
	enum wait_class class;
	const char *verb, *noun; // "wants", "the mutex"
};

extern const struct wait_kind_info wait_kinds[WAIT_KIND_COUNT];

struct holder {
	int pid;
	int tid; // 0: any thread of the process
};

struct wait {
	enum wait_kind kind;
	uint64_t address;
	char *name;	    // of the variable or file, or NULL
	int64_t timeout_ns; // FOREVER if it has none

	// A futex.
	uint64_t owner_address; // where the owner's thread id is kept, or 0
	bool owner_is_pointer;	// to the owner's control block
	bool owner_is_guessed;	// the object itself was found by a search
	bool shared;		// with other processes
	bool to_read;		// a reader of an rwlock
	uint32_t readers;
	int owner; // in the process's own pid namespace, or 0
	bool owner_gone;

	struct python_wait python;
	uint64_t gil_switches, gil_switches_at_sighting;

	// A descriptor.
	int fd;
	uint64_t device, inode;
	bool is_named; // a FIFO, which anyone may yet open
	bool leaked;   // held only by processes that inherited it and were left behind

	VEC(struct holder) holders; // any one of them could end the wait
	enum certainty certainty;
	int64_t next_search_ns;
};

// From the thread's latest sighting. It finds only the holders that cost next to nothing.
void wait_decode(struct thread *thread);
void wait_clear(struct wait *wait);
// Makes that descriptor the object of the thread's wait. False if it is not open.
bool wait_use_descriptor(struct thread *thread, int fd, struct descriptor *descriptor);

static inline enum wait_class wait_class(const struct wait *wait)
{
	return wait_kinds[wait->kind].class;
}

// The thread that a holder stands for, if that is just one.
struct thread *holder_thread(const struct targets *targets, const struct holder *holder);

// What only a stored look records.
struct wait_detail {
	struct text description, channel, kernel_stack;
};
