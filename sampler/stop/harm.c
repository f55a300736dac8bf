#include "sampler/stop/harm.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/stat.h>

#include "core/io.h"
#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/threads.h"
#include "sampler/stop/detour.h"
#include "symbolize/elf/image.h"

// A child that will exec does so within this much CPU time.
#define YOUNG_CPU_NS (2 * MILLISECOND)
#define YOUNG_AGE_NS (100 * MILLISECOND)
#define UNTRIED_CPU_NS MILLISECOND
#define QUIET_CPU_NS (60 * MILLISECOND)
#define FRESH_NS (20 * MICROSECOND)
// To get from a wake-up to the end of its call. That took up to 20 us on a virtual EPYC.
#define WAKING_CPU_NS (50 * MICROSECOND)
// A check that took longer was cut by a wait for the core.
#define LOST_CORE_NS (150 * MICROSECOND)
enum {
	MAX_POLLED = 1024,
	FIRST_THREADS = 100,
	TELLING_SIGHTINGS = 16
};

struct thread_risk {
	bool transfers; // it has been seen in a call that a stop cuts short beyond repair
	int64_t back_off_ns, leave_until_ns;
	int64_t had_children_ns, fragile_seen_ns;
	int64_t traffic;			 // its bytes and sleeps together
	int64_t traffic_cpu_ns, traffic_user_ns; // when that last grew
	bool assessed, in_fragile_wait;
	bool must_not_fork; // between the search for its children and the stop
	bool among_first;   // of the threads that were met just after their birth
	// As the thread was last judged: the machine's newest id, and the threads of its process.
	int checked_last_pid;
	int64_t checked_threads;
};

struct process_risk {
	bool sanitized;
	bool cancels;			      // the program calls pthread_cancel
	bool searched_for_place, lacks_place; // for the code that finishes a transfer
	bool forks_workers;		      // its latest child to show it went on without an exec
	int fragile_waiters; // threads now blocked in a call that any stray signal would fail
	int64_t new_threads; // met just after their birth
	bool knows_program;
	int64_t mappings_ns; // of the list that was last searched
};

enum program_trait {
	PROGRAM_KNOWN = 1,
	PROGRAM_SANITIZED = 2,
	PROGRAM_CANCELS = 4,
};

// Takes over fd.
static unsigned find_traits(int fd)
{
	struct error ignored;
	struct image *image = image_open(fd, 0, &ignored);
	struct cursor symbols, names = { 0 };
	if (image)
		image_dynamic_symbols(image, &symbols, &names);
	static const struct {
		const char *name;
		enum program_trait trait;
	} signs[] = { { "__asan_init", PROGRAM_SANITIZED },
		      { "__lsan_", PROGRAM_SANITIZED },
		      { "liblsan", PROGRAM_SANITIZED },
		      { "pthread_cancel", PROGRAM_CANCELS } };
	unsigned traits = PROGRAM_KNOWN;
	for (size_t i = 0; names.size && i < ARRAY_SIZE(signs); i++)
		if (memmem(names.bytes, MIN(names.size, MIB), signs[i].name, strlen(signs[i].name)))
			traits |= signs[i].trait;
	image_free(image);
	return traits;
}

static struct process *parent_of(const struct process *process)
{
	return targets_process(process->targets, process->stat.parent_pid);
}

static struct thread_risk *risk_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct thread_risk) };
	return thread_part(thread, &part);
}

static struct process_risk *shared_risk(const struct process *process)
{
	static const struct part part = { .size = sizeof(struct process_risk) };
	return process_part(process, &part);
}

// The answer is kept, since a build starts its compiler again and again, and that takes 2 ms to
// search.
static uint64_t traits_of_program(const struct process *process)
{
	static const struct part programs = { sizeof(struct map), map_fini_part };
	char path[48];
	format_array(path, "/proc/%d/exe", process->live_tid);
	scoped_fd fd = open_regular(AT_FDCWD, path);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return 0;
	struct map *known = targets_part(process->targets, &programs);
	uint64_t version = st.st_dev ^ (uint64_t)(st.st_ctim.tv_sec * SECOND + st.st_ctim.tv_nsec);
	if (!map_get(known, st.st_ino, version))
		map_put(known, st.st_ino, version, find_traits(fd_take(&fd)));
	return map_get(known, st.st_ino, version);
}

