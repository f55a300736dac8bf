// What psamp knows of one libc, language or library. Each has a folder here, and one line in
// runtimes.c. docs/architecture.md shows how to add one.
//
// A runtime reads memory and files, and never the system, so it serves core files too. It knows its
// functions by module and exact name, or by their code, and only in the innermost frames: a user's
// names must decide nothing. It checks an object's layout before it believes it.
#pragma once

#include "core/moment.h"
#include "core/notes.h"
#include "core/parts.h"
#include "core/wait.h"
#include "symbolize/runtimes/origin.h"
#include "symbolize/unwind/unwind.h"
#include "symbolize/x86_64/syscall.h"

// What all processes share. A runtime keeps its own state in the `parts` of this and the next two.
struct runtime_context {
	struct notes *notes;
	const struct moment *now;
	const char *without; // the name of a runtime that the user has turned off, or NULL
	VEC(struct process_view *) processes; // only during `examine`
	int64_t searches;		      // counts the rounds of that
	struct parts parts;
};

struct process_view {
	struct runtime_context *context;
	struct space *space;
	int pid;
	int64_t start_ns;
	bool is_rank; // of a parallel job
	struct parts parts;
	// Only during `examine`.
	struct process_view *parent; // NULL if it is not watched
	bool is_forked;		     // and has not called exec since
	VEC(struct thread_view *) threads;
};

struct owner {
	int tid; // in the process's own pid namespace; 0 if it is free, or has no id any more
	uint64_t token; // what the object stores; 0 if that could never name a thread that is gone
};

// How to look again at what a thread waits for. Each function may be NULL.
struct object_reader {
	// Reads the owner afresh, as it changes while a waiter sleeps on.
	struct owner (*owner)(struct thread_view *waiter);
	// For an object that records none: whether the other thread's stack shows it inside.
	bool (*is_inside)(const struct thread_view *other, const struct thread_view *waiter);
	// Whether the process that forked the waiter's has the same object.
	bool (*is_in_parent)(struct thread_view *waiter, struct process_view *parent);
	// Adds to "waits at the barrier b".
	void (*describe)(struct thread_view *waiter, struct text *out);

	// Some waiters wake all the time to ask again, so the kernel cannot say whether they have
	// moved, but their lock can. The first is asked at each tick: has it been waiting ever
	// since its sighting? The second is for a proof: has one other thread had the lock all that
	// time?
	bool (*is_still_wanted)(struct thread_view *waiter);
	bool (*is_still_withheld)(struct thread_view *waiter);
};

// The runtime's side of a wait.
struct wait_object {
	const struct object_reader *reader; // never NULL
	uint64_t address;		    // for the reader
	size_t depth;			    // for the reader: that of a frame
	const char *call;		    // a literal, such as "Queue.get"; or NULL
	int named_after_fd;		    // if not 0, it has the name of that descriptor's file
	bool is_guessed;		    // the object was found by a search
	bool is_interruptible;		    // any other thread may end the wait, as Java's can
	bool needs_another_look;
	// How the names of types start that point at the object but do not name it, to a NULL.
	const char *const *foreign_types;
};

// A thread as it was last seen.
struct thread_view {
	struct process_view *process;
	int own_tid; // in the process's own pid namespace
	bool is_main;
	int tid; // in psamp's, as holders are
	enum thread_state state;
	struct call call;
	struct regs regs;
	struct backtrace backtrace;
	struct wait wait;
	struct wait_object object;
	struct parts parts;
};

// What runtimes have copied of a thread at one instant, which is later than its view.
struct thread_copy {
	uint64_t serial;		   // tells it from the earlier ones whose `parts` it has
	enum marker marker;		   // that stands for its native stack, or 0
	bool is_asleep;			   // and has been ever since
	const struct process_view *parent; // of its process, if that is known
	struct stack_range stack[2];	   // as far as it was copied
	struct parts parts;		   // these are used again, for any thread
};

// For a runtime whose frames are not all on the native stack, or have no unwind tables. Each may be
// NULL.
struct frame_reader {
	// Before the thread is held: makes room, so that copying allocates nothing.
	void (*prepare)(struct thread_view *thread, struct thread_copy *copy);
	// While it is held.
	void (*copy)(struct thread_view *thread, struct thread_copy *copy);
	// Soon after: reads what the program may free before the copy is unwound.
	void (*secure)(struct thread_view *thread, struct thread_copy *copy);
	// During the native walk, for a frame that the unwinder cannot get beyond by itself.
	enum guidance (*cross)(struct thread_view *thread, struct thread_copy *copy,
			       struct crossing *crossing);
	// After it. Returns whether the frames had to be read after the thread was let go.
	bool (*add)(struct thread_view *thread, struct thread_copy *copy,
		    struct backtrace *backtrace);
};

