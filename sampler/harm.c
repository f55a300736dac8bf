#include "sampler/harm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "core/io.h"
#include "sampler/descriptor.h"
#include "sampler/process_source.h"
#include "symbolize/image.h"

// A child that will exec does so well within this much CPU time.
#define YOUNG_CPU_NS (20 * MILLISECOND)
#define YOUNG_AGE_NS (100 * MILLISECOND)
// The kernel reports user and system time in steps of 10 ms.
#define MIN_USER_NS (30 * MILLISECOND)
#define USAGE_WINDOW_NS (400 * MILLISECOND)
#define UNTRIED_CPU_NS MILLISECOND
#define QUIET_CPU_NS (60 * MILLISECOND)
#define FRESH_NS (20 * MICROSECOND)
enum {
	MAX_POLLED = 1024,
	FIRST_THREADS = 100
};

// Takes over fd.
static bool is_sanitized(int fd)
{
	struct error ignored;
	struct image *image = image_open(fd, 0, &ignored);
	struct cursor symbols, names = { 0 };
	if (image)
		image_dynamic_symbols(image, &symbols, &names);
	static const char *const signs[] = { "__asan_init", "__lsan_", "liblsan" };
	bool found = false;
	for (size_t i = 0; names.size && i < ARRAY_SIZE(signs); i++)
		found |= memmem(names.bytes, MIN(names.size, MIB), signs[i], strlen(signs[i])) !=
			 NULL;
	image_free(image);
	return found;
}

// The answer is kept, since a build starts its compiler again and again, and that takes 2 ms to
// search.
void harm_note_program(struct process *process)
{
	enum {
		PLAIN = 1,
		SANITIZED
	};
	char path[48];
	format_array(path, "/proc/%d/exe", process->live_tid);
	scoped_fd fd = process->risk.memory_blocked ? -1 : open_regular(AT_FDCWD, path);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return;
	struct map *known = &process->targets->programs;
	uint64_t version = st.st_dev ^ (uint64_t)(st.st_ctim.tv_sec * SECOND + st.st_ctim.tv_nsec);
	if (!map_get(known, st.st_ino, version))
		map_put(known, st.st_ino, version, is_sanitized(fd_take(&fd)) ? SANITIZED : PLAIN);
	process->risk.sanitized |= map_get(known, st.st_ino, version) == SANITIZED;
}

void harm_note_mappings(struct process *process, const char *maps)
{
	// The last is where the allocator of ASan and LSan lives, however they were linked.
	process->risk.sanitized |= strstr(maps, "/libasan") || strstr(maps, "/liblsan") ||
				   strstr(maps, "/libclang_rt.asan") ||
				   strstr(maps, "\n600000000000-");
}

static bool moves_data_in_parts(struct thread *thread, const struct stopped_regs *stop)
{
	const struct call *call = &stop->call;
	struct descriptor descriptor;
	if (call->number == SYS_sendfile || call->number == SYS_copy_file_range ||
	    call->number == SYS_io_getevents)
		return true;
	// The thread is on its way again, and may have closed it or exited by now.
	if (!descriptor_read(thread->tid, (int)call->args[0], &descriptor))
		return call->number == SYS_write && stop->result > 0 &&
		       (uint64_t)stop->result < call->args[2];
	// A program that asks not to block already expects short counts.
	return !descriptor.nonblocking && descriptor.kind != DESCRIPTOR_FILE;
}

