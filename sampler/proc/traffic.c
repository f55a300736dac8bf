#include "sampler/proc/traffic.h"

#include <errno.h>

#include "sampler/collect/waits.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/sleeper.h"
#include "sampler/proc/sockets.h"
#include "sampler/proc/threads.h"

enum {
	MAX_POLLED = 16,
	MAX_DESCRIPTORS = 4096
};

// As last counted.
struct thread_counts {
	int64_t read_bytes, written_bytes; // 0 until first read
	uint64_t runs;
	uint64_t channel; // what it waited on, if its wake-ups stand for data
};

struct process_counts {
	struct map socket_bytes;
	bool told_of_unix_socket;
};

static struct thread_counts *counts_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct thread_counts) };
	return thread_part(thread, &part);
}

static void process_counts_fini(void *counts)
{
	map_fini(&((struct process_counts *)counts)->socket_bytes);
}

static struct process_counts *process_counts_of(const struct process *process)
{
	static const struct part part = { sizeof(struct process_counts), process_counts_fini };
	return process_part(process, &part);
}

static int64_t count_tcp(struct process *process, const struct map *totals)
{
	scoped_vec struct ids fds = { 0 };
	procfs_list(&fds, "%d/fd", process->live_tid);
	struct map now = { 0 };
	int64_t bytes = 0;
	for (size_t i = 0; i < MIN(fds.len, MAX_DESCRIPTORS); i++) {
		struct stat st;
		uint64_t total =
			descriptor_stat(process->live_tid, fds.at[i], &st) && S_ISSOCK(st.st_mode)
				? map_get(totals, st.st_ino, 0)
				: 0;
		uint64_t before =
			total ? map_get(&process_counts_of(process)->socket_bytes, st.st_ino, 0)
			      : 0;
		if (total && !map_get(&now, st.st_ino, 0)) {
			bytes += before && total > before ? (int64_t)(total - before) : 0;
			map_put(&now, st.st_ino, 0, total);
		}
	}
	map_fini(&process_counts_of(process)->socket_bytes);
	process_counts_of(process)->socket_bytes = now;
	return bytes;
}

// Whether a poll can end only because one of a few sockets without a count of bytes is ready.
static bool polls_uncounted_sockets(struct thread *thread, const struct map *tcp_totals)
{
	scoped_vec struct ids fds = { 0 };
	if (thread->seen.wait.timeout_ns < SECOND || !thread_list_polled(thread, &fds) ||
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
	const struct wait *wait = &thread->seen.wait;
	if (wait->kind == &wait_poll)
		return polls_uncounted_sockets(thread, tcp_totals);
	bool on_socket = wait->kind == &wait_socket_read || wait->kind == &wait_socket_write;
	return wait->kind == &wait_pipe_write || (on_socket && !map_get(tcp_totals, wait->inode, 0))
		       ? wait->inode
		       : 0;
}

static struct traffic count_thread(struct thread *thread, const struct map *tcp_totals)
{
	struct thread_counts *before = counts_of(thread), now = *before;
	now.runs = thread->count.runs;
	now.channel = channel_of(thread, tcp_totals);
	struct traffic traffic = {
		.waits_on = thread->seen.wait.kind,
		// Of an opaque sleeper, the wait on the pipe may be the one that psamp did not see.
		.wait_is_unknown = sleepers_are_opaque(),
		.wake_ups = now.runs - before->runs,
		.stays_on_uncounted_channel = now.channel && now.channel == before->channel,
	};
	scoped_text io = { 0 };
	if (procfs_read(&io, "%d/task/%d/io", thread->process->pid, thread->tid)) {
		now.read_bytes = procfs_bytes_read(io.at) + 1;
		now.written_bytes = procfs_number(io.at, "wchar:", 10) + 1;
	} else {
		traffic.is_unreadable = errno == EACCES;
	}
	if (before->read_bytes) {
		traffic.read_bytes = now.read_bytes - before->read_bytes;
		traffic.written_bytes = now.written_bytes - before->written_bytes;
	}
	*before = now;
	return traffic;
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

static void count_transfers(struct targets *targets, struct tally *tally)
{
	scoped(map_fini) struct map tcp_totals = { 0 };
	bool counted = false;
	vec_each(entry, &targets->processes) {
		struct process *process = *entry;
		scoped_vec struct thread_list ran = { 0 };
		vec_each(thread, &live_process(process)->active)
			if (live_thread(*thread)->last_ran_ns &&
			    (*thread)->count.runs != counts_of(*thread)->runs)
				vec_push(&ran, *thread);
		if (!ran.len || process->is_bystander)
			continue;
		if (has_sockets(process)) {
			if (!counted)
				socket_count_bytes(&tcp_totals);
			counted = true;
			tally->tcp_bytes += count_tcp(process, &tcp_totals);
		}
		vec_each(thread, &ran)
			vec_push(&tally->threads, count_thread(*thread, &tcp_totals));
	}
}

// Where a thread's wake-ups leave no trace, neither do send() and recv(). If the tree has a socket,
// all traffic of its network namespace is then taken for its own.
static int64_t count_network(const struct targets *targets)
{
	static const struct part part = { .size = sizeof(int64_t) };
	int64_t *total = targets_part(targets, &part), before = *total; // 0 until first read
	*total = 0;
	scoped_text devices = { 0 };
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander || !has_sockets(*process) ||
		    !procfs_read(&devices, "%d/net/dev", (*process)->live_tid))
			continue;
		*total = 1;
		// Each device has eight counts of what it received, bytes first, and then of what
		// it sent.
		for (char *cursor = devices.at; (cursor = strchr(cursor, ':'));) {
			cursor++;
			for (int column = 0; column <= 8; column++) {
				int64_t count = strtoll(cursor, &cursor, 10);
				*total += column % 8 ? 0 : count;
			}
		}
		break;
	}
	return before ? MAX(*total - before, 0) : 0;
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
		const struct wait_kind *kind = thread->seen.wait.kind;
		has_unseen |= sleeper_of(thread)->is_unseen;
		if (kind == &wait_socket_read || kind == &wait_socket_write)
			vec_push(&fds, thread->seen.wait.fd);
		else if (kind == &wait_poll)
			thread_list_polled(thread, &fds);
	}
	if (has_unseen)
		procfs_list(&fds, "%d/fd", process->live_tid);
	return has_unix_socket(process->live_tid, &fds);
}

void traffic_count(struct targets *targets, struct tally *tally)
{
	tally->has_traffic = true;
	count_transfers(targets, tally);
	if (procfs_shows_wake_ups())
		return;
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander || !may_wait_on_unix_socket(*process))
			continue;
		tally->may_miss_traffic = true;
		if (!process_counts_of(*process)->told_of_unix_socket &&
		    targets->config->stall_ns != FOREVER)
			notes_add(
				&targets->notes, "transfers-unseen",
				"\"%s\" may wait on a unix socket, whose traffic this /proc does not show, so --stall-timeout does not end it meanwhile",
				(*process)->stat.name);
		process_counts_of(*process)->told_of_unix_socket = true;
	}
	tally->tcp_bytes += count_network(targets);
}
