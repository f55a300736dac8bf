#include "diagnose/progress.h"

#include <errno.h>

#include "core/fd_budget.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/sockets.h"
#include "sampler/collect/spin.h"

#define WINDOW_NS SECOND
#define SUSTAINED_NS (2 * SECOND)
#define TRANSFER_CHECK_NS (400 * MILLISECOND)
// Children's CPU time comes in steps of 10 ms, so the total may fall back by a few of them.
#define MAX_CPU_DEBT_NS (30 * MILLISECOND)

// What counts as progress, per second.
#define CPU_NS_PER_SECOND 1e7
#define FILE_BYTES_PER_SECOND (64.0 * 1024)
#define PACED_BYTES_PER_SECOND 1024.0 // by a thread that waits on a pipe, a socket or in poll
#define TCP_BYTES_PER_SECOND 256.0    // over a connection that lasts
#define WAKE_UPS_PER_SECOND 3.0	      // where there is no count of bytes
#define UNREAD_WAKE_UP_SECONDS 60.0
enum {
	BURST_FACTOR = 10,
	MAX_POLLED = 16,
	MAX_DESCRIPTORS = 4096
};

static double count_tcp(struct process *process, const struct map *totals)
{
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", process->live_tid);
	struct map now = { 0 };
	double bytes = 0;
	for (size_t i = 0; i < MIN(fds.len, MAX_DESCRIPTORS); i++) {
		struct stat st;
		uint64_t total =
			descriptor_stat(process->live_tid, fds.at[i], &st) && S_ISSOCK(st.st_mode)
				? map_get(totals, st.st_ino, 0)
				: 0;
		uint64_t before =
			total ? map_get(&process->progress.socket_bytes, st.st_ino, 0) : 0;
		if (total && !map_get(&now, st.st_ino, 0)) {
			bytes += before && total > before ? (double)(total - before) : 0;
			map_put(&now, st.st_ino, 0, total);
		}
	}
	map_fini(&process->progress.socket_bytes);
	process->progress.socket_bytes = now;
	return bytes / TCP_BYTES_PER_SECOND;
}

// Whether a poll can end only because one of a few sockets without a count of bytes is ready.
static bool polls_uncounted_sockets(struct thread *thread, const struct map *tcp_totals)
{
	scoped_vec struct ids fds = { 0 };
	if (thread->wait.timeout_ns < SECOND || !descriptor_list_polled(thread, &fds) ||
	    fds.len > MAX_POLLED)
		return false;
	struct stat st;
	vec_each(fd, &fds)
		if (!descriptor_stat(thread->tid, *fd, &st) || !S_ISSOCK(st.st_mode) ||
		    map_get(tcp_totals, st.st_ino, 0))
			return false;
	return fds.len > 0;
}

// send() and recv() add to no count of bytes, and a long write adds only when it is through. So in
// these waits each wake-up stands for some data. Returns what tells one such wait from another.
static uint64_t channel_of(struct thread *thread, const struct map *tcp_totals)
{
	const struct wait *wait = &thread->wait;
	if (wait->kind == WAIT_POLL)
		return polls_uncounted_sockets(thread, tcp_totals);
	bool on_socket = wait->kind == WAIT_SOCKET_READ || wait->kind == WAIT_SOCKET_WRITE;
	return wait->kind == WAIT_PIPE_WRITE || (on_socket && !map_get(tcp_totals, wait->inode, 0))
		       ? wait->inode
		       : 0;
}

static double count_thread_transfers(struct thread *thread, const struct map *tcp_totals)
{
	struct thread_progress *progress = &thread->progress;
	const struct wait *wait = &thread->wait;
	scoped_text io = { 0 };
	double seconds = 0;
	uint64_t channel = channel_of(thread, tcp_totals);
	if (channel && channel == progress->channel)
		seconds = (double)(thread->count.runs - progress->runs) / WAKE_UPS_PER_SECOND;
	progress->channel = channel;
	uint64_t wake_ups = thread->count.runs - progress->runs;
	progress->runs = thread->count.runs;
	// What a thread that psamp may not read does when it wakes could be anything.
	if (!procfs_read(&io, "%d/task/%d/io", thread->process->pid, thread->tid))
		return errno == EACCES ? (double)wake_ups * UNREAD_WAKE_UP_SECONDS : seconds;
	int64_t read_bytes = procfs_bytes_read(io.at) + 1,
		written_bytes = procfs_number(io.at, "wchar:", 10) + 1;
	// The other end sets the pace. A log line never waits for room.
	// Of an opaque sleeper, the wait on the pipe may be the one that psamp did not see.
	bool is_paced = wait_class(wait) == CLASS_DATA || sleepers_are_opaque();
	bool waits_to_write = wait->kind == WAIT_PIPE_WRITE || wait->kind == WAIT_SOCKET_WRITE;
	if (progress->read_bytes)
		seconds +=
			(double)(read_bytes - progress->read_bytes) /
				(is_paced || wait->kind == WAIT_POLL ? PACED_BYTES_PER_SECOND
								     : FILE_BYTES_PER_SECOND) +
			(double)(written_bytes - progress->written_bytes) /
				(waits_to_write ? PACED_BYTES_PER_SECOND : FILE_BYTES_PER_SECOND);
	progress->read_bytes = read_bytes;
	progress->written_bytes = written_bytes;
	return seconds;
}