void harm_note_sighting(struct thread *thread)
{
	struct process_risk *shared = &thread->process->risk;
	bool sleeping = thread->state == STATE_SLEEPING && !thread->ended;
	bool cuttable = sleeping && call_is_cut_by_stop(&thread->call);
	bool is_plain_read =
		thread->call.number == SYS_read && thread->wait.kind != WAIT_SOCKET_READ;
	bool fragile =
		cuttable || (sleeping && call_fails_on_stop(thread->call.number) && !is_plain_read);
	shared->fragile_waiters += fragile - thread->risk.in_fragile_wait;
	if (fragile || thread->risk.in_fragile_wait)
		shared->fragile_seen_ns = thread->process->targets->current.ns;
	thread->risk.in_fragile_wait = fragile;
	thread->risk.transfers |= cuttable;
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

// Before its first stop, a thread is judged by its life so far.
static void assess(struct thread *thread)
{
	thread->risk.assessed = true;
	thread->risk.among_first =
		is_new_thread(thread) && thread->process->risk.new_threads++ < FIRST_THREADS;
	scoped_text io = { 0 };
	if (thread->stat.system_ns <= thread->stat.user_ns ||
	    !procfs_read(&io, "%d/task/%d/io", thread->process->pid, thread->tid))
		return;
	int64_t writes = procfs_number(io.at, "syscw:", 10);
	thread->risk.transfers |=
		writes > 0 && procfs_number(io.at, "wchar:", 10) / writes > PIPE_BUF;
}

static bool mostly_computes(struct thread *thread)
{
	struct thread_risk *risk = &thread->risk;
	risk->user_ns += thread->stat.user_ns - risk->last_user_ns;
	risk->system_ns += thread->stat.system_ns - risk->last_system_ns;
	risk->last_user_ns = thread->stat.user_ns;
	risk->last_system_ns = thread->stat.system_ns;
	while (risk->user_ns + risk->system_ns > USAGE_WINDOW_NS) {
		risk->user_ns /= 2;
		risk->system_ns /= 2;
	}
	return risk->user_ns >= MIN_USER_NS && risk->user_ns > risk->system_ns;
}

// A thread that moves data sleeps now and then, or adds to its counts of bytes. One that does
// neither is in the kernel for another reason, as an MPI rank is that waits in sched_yield.
static bool has_ceased_to_transfer(struct thread *thread)
{
	scoped_text io = { 0 }, status = { 0 };
	if (!procfs_read(&io, "%d/task/%d/io", thread->process->pid, thread->tid) ||
	    !procfs_read(&status, "%d/task/%d/status", thread->process->pid, thread->tid))
		return false;
	struct thread_risk *risk = &thread->risk;
	int64_t traffic = procfs_number(io.at, "rchar:", 10) + procfs_number(io.at, "wchar:", 10) +
			  procfs_number(status.at, "voluntary_ctxt_switches:", 10) + 1 -
			  risk->stops;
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

bool harm_may_soon_pass(const struct thread *thread)
{
	const struct thread_risk *risk = &thread->risk;
	return thread->state == STATE_RUNNING && risk->transfers && risk->traffic &&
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
	thread->process->risk.checked_last_pid = procfs_last_pid();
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

static bool has_unseen_sibling(const struct thread *thread)
{
	const struct process *process = thread->process;
	// Of many, the last to be listed is the last to be seen.
	const struct thread *last = vec_last(&process->threads);
	return (size_t)thread->stat.thread_count > process->threads.len + process->dead_threads ||
	       (last != thread && last->state == STATE_UNKNOWN);
}

// The kernel drops an ignored SIGCHLD, except for a traced thread; then a sibling is woken for it.
static bool could_wake_sibling(struct thread *thread, int64_t now)
{
	const struct process_risk *shared = &thread->process->risk;
	if (thread->stat.thread_count == 1 || thread->stat.caught_signals >> (SIGCHLD - 1) & 1 ||
	    (!shared->fragile_waiters && now - shared->fragile_seen_ns > SECOND &&
	     !has_unseen_sibling(thread)))
		return false;
	scoped_vec struct ids children = { 0 };
	if (procfs_features()->children)
		procfs_children(thread->process->pid, thread->tid, &children);
	if (children.len)
		thread->risk.had_children_ns = now;
	return now - thread->risk.had_children_ns < SECOND;
}

static bool is_young(const struct thread *thread)
{
	return thread->tid == thread->process->pid && thread->stat.has_not_execed &&
	       thread->count.cpu_ns < YOUNG_CPU_NS;
}

// A new thread has no past to be judged by. Where its siblings make calls that a stop harms, it
// may well be on its way into one.
static bool is_untried(const struct thread *thread)
{
	return thread->process->risk.fragile_waiters && is_new_thread(thread);
}

// Only the first, or a program whose threads are all short would have no stacks.
bool harm_is_too_early_to_tell(const struct thread *thread)
{
	return thread->risk.among_first && is_new_thread(thread);
}

static bool stop_would_disturb_others(struct thread *thread)
{
	const struct process *process = thread->process;
	return process->targets->config->no_stop || process->is_bystander ||
	       could_wake_sibling(thread, process->targets->current.ns) ||
	       (process->risk.sanitized &&
		(thread->stat.exit_signal == 0 || is_checking_leaks(thread)));
}

enum marker harm_of_stopping(struct thread *thread)
{
	if (!thread->risk.assessed)
		assess(thread);
	bool computes = mostly_computes(thread);
	if (thread->process->targets->config->no_stop)
		return MARKER_NOT_STOPPED;
	// A traced process that runs a set-uid program does not get its rights.
	if (is_young(thread))
		return MARKER_YOUNG;
	if (thread->risk.transfers && !computes && has_ceased_to_transfer(thread))
		thread->risk.transfers = false;
	if ((thread->risk.transfers && !computes) ||
	    thread->process->targets->current.ns < thread->risk.leave_until_ns)
		return MARKER_TRANSFER;
	return is_untried(thread) || stop_would_disturb_others(thread) ? MARKER_NOT_STOPPED : 0;
}

// LeakSanitizer's child can be up and running in less time than the search for it takes.
bool harm_has_just_arisen(struct thread *thread)
{
	const struct process_risk *shared = &thread->process->risk;
	if (!shared->sanitized)
		return false;
	if (!thread_read_stat(thread) || is_starting_leak_check(thread))
		return true;
	// If psamp loses its core on the way back from the kernel, the answer is stale.
	int64_t stale_ns = now_ns() + FRESH_NS;
	return procfs_last_pid() != shared->checked_last_pid || now_ns() > stale_ns;
}

bool harm_prefers_perf(const struct thread *thread)
{
	// perf_event copies no Python frames.
	return (thread->risk.transfers && !thread->process->python.python) ||
	       thread->risk.back_off_ns || thread->process->risk.sanitized;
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
	if (!descriptor_list_polled(thread, &fds) || fds.len > MAX_POLLED)
		return false;
	vec_each(fd, &fds)
		if (!is_open(thread, *fd))
			return false;
	return true;
}

static bool restarts_unchanged(struct thread *thread)
{
	const uint64_t *args = thread->call.args;
	uint32_t word;
	switch (thread->call.number) {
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
		return thread->wait.timeout_ns == FOREVER && polled_files_are_open(thread);
	case SYS_flock:
		return thread->wait.kind == WAIT_FILE_LOCK;
	case SYS_read:
		return thread->wait.kind == WAIT_PIPE_READ;
	default:
		return false;
	}
}

bool harm_free_to_stop_blocked(struct thread *thread)
{
	if ((is_young(thread) && is_newborn(thread)) || thread->process->risk.sanitized ||
	    stop_would_disturb_others(thread))
		return false;
	// A short sleep is likely to end just as the stop lands, and the next call may be any.
	if (thread->risk.transfers)
		return false;
	return thread->stat.state == 'T' ||
	       (thread->state == STATE_SLEEPING && restarts_unchanged(thread));
}

// /dev/zero, /dev/full, /dev/random and /dev/urandom: what a short read took from them is no loss.
static bool is_endless_device(int tid, int fd)
{
	struct stat st;
	if (!descriptor_stat(tid, fd, &st) || !S_ISCHR(st.st_mode) || major(st.st_rdev) != 1)
		return false;
	return minor(st.st_rdev) == 5 || (minor(st.st_rdev) >= 7 && minor(st.st_rdev) <= 9);
}

static bool is_socket(int tid, int fd)
{
	struct stat st;
	return descriptor_stat(tid, fd, &st) && S_ISSOCK(st.st_mode);
}

long harm_repair(int tid, const struct stopped_regs *stop)
{
	const struct call *call = &stop->call;
	bool on_any_file = call->number == SYS_read || call->number == SYS_readv ||
			   call->number == SYS_write || call->number == SYS_writev;
	// Unlike a plain restart, this one still gives EINTR if a signal handler runs.
	if (stop->result == -EINTR)
		return call_fails_on_stop(call->number) &&
				       (!on_any_file || is_socket(tid, (int)call->args[0]))
			       ? RESTART_UNLESS_HANDLED
			       : 0;
	// They give up only between blocks of 64 bytes or more. No call moves more than 2 GiB.
	if (stop->result <= 0 || stop->result % 64 || stop->result >= INT_MAX - PAGE_BYTES)
		return 0;
	if (call->number == SYS_getrandom)
		return (uint64_t)stop->result < call->args[1] ? RESTART_ALWAYS : 0;
	bool is_read = call->number == SYS_read || call->number == SYS_pread64;
	return is_read && (uint64_t)stop->result < call->args[2] &&
			       is_endless_device(tid, (int)call->args[0])
		       ? RESTART_ALWAYS
		       : 0;
}

static uint64_t vector_bytes(struct process *process, uint64_t address, uint64_t count)
{
	struct iovec pieces[64];
	uint64_t total = 0;
	size_t got = process_read_some(process, address, pieces,
				       MIN(count, ARRAY_SIZE(pieces)) * sizeof(*pieces));
	for (size_t i = 0; i < got / sizeof(*pieces); i++)
		total += pieces[i].iov_len;
	return count > ARRAY_SIZE(pieces) ? UINT64_MAX : total;
}

static uint64_t amount_asked(struct process *process, const struct call *call)
{
	struct msghdr message;
	switch (call->number) {
	case SYS_writev:
		return vector_bytes(process, call->args[1], call->args[2]);
	case SYS_sendmsg:
	case SYS_recvmsg:
		return process_read(process, call->args[1], &message, sizeof(message))
			       ? vector_bytes(process, (uintptr_t)message.msg_iov,
					      message.msg_iovlen)
			       : 0;
	case SYS_io_getevents:
		return call->args[1];
	case SYS_sendfile:
		return call->args[3];
	case SYS_copy_file_range:
		return call->args[4];
	default:
		return call->args[2];
	}
}

static void forget_usage(struct thread *thread)
{
	thread->risk.user_ns = thread->risk.system_ns = 0;
}

static void check_set_uid(struct thread *thread)
{
	struct stat st;
	struct task_stat stat;
	scoped_text status = { 0 };
	scoped_fd fd = procfs_open(O_PATH, "%d/exe", thread->process->pid);
	if (fstat(fd, &st) < 0 || !(st.st_mode & S_ISUID) ||
	    !procfs_read(&status, "%d/status", thread->process->pid))
		return;
	char *ids = (char *)procfs_field(status.at, "Uid:");
	if (ids && strtoul(ids, &ids, 10) != st.st_uid && strtoul(ids, &ids, 10) != st.st_uid &&
	    process_stat_read(thread->process->pid, &stat))
		notes_add(
			&thread->process->targets->notes, "set-uid-lost",
			"a sample met the start of the set-uid program %s, which then ran without its rights; --no-stop avoids this",
			stat.name);
}

void harm_account(struct thread *thread, const struct stopped_regs *stop, long repair)
{
	struct targets *targets = thread->process->targets;
	struct thread_risk *risk = &thread->risk;
	const struct call *call = &stop->call;
	const char *name = call_name(call->number);
	// A write to a terminal is cut at any size.
	bool cuttable =
		(call_is_cut_by_stop(call) || (call->number == SYS_write && stop->result > 0 &&
					       (uint64_t)stop->result < call->args[2])) &&
		moves_data_in_parts(thread, stop);
	risk->stops++;
	risk->transfers |= cuttable || repair == RESTART_ALWAYS;
	risk->recent_cuts = (uint8_t)(risk->recent_cuts << 1 | cuttable);
	if (repair == RESTART_ALWAYS || __builtin_popcount(risk->recent_cuts & 0xf) >= 3)
		forget_usage(thread);
	if (repair) {
		notes_add(&targets->notes, "call-restarted",
			  "a sample interrupted %s, and psamp made it start again", name);
	} else if (cuttable && stop->result > 0 &&
		   (uint64_t)stop->result < amount_asked(thread->process, call)) {
		notes_add(&targets->notes, "short-transfer",
			  "a sample made %s return a short count in \"%s\"; --no-stop avoids this",
			  name, thread->stat.name);
	} else if (name && stop->result == -EINTR) {
		risk->back_off_ns = MIN(MAX(2 * risk->back_off_ns, SECOND), 3600 * SECOND);
		risk->leave_until_ns = targets->current.ns + risk->back_off_ns;
		notes_add(&targets->notes, "call-interrupted",
			  "a sample made %s fail with EINTR in \"%s\"; --no-stop avoids this", name,
			  thread->stat.name);
	} else if (stop_ends_an_exec(stop)) {
		check_set_uid(thread);
	}
}