// The address is where the allocator of ASan and LSan lives, however they were linked.
static bool is_sanitizers(const struct mapping *mapping)
{
	return mapping->start == 0x600000000000 || strstr(mapping->path, "/libasan") ||
	       strstr(mapping->path, "/liblsan") || strstr(mapping->path, "/libclang_rt.asan");
}

// Brings what is known of the program and its libraries up to date.
static void study(const struct process *process)
{
	struct process_risk *risk = shared_risk(process);
	const struct space *space = process->view.space;
	if (!process->readable || process->memory_blocked || process->ended)
		return;
	if (!risk->knows_program) {
		uint64_t traits = traits_of_program(process);
		risk->knows_program = true;
		risk->sanitized = traits & PROGRAM_SANITIZED;
		risk->cancels = traits & PROGRAM_CANCELS;
		if (!process->stat.has_not_execed && parent_of(process))
			shared_risk(parent_of(process))->forks_workers = false;
	}
	if (risk->mappings_ns != space->refreshed_ns)
		vec_each(mapping, &space->mappings)
			risk->sanitized |= is_sanitizers(mapping);
	risk->mappings_ns = space->refreshed_ns;
}

bool harm_is_sanitized(const struct process *process)
{
	study(process);
	return shared_risk(process)->sanitized;
}

// Cancellation unwinds the stack to run its clean-ups, and cannot unwind through psamp's code.
static bool may_be_cancelled(const struct thread *thread)
{
	study(thread->process);
	return shared_risk(thread->process)->cancels && thread->stat.thread_count > 1;
}

void harm_note_sighting(struct thread *thread, bool is_beyond_repair)
{
	struct process_risk *shared = shared_risk(thread->process);
	bool sleeping = thread->seen.state == STATE_SLEEPING && !thread->ended;
	bool cuttable = sleeping && call_is_cut_by_stop(&thread->seen.call);
	bool is_plain_read =
		thread->seen.call.number == SYS_read && thread->seen.wait.kind != &wait_socket_read;
	bool fragile = cuttable ||
		       (sleeping && call_fails_on_stop(thread->seen.call.number) && !is_plain_read);
	shared->fragile_waiters += fragile - risk_of(thread)->in_fragile_wait;
	if (fragile || risk_of(thread)->in_fragile_wait)
		risk_of(thread)->fragile_seen_ns = thread->process->targets->current.ns;
	risk_of(thread)->in_fragile_wait = fragile;
	risk_of(thread)->transfers |= cuttable && (is_beyond_repair || may_be_cancelled(thread));
}

static bool is_newborn(const struct thread *thread)
{
	return clock_ns(CLOCK_BOOTTIME) - thread->stat.start_ns < YOUNG_AGE_NS;
}

static bool is_new_thread(const struct thread *thread)
{
	return thread->tid != thread->process->pid && thread->count.cpu_ns < UNTRIED_CPU_NS &&
	       is_newborn(thread);
}

static void assess(struct thread *thread)
{
	risk_of(thread)->assessed = true;
	risk_of(thread)->among_first = is_new_thread(thread) &&
				       shared_risk(thread->process)->new_threads++ < FIRST_THREADS;
}

// Any thread may begin a transfer at any moment.
static bool cannot_be_repaired(struct process *process)
{
	struct process_risk *risk = shared_risk(process);
	struct task_stat stat;
	if (risk->searched_for_place)
		return risk->lacks_place;
	if (tracer_may_not_write() ||
	    !detour_find_place(process->live_tid, &process->view.space->source.memory)) {
		// That also fails while it exits or starts another program.
		if (!task_stat_read(process->pid, process->live_tid, &stat) ||
		    !stat.virtual_bytes || process_has_execed(process, &stat))
			return true;
		risk->lacks_place = true;
		notes_add(
			&process->targets->notes, "no-repair",
			"psamp could not finish a transfer that it cut in %s, %s, so it does not stop it",
			process->stat.name,
			tracer_may_not_write() ? "as a seccomp filter denies the write"
					       : "which has no room for the code");
	}
	risk->searched_for_place = true;
	return risk->lacks_place;
}