static bool has_sockets(const struct process *process)
{
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", process->live_tid);
	struct stat st;
	vec_each(fd, &fds)
		if (descriptor_stat(process->live_tid, *fd, &st) && S_ISSOCK(st.st_mode))
			return true;
	return false;
}

// In seconds of progress, since it was last called. Only threads that ran can have moved data.
static double count_transfers(struct targets *targets)
{
	scoped(map_fini) struct map tcp_totals = { 0 };
	bool counted = false;
	double seconds = 0;
	vec_each(entry, &targets->processes) {
		struct process *process = *entry;
		bool ran = false;
		vec_each(thread, &process->active)
			ran |= (*thread)->last_ran_ns &&
			       (*thread)->count.runs != (*thread)->progress.runs;
		if (!ran || process->is_bystander)
			continue;
		if (has_sockets(process)) {
			if (!counted)
				socket_count_bytes(&tcp_totals);
			counted = true;
			seconds += count_tcp(process, &tcp_totals);
		}
		vec_each(thread, &process->active)
			if ((*thread)->last_ran_ns &&
			    (*thread)->count.runs != (*thread)->progress.runs)
				seconds += count_thread_transfers(*thread, &tcp_totals);
	}
	return seconds;
}

// Where a thread's wake-ups leave no trace, neither do send() and recv(). If the tree has a socket,
// all traffic of its network namespace is then taken for its own.
static double count_network(struct progress *progress, const struct targets *targets)
{
	int64_t before = progress->network_bytes;
	progress->network_bytes = 0;
	scoped_text devices = { 0 };
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander || !has_sockets(*process) ||
		    !procfs_read(&devices, "%d/net/dev", (*process)->live_tid))
			continue;
		progress->network_bytes = 1;
		// Each device has eight counts of what it received, bytes first, and then of what
		// it sent.
		for (char *cursor = devices.at; (cursor = strchr(cursor, ':'));) {
			cursor++;
			for (int column = 0; column <= 8; column++) {
				int64_t count = strtoll(cursor, &cursor, 10);
				progress->network_bytes += column % 8 ? 0 : count;
			}
		}
		break;
	}
	return before ? (double)MAX(progress->network_bytes - before, 0) / TCP_BYTES_PER_SECOND : 0;
}

static bool has_unix_socket(int tid, const struct ids *fds)
{
	scoped_text table = { 0 };
	if (!fds->len || !procfs_read(&table, "%d/net/unix", tid))
		return false;
	vec_each(fd, fds) {
		struct stat st;
		if (descriptor_stat(tid, *fd, &st) && S_ISSOCK(st.st_mode) &&
		    socket_table_lists_unix(table.at, st.st_ino))
			return true;
	}
	return false;
}

// Nothing at all counts what goes over a unix socket there.
static bool may_wait_on_unix_socket(struct process *process)
{
	scoped_vec struct ids fds = { 0 };
	bool has_unseen = false;
	vec_each(entry, &process->threads) {
		struct thread *thread = *entry;
		enum wait_kind kind = thread->wait.kind;
		has_unseen |= thread->sleeper.is_unseen;
		if (kind == WAIT_SOCKET_READ || kind == WAIT_SOCKET_WRITE)
			vec_push(&fds, thread->wait.fd);
		else if (kind == WAIT_POLL)
			descriptor_list_polled(thread, &fds);
	}
	if (has_unseen)
		procfs_list(&fds, "%d/fd", process->live_tid);
	return has_unix_socket(process->live_tid, &fds);
}

static double count_traceless_transfers(struct progress *progress, struct targets *targets)
{
	if (procfs_shows_wake_ups())
		return 0;
	progress->may_miss_transfers = false;
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander || !may_wait_on_unix_socket(*process))
			continue;
		progress->may_miss_transfers = true;
		if (!(*process)->progress.told_of_unix_socket &&
		    targets->config->stall_ns != FOREVER)
			notes_add(
				&targets->notes, "transfers-unseen",
				"\"%s\" may wait on a unix socket, whose traffic this /proc does not show, so --stall-timeout does not end it meanwhile",
				(*process)->stat.name);
		(*process)->progress.told_of_unix_socket = true;
	}
	return count_network(progress, targets);
}

// What a thread that is still spinning has used since its last sample is waiting too.
static void count_spinning(struct targets *targets)
{
	vec_each(process, &targets->processes) {
		vec_each(entry, &(*process)->active) {
			struct thread *thread = *entry;
			if (thread->progress.spinning && thread_read_count(thread))
				spin_discount(thread, thread->count.cpu_ns);
		}
	}
}

