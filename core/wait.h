// What a blocked thread waits for, and who could end that wait, as plain data. docs/waits.md has
// the methods.
#pragma once

#include "core/rank_call.h"
#include "core/vec.h"

// For a wait of CLASS_WAKE: what it takes to end it, and so whether it can be called lost.
enum waker {
	WAKER_UNKNOWN,
	WAKER_THREAD,		 // no signal handler may
	WAKER_THREAD_OR_HANDLER, // as with sem_post()
};

// Why a wait will never end, in words. Its sentence is "thread N", `before`, the object that the
// thread waits for, and `after`.
struct cause {
	const char *word; // the `cause` column
	const char *before, *after;
	const char *advice; // the usual fix, in one line
};

// The kinds below are the kernel's, and those that several runtimes share. A runtime defines its
// others itself.
struct wait_kind {
	const char *word; // the `kind` column
	enum wait_class class;
	const char *verb, *noun; // "wants", "the mutex"
	enum waker waker;
	bool is_named_alone; // "audit_lock", and not "the mutex audit_lock"
	bool is_never_idle;  // many threads that wait like this are no pool without work
	bool is_initialiser; // a lock that is held while something is made once
	bool brings_work;    // a thread that waits like this, for good, was not told to stop
	const char *before_name;
	const char *direction; // "read" or "write", for a transfer
};

extern const struct wait_kind wait_mutex, wait_rwlock, wait_stdio_lock, wait_once, wait_join,
	wait_condition, wait_semaphore, wait_barrier, wait_futex, wait_file_lock, wait_pipe_read,
	wait_pipe_write, wait_fifo_open, wait_socket_read, wait_socket_write, wait_accept,
	wait_connect, wait_terminal_read, wait_terminal_write, wait_file, wait_descriptor_read,
	wait_descriptor_write, wait_poll, wait_child, wait_vfork, wait_sleep, wait_signal,
	wait_in_kernel, wait_rank_call;
// A main thread's join of the thread that runs the program in its place, as in a JVM.
extern const struct wait_kind wait_launcher;

// The one of those that a stored wait is of, or NULL.
const struct wait_kind *wait_kind_named(const char *word, int64_t class, const char *direction);

// It has one, but its length could not be read.
#define TIMEOUT_UNKNOWN ((int64_t)-1)

struct holder {
	int pid;
	int tid; // 0: any thread of the process
	int fd;	 // for the holder of a pipe's other end: the highest descriptor that it has on it
};

struct holders {
	struct holder *at;
	size_t len, cap;
};

enum owner_fate {
	OWNER_PRESENT, // or not known
	OWNER_EXITED,
	OWNER_LEFT_BY_FORK,
};

struct wait {
	const struct wait_kind *kind; // NULL if the thread is not waiting
	uint64_t address;
	char *name;	    // of the variable or file, or NULL
	const char *remark; // a literal for the end of its description, or NULL
	int64_t timeout_ns; // FOREVER if it has none

	// What a runtime knows of the purpose of this wait.
	enum wait_role role;
	bool is_in_exit;    // its process, or its event loop, has begun to exit
	bool runs_tasks;    // it is an event loop's wait for something to do
	bool schedules;	    // the thread is one of those that run tasks which roam, and has none
	bool blocks_tasks;  // it is in a callback or a task of such a loop
	bool is_in_handler; // of a signal, in a language that runs those by itself
	bool was_cancelled; // the task has been told to end
	bool is_polled;	 // the thread only sleeps between its tries, and so is always on the move
	bool is_retried; // the thread wakes now and then only to ask again, and never gives up
	// What it means if nobody can end the wait, or its owner is gone. A wait that has one is
	// never taken for idleness.
	const struct cause *cause;
	// For a result that workers owe: what it means if all of them are idle.
	const struct cause *cause_if_idle;

	const struct rank_call
		*call; // borrowed: the one in which it waits for other ranks, or NULL

	// An object in memory.
	bool in_memory;
	bool shared;  // with other processes
	bool to_read; // a reader of an rwlock
	uint32_t readers;
	int owner; // in the process's own pid namespace, or 0; of a file lock, who took it
	enum owner_fate owner_fate;
	bool may_be_inherited; // it records no owner, and was there when the process was forked

	// A descriptor.
	int fd; // or -1
	uint64_t device, inode;
	uint64_t peer_inode;   // of a socket's other end on this host, or 0
	bool is_named;	       // a FIFO, which anyone may yet open
	bool leaked;	       // held only by processes that inherited it and were left behind
	bool is_unaccepted;    // a connection, whose holders have the listening socket
	bool socket_times_out; // soon, by an option of its own; `timeout_ns` is the call's
	bool on_terminal;      // only someone's typing ends it

	struct holders holders;	   // any one of them could end the wait
	bool holders_are_suspects; // it is not known which of them matter
	enum certainty certainty;
};

void wait_clear(struct wait *wait);
void wait_set_name(struct wait *wait, const char *name);
// Once each.
void wait_add_holder(struct wait *wait, struct holder holder);

static inline enum wait_class wait_class(const struct wait *wait)
{
	return wait->kind ? wait->kind->class : CLASS_NONE;
}

// "audit_lock", "the mutex at 0x1234", "pipe:[77]".
void wait_describe_object(const struct wait *wait, struct text *out);