// A thread that moves data sleeps now and then, or adds to its counts of bytes. One that does
// neither is at other work by now.
static bool has_ceased_to_transfer(struct thread *thread)
{
	scoped_text io = { 0 }, status = { 0 };
	if (!procfs_read(&io, "%d/task/%d/io", thread->process->pid, thread->tid) ||
	    !procfs_read(&status, "%d/task/%d/status", thread->process->pid, thread->tid))
		return false;
	struct thread_risk *risk = risk_of(thread);
	int64_t traffic = procfs_number(io.at, "rchar:", 10) + procfs_number(io.at, "wchar:", 10) +
			  procfs_number(status.at, "voluntary_ctxt_switches:", 10) + 1 -
			  (int64_t)in_flight_of(thread)->stops;
	if (traffic != risk->traffic) {
		risk->traffic_cpu_ns = thread->count.cpu_ns;
		risk->traffic_user_ns = thread->stat.user_ns;
	}
	risk->traffic = traffic;
	// One long call is quiet too, but never comes back to user mode.
	int64_t quiet_ns = thread->count.cpu_ns - risk->traffic_cpu_ns;
	return quiet_ns >= QUIET_CPU_NS &&
	       thread->stat.user_ns - risk->traffic_user_ns > quiet_ns / 20;
}

bool harm_leaves_alone(const struct thread *thread, int64_t *traffic_cpu_ns)
{
	*traffic_cpu_ns = risk_of(thread)->traffic_cpu_ns;
	return risk_of(thread)->transfers;
}

bool harm_may_soon_pass(const struct thread *thread)
{
	const struct thread_risk *risk = risk_of(thread);
	return thread->seen.state == STATE_RUNNING && risk->transfers && risk->traffic &&
	       thread->count.cpu_ns - risk->traffic_cpu_ns >= QUIET_CPU_NS / 6;
}

// While it starts its child, LeakSanitizer blocks every signal but these.
static bool is_starting_leak_check(const struct thread *thread)
{
	static const int open[] = { SIGABRT, SIGILL,  SIGFPE,  SIGSEGV, SIGBUS,
				    SIGXCPU, SIGXFSZ, SIGKILL, SIGSTOP };
	uint64_t blocked = INT32_MAX;
	for (size_t i = 0; i < ARRAY_SIZE(open); i++)
		blocked &= ~(1U << (open[i] - 1));
	return (thread->stat.blocked_signals & INT32_MAX) == blocked;
}

// At exit LeakSanitizer starts a child that must trace every thread. It alone has no exit signal.
static bool is_checking_leaks(const struct thread *thread)
{
	risk_of(thread)->checked_last_pid = procfs_last_pid();
	if (is_starting_leak_check(thread))
		return true;
	scoped_vec struct ids children = { 0 };
	procfs_children(thread->process->pid, 0, &children);
	struct task_stat stat;
	vec_each(child, &children)
		if (process_stat_read(*child, &stat) && stat.exit_signal == 0)
			return true;
	return false;
}

// A sibling with no past to be judged by is safe only if it has settled down to a long sleep.
static bool is_known_harmless(struct thread *sibling, int64_t now)
{
	if (now - risk_of(sibling)->fragile_seen_ns < SECOND)
		return false;
	// One that waits for its first core is sighted often, and shows nothing.
	return (sibling->sightings >= TELLING_SIGHTINGS && sibling->count.cpu_ns >= YOUNG_CPU_NS) ||
	       (thread_is_blocked(sibling) && !in_flight_of(sibling)->queued &&
		(!live_thread(sibling)->last_ran_ns ||
		 now - live_thread(sibling)->last_ran_ns > YOUNG_AGE_NS) &&
		!is_newborn(sibling) && thread_is_unmoved(sibling));
}