// A thread that could not be sampled for a while was given credit for its CPU time. If it then
// turns out to have been in a wait loop, that is taken back.
static void withdraw_credit(struct progress *progress, int64_t work_cpu_ns, int64_t spin_cpu_ns)
{
	int64_t wrong_ns =
		MIN(progress->work_cpu_ns - work_cpu_ns, spin_cpu_ns - progress->spin_cpu_ns);
	progress->spin_cpu_ns = spin_cpu_ns;
	if (wrong_ns <= 0 || !progress->points.len)
		return;
	double had_ns = vec_last(&progress->points).credit_ns;
	double left_ns = MAX(had_ns - (double)wrong_ns / CPU_NS_PER_SECOND * SECOND,
			     progress->points.at[0].credit_ns);
	vec_each(point, &progress->points)
		point->credit_ns = MIN(point->credit_ns, left_ns);
	progress->last.credit_ns = MIN(progress->last.credit_ns, left_ns);
	progress->work_cpu_ns -= (int64_t)((had_ns - left_ns) * CPU_NS_PER_SECOND / SECOND);
}

static double take_cpu_credit(struct progress *progress, int64_t work_cpu_ns)
{
	int64_t more_ns = work_cpu_ns - progress->work_cpu_ns;
	progress->work_cpu_ns = more_ns > 0
					? work_cpu_ns
					: MIN(progress->work_cpu_ns, work_cpu_ns + MAX_CPU_DEBT_NS);
	return (double)MAX(more_ns, 0) / CPU_NS_PER_SECOND * SECOND;
}

void progress_update(struct progress *progress, struct targets *targets, int64_t cpu_ns)
{
	count_spinning(targets);
	struct progress_point now = { .time_ns = now_ns() };
	withdraw_credit(progress, cpu_ns - targets->spin_cpu_ns, targets->spin_cpu_ns);
	double fresh_ns = take_cpu_credit(progress, cpu_ns - targets->spin_cpu_ns);
	fresh_ns += targets->gpu_steps != progress->gpu_steps ? 2.0 * BURST_FACTOR * WINDOW_NS : 0;
	progress->gpu_steps = targets->gpu_steps;
	if (!progress->points.len) {
		vec_push(&progress->points, now);
		progress->last = now;
		return;
	}
	int64_t interval_ns = now.time_ns - vec_last(&progress->points).time_ns;
	bool is_burst = fresh_ns > (double)BURST_FACTOR * WINDOW_NS;
	// Bytes may make up for all the time since the last progress, and not for any to come.
	if (fresh_ns < (double)interval_ns && now.time_ns >= progress->next_transfer_check_ns) {
		fresh_ns += MIN(
			(count_transfers(targets) + count_traceless_transfers(progress, targets)) *
				SECOND,
			3.0 * TRANSFER_CHECK_NS + (double)(now.time_ns - progress->last.time_ns));
		progress->next_transfer_check_ns =
			now.time_ns +
			MIN(TRANSFER_CHECK_NS, (now.time_ns - progress->points.at[0].time_ns) / 2);
	}
	now.credit_ns = vec_last(&progress->points).credit_ns + fresh_ns;
	while (progress->points.len > 1 &&
	       now.time_ns - progress->points.at[1].time_ns >= WINDOW_NS)
		memmove(progress->points.at, progress->points.at + 1,
			--progress->points.len * sizeof(now));
	vec_push(&progress->points, now);

	const struct progress_point *first = &progress->points.at[0];
	bool moving = now.credit_ns - first->credit_ns > (double)(now.time_ns - first->time_ns);
	if (moving && !progress->moving)
		progress->moving_since_ns = now.time_ns;
	progress->moving = moving;
	// A wake-up now and then can look like work for a moment. It counts only if it is a burst,
	// lasts, or is enough for all the time since the last progress.
	bool enough = now.credit_ns - progress->last.credit_ns >
		      (double)MAX(now.time_ns - progress->last.time_ns, WINDOW_NS);
	bool lasts = moving && fresh_ns > (double)interval_ns &&
		     now.time_ns - progress->moving_since_ns >= SUSTAINED_NS;
	// Anything may have happened in the files that could not be opened.
	progress->ran_short = fd_shortages(FD_FOR_PROC) != progress->shortages;
	progress->shortages = fd_shortages(FD_FOR_PROC);
	if (enough || lasts || is_burst || progress->ran_short)
		progress->last = now;
}

bool progress_has_stalled(const struct progress *progress, int64_t span_ns)
{
	return progress->points.len && !progress->moving && !progress->has_unread &&
	       !progress->ran_short && !progress->may_miss_transfers &&
	       now_ns() >= time_after(progress->last.time_ns, span_ns);
}

// gVisor charges 10 ms to whoever runs at a tick of its clock, and that clock rests while nothing
// runs. A job that works for 3 ms in every 50 is charged nothing, unless psamp keeps it ticking.
bool progress_needs_close_watch(const struct progress *progress)
{
	return !progress->moving && !procfs_shows_wake_ups();
}

void progress_fini(struct progress *progress)
{
	vec_fini(&progress->points);
}