// Work that a runtime schedules by itself, and that is on no thread's stack while it is suspended.
struct task {
	const char *kind; // the column
	struct text name;
	struct text awaits;	  // empty if it is ready to run
	struct text holder;	  // the name of a task that could end that, if one is known
	const char *state;	  // in its runtime's own words, or NULL
	VEC(struct frame) frames; // innermost first
	struct frame start;	  // where it was started; all zeros if that is not known
	uint64_t address;

	// Threads are given by their ids in the process's own pid namespace, or as 0.
	int runner;	  // the one whose loop has it
	bool roams;	  // it has no runner, since any thread may run it
	int thread;	  // the one that it is on now
	int64_t since_ns; // if it roams: when it was first seen as it is
	bool leads;	  // the runner, or else the process, goes on only when this task is done
	struct wait wait; // it has no holders, but for these
	VEC(uint64_t) awaited; // the addresses of other tasks
};

// A variable of one of a thread's frames, as text.
struct local {
	int depth; // of the frame, among those of its runtime
	const char *function, *name, *value;
};

struct local_visitor {
	void (*visit)(const struct local *local, void *context);
	void *context;
};

// How much is wanted of who could end the tasks' waits, where that is costly to find out.
enum task_study {
	STUDY_NOTHING, // but what an earlier listing found is given, if it still holds
	STUDY_LOCKS,   // if a task wants one
	STUDY_ALL,
};

// The task holds during the call only.
struct task_visitor {
	void (*visit)(const struct task *task, void *context);
	void *context;
	size_t most; // of a process that has more tasks than this, none is visited
	enum task_study study;
};

// A child, a thread or a task that has ended.
struct departure {
	const char *kind; // "process", "thread" or "task"
	int id;		  // 0 if it has none, or that is not known
	struct text name;
	struct text description; // "was killed by SIGKILL", "ended with KeyError"
	bool failed;
	int64_t end_ns;		  // 0 if it is not known
	VEC(struct frame) frames; // where it was last seen, innermost first
};

// The departure holds during the call only.
struct departure_visitor {
	void (*visit)(const struct departure *departure, void *context);
	void *context;
};

enum frame_role {
	FRAME_OF_OTHERS,
	FRAME_IS_PLUMBING, // the runtime's own, or what its wait loops call
	FRAME_POLLS,	   // a function that goes round until something happens
};

struct futex;

// All but the name may be NULL.
struct runtime {
	const char *name;
	// Knows the object behind a futex, or returns NULL. The first runtime that does has it.
	const struct wait_kind *(*decode_futex)(struct futex *futex);
	// After that, for every sighting: may make the thread's wait a more exact one.
	void (*decode_wait)(struct thread_view *thread, const struct thread_copy *copy);
	// Once a wait has lasted, and again from time to time: what costs too much for every
	// sighting, or takes other threads to tell, such as its role, its cause and its holders.
	// The last start out empty, unless the object has an owner.
	void (*examine)(struct thread_view *thread);
	// A running thread is in a wait loop if there is only plumbing inside a frame that polls.
	enum frame_role (*role_of)(const struct frame *frame);
	const struct frame_reader *frames;
	const struct table_reader *tables;
	// False if the runtime has no name for the thread.
	bool (*name_thread)(struct thread_view *thread, struct text *name);
	void (*list_tasks)(struct process_view *process, const struct task_visitor *visitor);
	void (*list_departures)(struct process_view *process,
				const struct departure_visitor *visitor);
	void (*list_locals)(struct thread_view *thread, const struct local_visitor *visitor);
	// False if the thread is running no test.
	bool (*name_test)(struct thread_view *thread, struct text *name);
	// False if it does not know the process's rank. Else that overrules the launcher's
	// variables.
	bool (*find_rank)(struct process_view *process, struct rank_identity *identity);
	// Whether a function, named as the user's code calls it in any language, is one that only
	// asks if other ranks have got somewhere. `call` is then filled in.
	bool (*read_poll)(const char *function, struct rank_call *call);
	// Whether what the thread sends only brings ranks together, and goes on while one is
	// missing.
	bool (*is_at_rendezvous)(const struct thread_view *thread);
	// For reports. ORIGIN_USER if the frame is not its own.
	enum code_origin (*origin_of)(const struct stored_frame *frame);
	// Likewise. All zeros if it is not.
	struct rank_frame (*among_ranks)(const struct stored_frame *frame);
};

static inline bool view_read(const struct thread_view *thread, uint64_t address, void *buffer,
			     size_t size)
{
	return memory_read(&thread->process->space->source.memory, address, buffer, size);
}

static inline void view_add_holder(struct thread_view *waiter, const struct thread_view *holder)
{
	wait_add_holder(&waiter->wait, (struct holder){ holder->process->pid, .tid = holder->tid });
}

// Forgets the thread's wait, and starts one of that kind, which may be NULL.
static inline void view_set_wait(struct thread_view *thread, const struct wait_kind *kind)
{
	static const struct object_reader nothing;
	wait_clear(&thread->wait);
	thread->wait.kind = kind;
	thread->wait.in_memory = thread->call.number == SYS_futex;
	thread->object = (struct wait_object){ .reader = &nothing };
}
