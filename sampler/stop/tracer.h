// Every ptrace call, and the one place that waits for children and tracees.
//
// A thread is seized for one sample and then let go: holding the trace would slow its signals,
// break LeakSanitizer and set-uid programs, and lock gdb out. If psamp dies, the kernel lets go for
// it. All but tracer_rescue() must be called from one thread, with SIGCHLD blocked in every thread.
#pragma once

#include <pthread.h>
#include <signal.h>

#include "sampler/proc/procfs.h"
#include "symbolize/elf/memory.h"
#include "symbolize/x86_64/syscall.h"

// A thread that has been asked to stop, and not yet let go.
struct seized {
	int pid, tid;
	int64_t asked_ns;
};

struct tracer {
	bool holding; // for --catch-crash: tracees stay seized, and so do their new threads and
		      // children
	// A process that is seized for good, and is not reaped: its parent learns of its end only
	// when this is 0 again, or the tracing thread is gone. No later event is reported until
	// then.
	int spared;
	bool spared_has_ended;
	pthread_mutex_t lock;
	VEC(struct seized) seized;
};

enum trace_event_kind {
	TRACE_INTERRUPTED,   // the stop that was asked for, or one that the trace itself causes
	TRACE_SIGNALLED,     // about to take `signal`
	TRACE_JOB_STOPPED,   // a tracee, with its whole process
	TRACE_EXITED,	     // a tracee or a child, and now reaped
	TRACE_CHILD_STOPPED, // a child that is not being traced, by `signal`
};

struct trace_event {
	enum trace_event_kind kind;
	int tid, signal;
	int exit_status; // as a shell shows it
	bool at_exec;	 // the new program is loaded, and execve is about to return
	bool at_call;	 // at the start or the end of a system call, after tracer_run_to_call()
	bool is_plain;	 // between two of its instructions, with no signal in hand
};

// Returns 0 or an errno. After 0 the thread will report a stop or its exit; there is no way back.
int tracer_interrupt(struct tracer *tracer, int pid, int tid);

// Asks again for the stops that are overdue, and forgets the ids that an execve has done away with.
void tracer_remind(struct tracer *tracer);

// Seizes a process that has one thread, for good.
int tracer_hold(int pid);

// Seizes a thread without stopping it, so that its exec has an event. Returns 0 or an errno.
int tracer_follow(struct tracer *tracer, int tid);

// For a thread that is seized already. False if it is not.
bool tracer_ask_for_stop(int tid);

// Takes the next event if there is one. A stopped tracee must be released before the next call.
bool tracer_next(struct tracer *tracer, struct trace_event *event);

// The next stop of one thread, which tracer_next() would report too. False if it ends, or at the
// deadline.
bool tracer_await_stop(int tid, int64_t deadline_ns, struct trace_event *event);

// At an exec: the id that the thread had before.
int tracer_former_tid(const struct trace_event *stop);

// Sleeps until there may be an event, or until the deadline, when it returns false.
bool tracer_sleep(int64_t deadline_ns);

// For a caller that will poll: no stop sends SIGCHLD until the next sleep, which then returns at
// once. Any signal wakes whoever polls a signalfd, as psamp's main thread does, and that adds up to
// 8 us to a stop on a virtual EPYC.
void tracer_mute(void);
// Ends that sooner. Returns whether there may be an event.
bool tracer_unmute(void);

bool tracer_read_registers(const struct trace_event *stop, struct stopped_regs *regs);
bool tracer_read_signal(int tid, siginfo_t *info);

// Whether ptrace() is refused whatever its target.
bool tracer_is_filtered(void);

// Whether a seccomp filter lets psamp stop threads but not change them.
bool tracer_may_not_write(void);

// The memory of a stopped thread. A peek below the main thread's stack makes that grow.
struct memory_reader tracer_memory(int tid);
bool tracer_peek(int tid, uint64_t address, uint64_t *word);

// These change a target, for repair.h and for tracing. A poke takes whole words, and ignores the
// protection of their page.
void tracer_set_result(int tid, long result);
bool tracer_set_pc(int tid, uint64_t pc);
bool tracer_set_registers(int tid, const struct user_regs_struct *user);
bool tracer_poke(int tid, uint64_t address, const void *words, size_t size);

// Keeps tracer_next() from reporting the stop again, for a thread that is released later.
void tracer_set_aside(const struct trace_event *stop);

// Lets the thread go on, with its signal if it had one.
void tracer_release(struct tracer *tracer, const struct trace_event *stop);

// These let it go on too, but keep it seized: for good, until it has made a plain stop before its
// next instruction, or until a system call starts or ends.
void tracer_resume(const struct trace_event *stop);
void tracer_stop_again(const struct trace_event *stop);
void tracer_run_to_call(int tid);

// An execve waits for its siblings to be reaped, and SEIZE waits for that execve. Another thread
// calls this now and then to reap them, or the tracing thread could wait for itself.
void tracer_rescue(struct tracer *tracer);