static bool has_delicate_sibling(const struct thread *thread, int64_t now)
{
	const struct process *process = thread->process;
	if (shared_risk(process)->fragile_waiters > risk_of(thread)->in_fragile_wait ||
	    thread_has_new_sibling(thread))
		return true;
	vec_each(sibling, &live_process(process)->active)
		if (*sibling != thread && !(*sibling)->ended && !is_known_harmless(*sibling, now))
			return true;
	return false;
}

// The kernel drops an ignored SIGCHLD, except for a traced thread; then a sibling is woken for it.
static bool could_wake_sibling(struct thread *thread, int64_t now)
{
	struct thread_risk *risk = risk_of(thread);
	uint64_t not_default = thread->stat.caught_signals | thread->stat.ignored_signals;
	risk->checked_threads = thread->stat.thread_count;
	risk->must_not_fork = thread->stat.thread_count > 1 &&
			      !(not_default >> (SIGCHLD - 1) & 1) &&
			      has_delicate_sibling(thread, now);
	if (!risk->must_not_fork)
		return false;
	scoped_vec struct ids children = { 0 };
	risk->checked_last_pid = procfs_last_pid();
	if (procfs_features()->children)
		procfs_children(thread->process->pid, thread->tid, &children);
	if (children.len)
		risk->had_children_ns = now;
	// A fork that is under way cannot be seen, and many programs start a helper first thing.
	return now - risk->had_children_ns < SECOND ||
	       (thread->tid == thread->process->pid && thread->stat.state == 'R' &&
		thread->count.cpu_ns < YOUNG_CPU_NS);
}

// An exec that a stop meets is made again, but that is impossible for a program that psamp may not
// read. Most execs come right after a fork, so that time is left out unless workers are expected.
static bool is_young(const struct thread *thread)
{
	if (thread->tid != thread->process->pid || !thread->stat.has_not_execed)
		return false;
	struct process *parent = parent_of(thread->process);
	bool is_worker = thread->count.cpu_ns >= YOUNG_CPU_NS;
	if (parent && is_worker)
		shared_risk(parent)->forks_workers = true;
	return !is_worker && !(parent && shared_risk(parent)->forks_workers);
}

// A new thread has no past to be judged by. Where its siblings make calls that a stop harms, it
// may well be on its way into one.
static bool is_untried(const struct thread *thread)
{
	return shared_risk(thread->process)->fragile_waiters && is_new_thread(thread);
}

// Only the first, or a program whose threads are all short would have no stacks.
bool harm_is_too_early_to_tell(const struct thread *thread)
{
	return risk_of(thread)->among_first && is_new_thread(thread);
}

static bool is_unsafe_in_any_state(struct thread *thread)
{
	struct process *process = thread->process;
	return process->targets->config->no_stop || process->is_bystander ||
	       cannot_be_repaired(process) ||
	       could_wake_sibling(thread, process->targets->current.ns) ||
	       (shared_risk(process)->sanitized &&
		(thread->stat.exit_signal == 0 || is_checking_leaks(thread)));
}

enum marker harm_of_stopping(struct thread *thread)
{
	study(thread->process);
	if (!risk_of(thread)->assessed)
		assess(thread);
	if (thread->process->targets->config->no_stop)
		return MARKER_NOT_STOPPED;
	if (is_young(thread))
		return MARKER_YOUNG;
	if (risk_of(thread)->transfers && has_ceased_to_transfer(thread))
		risk_of(thread)->transfers = false;
	if (risk_of(thread)->transfers ||
	    thread->process->targets->current.ns < risk_of(thread)->leave_until_ns)
		return MARKER_TRANSFER;
	return is_untried(thread) || is_unsafe_in_any_state(thread) ? MARKER_NOT_STOPPED : 0;
}

// Whether it may have a sibling or a child that it did not have when it was judged.
static bool may_have_forked(struct thread *thread)
{
	struct thread_risk *risk = risk_of(thread);
	int earlier = risk->checked_last_pid;
	risk->checked_last_pid = procfs_last_pid();
	return risk->checked_last_pid != earlier &&
	       (risk->must_not_fork || !thread_read_stat(thread) ||
		thread->stat.thread_count != risk->checked_threads);
}

