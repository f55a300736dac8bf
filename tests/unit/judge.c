// Every verdict and cause. A finding's "11>12" is its guess that 12 holds what 11 wants.
#include "tests/unit/scene.h"

// Rows leave out what they need not say.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

enum {
	RED = 0x100,
	GREEN = 0x200,
	PIPE = 7,
	OTHER_PIPE = 8
};

static const struct wait_kind wait_future = { "future",	    CLASS_WAKE,	  "waits for",
					      "the future", WAKER_THREAD, .is_never_idle = true },
			      wait_runtime = { "idle", CLASS_IDLE, "idles", "" };

// clang-format off
#define WANTS(id, lock, owner, ...) { .tid = (id), ON(mutex, lock, BY_THREAD(owner)), __VA_ARGS__ }
#define CROSSED(...) WANTS(11, RED, 12, __VA_ARGS__), WANTS(12, GREEN, 11)
#define RUNS(id, ...) { .tid = (id), .state = STATE_RUNNING, __VA_ARGS__ }
#define SLEEPS(id, ...) { .tid = (id), ON(sleep, 0, .timeout_ns = SECOND), __VA_ARGS__ }
#define PAUSES(id) { .tid = (id), ON(signal, 0) }
#define READS(id, pipe, ...) { .tid = (id), ON_FILE(pipe_read, pipe, __VA_ARGS__) }
#define PIPES_CROSSED(...) { .tid = 10, ON_FILE(pipe_read, PIPE, BY_PROCESS(20)), __VA_ARGS__ }, \
	READS(20, OTHER_PIPE, BY_PROCESS(10))
#define LEFT(id, fate, ...) { .tid = (id), ON(mutex, RED, .owner = 5, .owner_fate = OWNER_##fate, \
	.certainty = CERTAINTY_PROVED), __VA_ARGS__ }

