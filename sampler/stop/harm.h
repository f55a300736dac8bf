// When a thread may be stopped. docs/safety.md has the reasons.
#pragma once

#include <pthread.h>

#include "sampler/stop/repair.h"
#include "symbolize/unwind/unwind.h"

struct process;
struct thread;

struct thread_risk {
	bool transfers; // it has been seen in a call that a stop cuts short beyond repair
	int64_t back_off_ns, leave_until_ns;
	int64_t had_children_ns, fragile_seen_ns;
	int64_t traffic;			 // its bytes and sleeps together
	int64_t traffic_cpu_ns, traffic_user_ns; // when that last grew
	bool assessed, in_fragile_wait;
	bool must_not_fork; // between the search for its children and the stop
	bool among_first;   // of the threads that were met just after their birth
};

struct process_risk {
	bool sanitized;
	bool cancels;			      // the program calls pthread_cancel
	bool searched_for_place, lacks_place; // for the code that finishes a transfer
	bool forks_workers;		      // its latest child to show it went on without an exec
	int checked_last_pid;		      // as the last search for children began
	int fragile_waiters; // threads now blocked in a call that any stray signal would fail
	int64_t new_threads; // met just after their birth
	bool memory_blocked;
	pthread_t prober;
};

void harm_note_program(struct process *process);
void harm_note_mappings(struct process *process, const char *maps);
void harm_note_sighting(struct thread *thread, bool is_beyond_repair);

// 0 if the running thread may be stopped now, and else the marker that stands for its stack.
enum marker harm_of_stopping(struct thread *thread);

// Whether it is too early to know what calls this new thread and its siblings make. That passes
// too soon to be worth opening a perf_event.
bool harm_is_too_early_to_tell(const struct thread *thread);

// Whether a thread that is left alone for its transfers has made none for a while.
bool harm_may_soon_pass(const struct thread *thread);

// The last look before such a stop, for a reason that can come up within microseconds.
bool harm_has_just_arisen(struct thread *thread);

// Whether the thread is better sampled through perf_event even while it may be stopped.
bool harm_prefers_perf(const struct thread *thread);

// Whether the blocked thread would resume its call after a stop as if nothing had happened.
bool harm_free_to_stop_blocked(struct thread *thread);

// After a stop: makes the thread harder to stop if that did harm.
void harm_learn(struct thread *thread, enum repair repair);