// A child can be up and running in less time than the search for it takes. If psamp loses its core
// on the way back from the kernel, the answer is stale.
bool harm_has_just_arisen(struct thread *thread)
{
	if (!shared_risk(thread->process)->sanitized) {
		int64_t stale_ns = now_ns() + LOST_CORE_NS;
		return may_have_forked(thread) || now_ns() > stale_ns;
	}
	if (!thread_read_stat(thread) || is_starting_leak_check(thread))
		return true;
	int64_t stale_ns = now_ns() + FRESH_NS;
	return procfs_last_pid() != risk_of(thread)->checked_last_pid || now_ns() > stale_ns;
}

// Socket calls look for a signal before they look at their timeout. So a stop would make one that
// has just timed out start again, and wait as long once more.
bool harm_is_still_waking(const struct thread *thread)
{
	int64_t used_ns = cpu_since_sighting_ns(thread);
	return risk_of(thread)->in_fragile_wait && thread->seen.wait.fd >= 0 &&
	       runs_since_sighting(thread) == 1 && used_ns > 0 && used_ns < WAKING_CPU_NS;
}

bool harm_prefers_perf(const struct thread *thread)
{
	return risk_of(thread)->back_off_ns || shared_risk(thread->process)->sanitized;
}

static bool is_open(const struct thread *thread, int fd)
{
	char link[8];
	return procfs_link(link, sizeof(link), "%d/fd/%d", thread->tid, fd);
}

// A call holds on to its files. Run again, it would fail on one that has been closed meanwhile.
static bool polled_files_are_open(struct thread *thread)
{
	scoped_vec struct ids fds = { 0 };
	if (!thread_list_polled(thread, &fds) || fds.len > MAX_POLLED)
		return false;
	vec_each(fd, &fds)
		if (!is_open(thread, *fd))
			return false;
	return true;
}

static bool restarts_unchanged(struct thread *thread)
{
	const uint64_t *args = thread->seen.call.args;
	uint32_t word;
	switch (thread->seen.call.number) {
	case SYS_futex:
		if ((args[1] & FUTEX_CMD_MASK) != FUTEX_WAIT &&
		    (args[1] & FUTEX_CMD_MASK) != FUTEX_WAIT_BITSET)
			return false;
		// If the word has changed, the restart would end the wait: it would cure a lost
		// wake-up.
		return process_read(thread->process, args[0], &word, sizeof(word)) &&
		       word == (uint32_t)args[2];
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_wait4:
	case SYS_waitid:
		return true;
	case SYS_poll:
		return polled_files_are_open(thread);
	case SYS_ppoll:
	case SYS_select:
	case SYS_pselect6:
		// These start again with the time that is left, so each stop would lengthen them a
		// little.
		return thread->seen.wait.timeout_ns == FOREVER && polled_files_are_open(thread);
	case SYS_flock:
		return thread->seen.wait.kind == &wait_file_lock;
	case SYS_read:
		return thread->seen.wait.kind == &wait_pipe_read;
	default:
		return false;
	}
}

bool harm_free_to_stop_blocked(struct thread *thread)
{
	study(thread->process);
	if ((is_young(thread) && is_newborn(thread)) || shared_risk(thread->process)->sanitized ||
	    is_unsafe_in_any_state(thread))
		return false;
	// A short sleep is likely to end just as the stop lands, and the next call may be any.
	if (risk_of(thread)->transfers)
		return false;
	return thread->stat.state == 'T' ||
	       (thread->seen.state == STATE_SLEEPING && restarts_unchanged(thread));
}

void harm_learn(struct thread *thread, enum repair repair)
{
	struct thread_risk *risk = risk_of(thread);
	risk->transfers |= repair == HARM_NEAR_MISS || repair == HARM_SHORT_TRANSFER ||
			   (repair == REPAIR_FINISHED && may_be_cancelled(thread));
	shared_risk(thread->process)->lacks_place |= repair == HARM_REPAIR_REFUSED;
	if (repair == HARM_INTERRUPTED) {
		risk->back_off_ns = MIN(MAX(2 * risk->back_off_ns, SECOND), 3600 * SECOND);
		risk->leave_until_ns = thread->process->targets->current.ns + risk->back_off_ns;
	}
}