static const struct scene deadlocks[] = {
	{ "two locks", "deadlock; deadlock lock-order proved 11 12", { CROSSED() } },
	{ "a thread behind them is not involved", "deadlock; deadlock lock-order proved 11 12",
	  { WANTS(10, RED, 12), CROSSED() } },
	{ "others go on", "deadlock; deadlock lock-order proved 11 12",
	  { RUNS(10), CROSSED() }, .known.is_moving = true },
	{ "two cycles", "deadlock; deadlock lock-order proved 11 12; deadlock lock-taken-twice proved 20",
	  { CROSSED(), WANTS(20, RED, 20) } },
	{ "in a handler", "deadlock; deadlock signal-handler proved 10",
	  { WANTS(10, RED, 10, .is_in_handler = true) } },
	{ "joins", "deadlock; deadlock join-cycle proved 11 12",
	  { { .tid = 11, ON(join, RED, BY_THREAD(12)) }, { .tid = 12, ON(join, GREEN, BY_THREAD(11)) } } },
	{ "a join with a lock held", "deadlock; deadlock wait-cycle proved 10 11",
	  { { .tid = 10, ON(join, GREEN, BY_THREAD(11)) }, WANTS(11, RED, 10) } },
	{ "a semaphore with a lock held", "deadlock; deadlock wait-cycle likely 10 11",
	  { { .tid = 10, ON(semaphore, GREEN) }, WANTS(11, RED, 10) } },
	{ "locks that record no owner", "deadlock; deadlock lock-order likely 10 11 10>11 11>10",
	  { { .tid = 10, ON(mutex, RED) }, { .tid = 11, ON(mutex, GREEN) } } },
	{ "one such lock", "deadlock; deadlock lock-taken-twice likely 10", { { .tid = 10, ON(rwlock, RED) } } },
	{ "one such lock, and a sleeper", "deadlock; deadlock wait-cycle likely 10",
	  { { .tid = 10, ON(mutex, RED) }, { .tid = 11, ON(condition, GREEN) } } },
	{ "a reader behind a writer", "deadlock; deadlock recursive-read likely 10 11",
	  { { .tid = 10, ON(rwlock, RED, .to_read = true, .readers = 1) },
	    { .tid = 11, ON(rwlock, RED, .readers = 1) } } },
	{ "pipes", "deadlock; deadlock wait-cycle proved 10 20", { PIPES_CROSSED() } },
	{ "an undrained pipe", "deadlock; deadlock undrained-pipe proved 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, { .tid = 20, ON_FILE(pipe_write, PIPE, BY_PROCESS(10)) } } },
	{ "its own write end", "deadlock; deadlock leaked-descriptor proved 10", { READS(10, PIPE, BY_PROCESS(10)) } },
	{ "the parent's write end", "deadlock; deadlock leaked-descriptor proved 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, READS(20, PIPE, BY_PROCESS(10)) } },
	{ "its own full pipe", "deadlock; deadlock wait-cycle proved 10",
	  { { .tid = 10, ON_FILE(pipe_write, PIPE, BY_PROCESS(10)) } } },
};

static const struct scene only_likely[] = {
	{ "a holder that is not sure", "deadlock; deadlock lock-order likely 11 12",
	  { { .tid = 11, ON(mutex, RED, HOLDERS(LIKELY, { 10, 12 })) }, WANTS(12, GREEN, 11) } },
	{ "a long timeout", "deadlock; deadlock lock-order likely 11 12",
	  { { .tid = 11, ON(mutex, RED, BY_THREAD(12), .timeout_ns = 3600 * SECOND) }, WANTS(12, GREEN, 11) } },
	{ "waits that are only presumed", "deadlock; deadlock lock-order likely 11 12",
	  { CROSSED() }, .known.presumes_waits = true },
	{ "a timer", "deadlock; deadlock wait-cycle likely 10 20", { PIPES_CROSSED(.check.has_timer = true) } },
	{ "a handler that may write", "deadlock; deadlock wait-cycle likely 10 20",
	  { PIPES_CROSSED() }, { { 10, CATCHES(SIGTERM) } } },
	{ "a child that may exit", "deadlock; deadlock wait-cycle likely 10 20",
	  { PIPES_CROSSED() }, { { 10, CATCHES(SIGCHLD), .live_children = { (int[]){ 20, 30 }, 2 } } } },
	{ "but not one that is stuck too", "deadlock; deadlock wait-cycle proved 10 20",
	  { PIPES_CROSSED() }, { { 10, CATCHES(SIGCHLD), .live_children = { (int[]){ 20 }, 1 } } } },
	{ "and no handler frees a mutex", "deadlock; deadlock lock-order proved 11 12",
	  { CROSSED() }, { { 10, CATCHES(SIGALRM) } } },
};

static const struct scene no_deadlocks[] = {
	{ "the holder runs", "running", { WANTS(10, RED, 11), RUNS(11) }, .known.is_moving = true },
	{ "the holder sleeps", "waiting", { WANTS(10, RED, 11), SLEEPS(11) } },
	{ "the holder is not known yet", "waiting", { { .tid = 10, ON(mutex, RED, .owner = 19) } } },
	{ "a holder out of sight", "waiting", { READS(10, PIPE, HOLDERS(PROVED, { 10, 0 }, { 90, 0 })) } },
	{ "another thread of the holder runs", "waiting", { PIPES_CROSSED(), RUNS(21) } },
	{ "a short timeout", "waiting",
	  { { .tid = 11, ON(mutex, RED, BY_THREAD(12), .timeout_ns = 59 * SECOND) }, WANTS(12, GREEN, 11) } },
	{ "a timeout of unknown length", "waiting",
	  { { .tid = 11, ON(mutex, RED, BY_THREAD(12), .timeout_ns = TIMEOUT_UNKNOWN) }, WANTS(12, GREEN, 11) } },
	{ "a stale sighting", "waiting", { CROSSED(.is_stale = true) } },
	{ "it has moved since", "waiting", { CROSSED(.check.has_moved = true) } },
	{ "a new thread may write", "waiting", { PIPES_CROSSED(.check.has_new_sibling = true) } },
	{ "to another process too", "waiting",
	  { READS(10, PIPE, BY_PROCESS(20)), WANTS(20, RED, 10, .check.has_new_sibling = true) } },
	{ "but cannot unlock", "deadlock; deadlock lock-order proved 11 12",
	  { CROSSED(.check.has_new_sibling = true) } },
	{ "a lock in shared memory with no owner", "waiting", { { .tid = 10, ON(mutex, RED, .shared = true) } } },
	{ "a server's own FIFO", "waiting", { READS(10, PIPE, BY_PROCESS(10), .is_named = true) } },
	{ "a handler's pipe", "waiting", { READS(10, PIPE, BY_PROCESS(10)) }, { { 10, CATCHES(SIGINT) } } },
	{ "or a timer's", "waiting", { READS(10, PIPE, BY_PROCESS(10)) }, { { 10, CATCHES(34) } } },
	{ "unless a child has died", "deadlock; deadlock leaked-descriptor proved 10",
	  { READS(10, PIPE, BY_PROCESS(10)) }, { { 10, CATCHES(SIGINT), .has_dead_child = true } } },
};

static const struct scene abandoned[] = {
	{ "its owner has exited", "abandoned-lock; abandoned-lock owner-exited proved 10 11",
	  { LEFT(10, EXITED), LEFT(11, EXITED) } },
	{ "while others go on", "abandoned-lock; abandoned-lock owner-exited proved 11",
	  { RUNS(10), LEFT(11, EXITED) }, .known.is_moving = true },
	{ "the waiter has moved", "waiting", { LEFT(10, EXITED, .check.has_moved = true) } },
	{ "seen by glimpses", "abandoned-lock; abandoned-lock owner-exited likely 10",
	  { LEFT(10, EXITED, .check.is_by_glimpses = true) } },
	{ "over fork", "abandoned-lock; abandoned-lock inherited-over-fork proved 10", { LEFT(10, LEFT_BY_FORK) } },
	{ "the thread that forked may release it", "waiting", { SLEEPS(10), LEFT(11, LEFT_BY_FORK) } },
	{ "over fork, with no owner", "abandoned-lock; abandoned-lock inherited-over-fork likely 10",
	  { { .tid = 10, ON(mutex, RED, .may_be_inherited = true) } } },
	{ "a file's lock, left to a daemon", "abandoned-lock; abandoned-lock leaked-descriptor likely 10",
	  { { .tid = 10, ON_FILE(file_lock, PIPE, BY_PROCESS(20), .leaked = true) }, PAUSES(20) } },
	{ "which will soon wake up", "waiting",
	  { { .tid = 10, ON_FILE(file_lock, PIPE, BY_PROCESS(20), .leaked = true) }, SLEEPS(20) } },
	{ "which is at work", "waiting",
	  { { .tid = 10, ON_FILE(file_lock, PIPE, BY_PROCESS(20), .leaked = true) }, RUNS(20) } },
};

static const struct scene sleepers[] = {
	{ "nobody left to signal", "waiting; waiting lost-wakeup likely 10", { { .tid = 10, ON(condition, RED) } } },
	{ "an idle pool", "waiting", { { .tid = 10, ON(condition, RED) }, { .tid = 11, ON(condition, RED) } } },
	{ "a pool that waits for itself", "waiting; waiting lost-wakeup likely 10 11",
	  { { .tid = 10, ON(future, RED) }, { .tid = 11, ON(future, GREEN) } } },
	{ "a server that takes signals", "waiting", { { .tid = 10, ON(condition, RED) } }, { { 10, CATCHES(SIGTERM) } } },
	{ "INT signals no condition", "waiting; waiting lost-wakeup likely 10",
	  { { .tid = 10, ON(condition, RED) } }, { { 10, CATCHES(SIGINT) } } },
	{ "but may post a semaphore", "waiting", { { .tid = 10, ON(semaphore, RED) } }, { { 10, CATCHES(SIGINT) } } },
	{ "a long sleep on a condition", "waiting", { { .tid = 10, ON(condition, RED, .timeout_ns = 3600 * SECOND) } } },
	{ "a bare futex", "waiting", { { .tid = 10, ON(futex, RED) } } },
	{ "whose word has changed", "waiting; waiting lost-wakeup likely 10",
	  { { .tid = 10, ON(futex, RED), .check.word_changed = true } } },
	{ "a write end left to a daemon", "waiting; waiting leaked-descriptor likely 10",
	  { READS(10, PIPE, BY_PROCESS(20), .leaked = true), PAUSES(20) } },
	{ "or to a job that may write after its sleep", "waiting; waiting leaked-descriptor possible 10",
	  { READS(10, PIPE, BY_PROCESS(20), .leaked = true), SLEEPS(20) }, .known.patience = PATIENCE_DUMP },
	{ "a prompt", "waiting; waiting terminal-prompt proved 10",
	  { { .tid = 10, ON_FILE(terminal_read, PIPE, .on_terminal = true) } } },
	{ "a prompt beside work", "running",
	  { { .tid = 10, ON_FILE(terminal_read, PIPE, .on_terminal = true) }, RUNS(11) }, .known.is_moving = true },
};

#define DUMP .known.patience = PATIENCE_DUMP
#define OWNERLESS_PAIR { .tid = 11, ON(mutex, RED) }, { .tid = 12, ON(mutex, GREEN) }
#define JOINS(id, other, ...) { .tid = (id), ON(join, 0x300, BY_THREAD(other), __VA_ARGS__) }
#define HOUSEKEEPS(id) { .tid = (id), ON(sleep, 0, .timeout_ns = SECOND, .role = ROLE_HOUSEKEEPING) }
#define SERVES(id) { .tid = (id), ON_FILE(accept, OTHER_PIPE, .role = ROLE_SERVER) }
#define IDLES(id, ...) { .tid = (id), ON(condition, GREEN, .role = ROLE_WORKER), __VA_ARGS__ }
#define AWAITS_RESULT(id, ...) { .tid = (id), ON(future, RED + (id), .cause = &told, .cause_if_idle = &told, HOLDERS(LIKELY, __VA_ARGS__)) }

static const struct cause told = { "told", "waits for ", "", "" };

static const struct scene bystanders[] = {
	{ "a sleeper", "waiting; deadlock lock-order possible 11 12 11>12 12>11", { SLEEPS(10), OWNERLESS_PAIR }, DUMP },
	{ "is not told in a recording", "waiting", { SLEEPS(10), OWNERLESS_PAIR } },
	{ "nor beside progress", "running", { RUNS(10), OWNERLESS_PAIR },
	  .known = { .patience = PATIENCE_DUMP, .is_moving = true } },
	{ "nor for a wait that comes and goes", "waiting",
	  { SLEEPS(10), { .tid = 11, ON(mutex, RED), .rounds = 3, .since_ns = 60 * SECOND - MILLISECOND } }, DUMP },
	{ "housekeeping", "deadlock; deadlock lock-order likely 11 12 11>12 12>11", { OWNERLESS_PAIR, HOUSEKEEPS(13) } },
	{ "which leaves no proof", "deadlock; deadlock wait-cycle likely 10 20", { PIPES_CROSSED(), HOUSEKEEPS(21) } },
	{ "one that reads the outside", "waiting; deadlock lock-order possible 11 12 11>12 12>11",
	  { JOINS(10, 13), OWNERLESS_PAIR, READS(13, PIPE) }, DUMP },
	{ "a sleeper in the holder's process", "waiting; deadlock wait-cycle possible 10 20", { PIPES_CROSSED(), SLEEPS(21) }, DUMP },
	{ "a known holder that sleeps is none", "waiting", { WANTS(10, RED, 11), SLEEPS(11) }, DUMP },
	{ "nor a main thread that leads its helpers", "waiting",
	  { SLEEPS(10), { .tid = 11, ON(child, 0, BY_PROCESS(20)) }, READS(20, PIPE, BY_PROCESS(10)) }, DUMP },
	{ "a cycle with a timeout", "waiting; deadlock lock-order possible 11 12",
	  { { .tid = 11, ON(mutex, RED, BY_THREAD(12), .timeout_ns = SECOND) }, WANTS(12, GREEN, 11) }, DUMP },
	{ "a holder that may be out of sight", "waiting; deadlock wait-cycle possible 10 20",
	  { READS(10, PIPE, HOLDERS(POSSIBLE, { 20, 0 })), READS(20, OTHER_PIPE, BY_PROCESS(10)) }, DUMP },
	{ "suspects that sleep", "waiting; deadlock told possible 20",
	  { SLEEPS(10), { .tid = 20, ON(rwlock, RED, HOLDERS(LIKELY, { 10, 0 }, { 20, 0 }), .holders_are_suspects = true, .cause = &told) } }, DUMP },
	{ "what is sure comes first", "deadlock; deadlock lock-taken-twice proved 20; deadlock lock-taken-twice possible 10",
	  { { .tid = 10, ON(mutex, RED) }, SLEEPS(11), WANTS(20, RED, 20) }, DUMP },
	{ "and is told once", "deadlock; deadlock lock-order proved 11 12", { SLEEPS(10), CROSSED() }, DUMP },
	{ "the thread that forked sleeps", "waiting; abandoned-lock inherited-over-fork possible 11",
	  { SLEEPS(10), LEFT(11, LEFT_BY_FORK) }, DUMP },
};

static const struct scene chains[] = {
	{ "a join of a sleeper", "waiting; waiting lost-wakeup likely 10 11", { JOINS(10, 11), { .tid = 11, ON(condition, RED) } } },
	{ "which another may wake", "waiting; waiting lost-wakeup possible 10 11",
	  { JOINS(10, 11), { .tid = 11, ON(condition, RED) }, SLEEPS(12) }, DUMP },
	{ "or a handler", "waiting; waiting lost-wakeup possible 10", { { .tid = 10, ON(condition, RED) } }, { { 10, CATCHES(SIGTERM) } }, DUMP },
	{ "but a client is the outside", "waiting", { { .tid = 10, ON(condition, RED) }, SERVES(11) }, DUMP },
	{ "idle workers beside a main loop", "waiting", { SLEEPS(10), IDLES(11), { .tid = 12, ON(condition, RED) } }, DUMP },
	{ "a join of an idle worker", "waiting; waiting idle-worker likely 10 11", { JOINS(10, 11), IDLES(11) } },
	{ "in another process", "waiting; waiting idle-worker likely 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, READS(20, PIPE, BY_PROCESS(10), .role = ROLE_WORKER) } },
	{ "a child that reads from a sleeper", "waiting; waiting lost-wakeup likely 10",
	  { { .tid = 10, ON(condition, RED, .shared = true, .holders_are_suspects = true, HOLDERS(LIKELY, { 10, 0 }, { 20, 0 })) },
	    READS(20, PIPE, BY_PROCESS(10)) }, { { 20, .parent_pid = 10 } } },
	{ "a worker in line for its parent's queue", "deadlock; deadlock told likely 10",
	  { READS(10, PIPE, BY_PROCESS(20), .cause = &told), { .tid = 20, ON(semaphore, RED, .shared = true, .role = ROLE_WORKER) } },
	  { { 20, .parent_pid = 10 } } },
	{ "a lock that an idle worker has kept", "deadlock; deadlock never-released likely 10 11", { WANTS(10, RED, 11), IDLES(11) } },
	{ "a main thread among its pool", "waiting; waiting lost-wakeup possible 10",
	  { { .tid = 10, ON(condition, RED) }, { .tid = 11, ON(condition, RED) } }, DUMP },
	{ "at exit", "waiting; waiting exit-waits-for-worker likely 10 11", { JOINS(10, 11, .is_in_exit = true), IDLES(11) } },
	{ "of one that keeps sleeping", "waiting; waiting exit-waits-for-worker possible 10 11",
	  { JOINS(10, 11, .is_in_exit = true), SLEEPS(11) }, DUMP },
	{ "or of such a child", "waiting; waiting exit-waits-for-worker possible 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20), .is_in_exit = true) }, SLEEPS(20) }, DUMP },
	{ "which before exit is no finding", "waiting", { JOINS(10, 11), SLEEPS(11) }, DUMP },
	{ "a join of a reader", "deadlock; deadlock idle-worker proved 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, { .tid = 20, ON_FILE(socket_read, PIPE, BY_PROCESS(10)) } } },
	{ "a reader of its own process is only idle", "waiting; waiting lost-wakeup likely 10",
	  { { .tid = 10, ON(condition, RED) }, READS(11, PIPE, BY_PROCESS(10)) } },
	{ "a handler that waits", "waiting; waiting signal-handler likely 10", { { .tid = 10, ON(condition, RED), .is_in_handler = true } } },
	{ "a partner has failed", "waiting; waiting partner-failed likely 10", { { .tid = 10, ON(condition, RED) } }, { { 10, .loss = "it" } } },
	{ "all workers are idle", "waiting; waiting told likely 10", { AWAITS_RESULT(10, { 10, 11 }), IDLES(11), SLEEPS(12) } },
	{ "but one has just been woken", "waiting", { AWAITS_RESULT(10, { 10, 11 }), IDLES(11, .check.has_moved = true) } },
	{ "or is at work", "waiting", { AWAITS_RESULT(10, { 10, 11 }, { 10, 12 }), IDLES(11), SLEEPS(12) }, DUMP },
	{ "workers wait for their own queue", "deadlock; deadlock told likely 11 12",
	  { SLEEPS(10), AWAITS_RESULT(11, { 10, 11 }, { 10, 12 }), AWAITS_RESULT(12, { 10, 11 }, { 10, 12 }) } },
	{ "a script waits for a server", "waiting; waiting waits-for-server possible 10 20",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, SERVES(20) }, DUMP },
	{ "a server for its own workers", "waiting",
	  { { .tid = 10, ON(child, 0, BY_PROCESS(20)) }, SERVES(20) }, { { 20, .is_forked = true } }, DUMP },
};

#define FILLS(id, reader) { .tid = (id), ON_FILE(pipe_write, PIPE, BY_PROCESS(reader)) }
#define TASK(id, ...) { .tid = (id), .runner = 10, __VA_ARGS__ }
#define CANCELLED TASK(12, ON(sleep, 0, .timeout_ns = SECOND, .was_cancelled = true))

static const struct scene unheeded[] = {
	{ "output that nobody reads", "waiting; waiting undrained-pipe possible 20", { SLEEPS(10), FILLS(20, 10) }, DUMP },
	{ "is not told in a recording", "waiting", { SLEEPS(10), FILLS(20, 10) } },
	{ "nor if a pager has it", "waiting", { FILLS(10, 20), SLEEPS(20) }, { { 20, .is_bystander = true } }, DUMP },
	{ "it says more than a lost wake-up", "waiting; waiting undrained-pipe possible 20",
	  { { .tid = 10, ON(condition, RED) }, SLEEPS(11), FILLS(20, 10) }, DUMP },
	{ "the last of a pipeline", "waiting; waiting undrained-pipe possible 30",
	  { SLEEPS(10), FILLS(20, 30), FILLS(30, 10) }, DUMP },
	{ "a connection that nobody accepts", "waiting; waiting unaccepted-connection possible 10",
	  { { .tid = 10, ON_FILE(socket_read, PIPE, BY_PROCESS(20), .is_unaccepted = true) }, SLEEPS(20) }, DUMP },
	{ "a cancelled task that is waited for", "waiting; waiting cancel-ignored possible 11 12 10",
	  { SLEEPS(10), TASK(11, ON(join, RED, BY_THREAD(12))), CANCELLED }, DUMP },
	{ "and one that is not", "waiting", { SLEEPS(10), CANCELLED }, DUMP },
};

#define STOPPED { .tid = 10, .state = STATE_STOPPED }
#define ON_DISK { .tid = 10, .state = STATE_UNINTERRUPTIBLE, ON_FILE(file, PIPE) }
#define ON_GPU RUNS(10, .spins = true, .awaits_gpu = true)

static const struct scene stalls[] = {
	{ "a signal", "stopped; stopped signal proved 10", { STOPPED } },
	{ "a debugger", "stopped; stopped debugger likely 10", { STOPPED }, { { 10, .tracer = 99 } } },
	{ "strace", "waiting", { STOPPED, RUNS(11) }, { { 10, .tracer = 99 } } },
	{ "a freezer", "stopped; stopped frozen-cgroup proved 10", { SLEEPS(10) }, { { 10, .is_frozen = true } } },
	{ "a disk", "io-stall; io-stall uninterruptible-sleep likely 10", { ON_DISK } },
	{ "vfork", "waiting", { { .tid = 10, .state = STATE_UNINTERRUPTIBLE, ON(vfork, 0) } } },
	{ "a wait loop", "spinning; spinning busy-wait likely 10", { RUNS(10, .spins = true) } },
	{ "a wait loop beside work", "running", { RUNS(10, .spins = true), RUNS(11) }, .known.is_moving = true },
	{ "a runtime's idle loop", "waiting", { RUNS(10, .spins = true, ON(runtime, 0)) } },
	{ "a bystander's loop", "waiting", { SLEEPS(10), RUNS(20, .spins = true) }, { { 20, .is_bystander = true } } },
	{ "a kernel", "gpu-stall; gpu-stall unfinished-kernel likely 10",
	  { ON_GPU }, { { 10, .gpu = { .has_work = true, .is_at_kernel = true } } } },
	{ "a barrier", "gpu-stall; gpu-stall unsatisfied-barrier likely 10", { ON_GPU }, { { 10, .gpu.has_work = true } } },
	{ "work that nobody waits for", "waiting", { SLEEPS(10) }, { { 10, .gpu.has_work = true } } },
	{ "a signal with no work", "spinning; spinning busy-wait likely 10", { ON_GPU } },
	{ "two runtimes", "waiting; waiting two-gpu-runtimes likely 10",
	  { SLEEPS(10) }, { { 10, .gpu.runtimes = { "a.so", "b.so" } } } },
};

#define OWNERLESS(...) { .tid = 10, ON(rwlock, RED), __VA_ARGS__ }
#define LIKELY_TWICE "deadlock; deadlock lock-taken-twice likely 10"
#define GLIMPSED(when) .since_ns = 1, .check = { .is_by_glimpses = true, .glimpsed_ns = (when) }

static const struct scene lasting[] = {
	{ "a proof need not last", "deadlock; deadlock lock-order proved 11 12", { CROSSED() }, .known.time_ns = 1 },
	{ "the rest must", "waiting?", { OWNERLESS() }, .known.time_ns = SECOND - 1 },
	{ "for a second", LIKELY_TWICE, { OWNERLESS() }, .known.time_ns = SECOND },
	{ "a dump waits too", "waiting?", { OWNERLESS() },
	  .known = { .time_ns = 300 * MILLISECOND, .patience = PATIENCE_DUMP } },
	{ "but less", LIKELY_TWICE, { OWNERLESS() }, .known = { .time_ns = 340 * MILLISECOND, .patience = PATIENCE_DUMP } },
	{ "and a core not at all", LIKELY_TWICE, { OWNERLESS() }, .known = { .time_ns = 1, .patience = PATIENCE_NONE } },
	{ "a disk gets two seconds", "waiting?", { ON_DISK }, .known.time_ns = 2 * SECOND - 1 },
	{ "and a GPU three", "waiting?", { ON_GPU }, { { 10, .gpu.has_work = true } }, .known.time_ns = 3 * SECOND - 1 },
	{ "one glimpse", "waiting?", { OWNERLESS(GLIMPSED(1)) } },
	{ "and a later one", LIKELY_TWICE, { OWNERLESS(GLIMPSED(2)) } },
};

#define CRASH(signal, cause) { #signal, "waiting; crash " cause " proved 10", { RUNS(10) }, .known.fatal = { 10, signal } }

static const struct scene verdicts[] = {
	{ "nothing is left", "exited" },
	{ "but a bystander", "exited", { SLEEPS(20) }, { { 20, .is_bystander = true } } },
	{ "or what could not be looked at", "unknown", .known.has_unread_process = true },
	{ "no process is readable", "unknown", { SLEEPS(10) }, { { 10, .is_unreadable = true } } },
	{ "a sleeper is unseen", "unknown", { SLEEPS(10), { .tid = 11, .is_unseen = true } } },
	{ "anything may be missing", "unknown", { CROSSED() }, .known.has_gaps = true },
	{ "progress beats a stall", "running; io-stall uninterruptible-sleep likely 10", { ON_DISK }, .known.is_moving = true },
	{ "a deadlock beats both", "deadlock; deadlock lock-taken-twice proved 20; io-stall uninterruptible-sleep likely 10",
	  { ON_DISK, WANTS(20, RED, 20) }, .known.is_moving = true },
	CRASH(SIGSEGV, "segmentation-fault"), CRASH(SIGBUS, "bus-error"), CRASH(SIGILL, "illegal-instruction"),
	CRASH(SIGFPE, "arithmetic-error"), CRASH(SIGABRT, "abort"), CRASH(SIGTRAP, "trap"),
	CRASH(SIGSYS, "bad-system-call"), CRASH(SIGQUIT, "quit"),
	{ "TERM is no crash", "waiting", { RUNS(10) }, .known.fatal = { 10, SIGTERM } },
};
// clang-format on

struct table_of_scenes {
	const struct scene *scenes;
	size_t count;
};

static void check_table(void **state)
{
	const struct table_of_scenes *table = *state;
	check_scenes(table->scenes, table->count);
}

#define TABLE(name)                                                                                \
	{                                                                                          \
#name, check_table, .initial_state = &(struct table_of_scenes)                     \
		{                                                                                  \
			name, ARRAY_SIZE(name)                                                     \
		}                                                                                  \
	}

int main(void)
{
	const struct CMUnitTest tables[] = {
		TABLE(bystanders),   TABLE(chains),    TABLE(deadlocks), TABLE(only_likely),
		TABLE(no_deadlocks), TABLE(abandoned), TABLE(sleepers),	 TABLE(stalls),
		TABLE(lasting),	     TABLE(verdicts),  TABLE(unheeded),
	};
	return cmocka_run_group_tests(tables, NULL, NULL);
}
