#include "sampler/proc/traffic.h"

#include <errno.h>
#include <sys/resource.h>

#include "diagnose/thresholds.h"
#include "sampler/collect/places.h"
#include "sampler/collect/ranks.h"
#include "sampler/collect/waits.h"
#include "sampler/proc/channels.h"
#include "sampler/proc/connections.h"
#include "sampler/proc/descriptor.h"
#include "sampler/proc/messages.h"
#include "sampler/proc/network.h"
#include "sampler/proc/printing.h"
#include "sampler/proc/sleeper.h"
#include "sampler/proc/sockets.h"
#include "sampler/proc/threads.h"
#include "sampler/proc/wake_ups.h"

// From an `io` file. A process's counts take in its threads and the children that it has reaped.
struct io {
	bool is_known;
	int64_t read_bytes, written_bytes, writes;
	int64_t dirtied_bytes; // of the page cache
};

// As last counted.
struct thread_counts {
	struct io io;
	uint64_t channel; // what it waited on, if its wake-ups stand for data
	int64_t woke_early_ns;
};

struct process_counts {
	struct io io;
	int64_t unpaged_bytes; // written, and perhaps into a page that was dirty already
	int64_t most_resident_pages;
	struct map socket_bytes;
	bool told_of_unix_socket;
};

// One pass over the tree.
struct count {
	struct tally *tally;
	struct map tcp_totals;
	bool has_tcp_totals, has_written;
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

// Returns what has been added, which the first time is all of it, and is not `is_known`.
static struct io update_io(struct io *before, const char *text)
{
	struct io now = { true, procfs_bytes_read(text), procfs_number(text, "wchar:", 10),
			  procfs_number(text, "syscw:", 10),
			  procfs_number(text, "write_bytes:", 10) };
	struct io more = { before->is_known, now.read_bytes - before->read_bytes,
			   now.written_bytes - before->written_bytes, now.writes - before->writes,
			   now.dirtied_bytes - before->dirtied_bytes };
	*before = now;
	return more;
}

static int64_t count_tcp(struct process *process, const struct channels *channels)
{
	struct process_counts *counts = process_counts_of(process);
	struct map now = { 0 };
	int64_t bytes = 0;
	vec_each(inode, &channels->sockets) {
		uint64_t total = map_get(channels->tcp_totals, *inode, 0);
		uint64_t before = map_get(&counts->socket_bytes, *inode, 0);
		// A connection that a new process has inherited may be old.
		if (total > before && (before || counts->io.is_known))
			bytes += (int64_t)(total - before);
		if (total)
			map_put(&now, *inode, 0, total);
	}
	map_fini(&counts->socket_bytes);
	counts->socket_bytes = now;
	return bytes;
}

static struct traffic count_thread(struct thread *thread, const struct channels *channels)
{
	struct thread_counts *counts = counts_of(thread);
	int64_t now = thread->process->targets->current.ns;
	uint64_t channel = channels_uncounted(channels, thread);
	struct traffic traffic = {
		.waits_on = thread->seen.wait.kind,
		// Of an opaque sleeper, the wait on the pipe may be the one that psamp did not see.
		.wait_is_unknown = sleepers_are_opaque(),
		.stays_on_uncounted_channel = channel && channel == counts->channel,
	};
	counts->channel = channel;
	if (wake_ups_count(thread, &traffic))
		counts->woke_early_ns = now;
	scoped_text text = { 0 };
	if (!procfs_read(&text, "%d/task/%d/io", thread->process->pid, thread->tid)) {
		traffic.is_unreadable = errno == EACCES;
		return traffic;
	}
	struct io more = update_io(&counts->io, text.at);
	if (!more.is_known)
		return traffic;
	traffic.read_bytes = more.read_bytes;
	traffic.written_bytes = more.written_bytes;
	traffic.is_fed_from_outside =
		traffic.waits_on == &wait_poll && more.read_bytes && counts->woke_early_ns &&
		now - counts->woke_early_ns < LATELY_NS && channels_can_feed(channels, thread);
	return traffic;
}

// A namespace that psamp is not in is taken for the tree's own. There this also stands for the
// connections that last.
static bool makes_connections(const struct thread *thread, const struct traffic *traffic,
			      struct network_traffic network)
{
	return traffic->early_wake_ups && network.payload_bytes &&
	       (network.is_foreign || (network.connections && connections_may_be_of(thread)));
}

// What only the counts of the whole process show. `by_threads` is accounted for.
static void count_process_io(struct count *count, struct process *process, int64_t by_threads)
{
	struct process_counts *counts = process_counts_of(process);
	scoped_text text = { 0 };
	if (!procfs_read(&text, "%d/io", process->live_tid))
		return;
	struct io more = update_io(&counts->io, text.at);
	// An event loop is woken through an eventfd, with 8 bytes each time.
	count->has_written |= process->targets->config->stall_ns != FOREVER &&
			      more.written_bytes > 0 && more.written_bytes != 8 * more.writes &&
			      printing_may_be_by(process, counts->io.written_bytes);
	if (!more.is_known)
		return;
	count->tally->departed_bytes += MAX(more.read_bytes + more.written_bytes - by_threads, 0);
	// A log dirties a page when it has filled one. A commit dirties one each time.
	int64_t explained = counts->unpaged_bytes + more.written_bytes;
	// So does a heartbeat that rewrites its file, and a dump is too short to weigh one page.
	if (!process->targets->config->one_look)
		count->tally->flushed_bytes += MAX(more.dirtied_bytes - explained, 0);
	counts->unpaged_bytes =
		MIN(MAX(explained - more.dirtied_bytes, 0), more.written_bytes + PAGE_BYTES);
}

static int64_t count_touched(struct process *process, const struct task_stat *stat)
{
	int64_t *most = &process_counts_of(process)->most_resident_pages, before = *most;
	*most = MAX(*most, stat->resident_pages);
	// Every program touches a megabyte as it starts.
	bool has_started = process->targets->current.ns - process->start.ns > PROGRESS_SUSTAINED_NS;
	return before && has_started ? (*most - before) * PAGE_BYTES : 0;
}

static void count_process(struct count *count, struct process *process,
			  const struct thread_list *ran, struct network_traffic network)
{
	struct tally *tally = count->tally;
	scoped(channels_fini) struct channels channels = { .tcp_totals = &count->tcp_totals };
	channels_list(&channels, process);
	if (channels.sockets.len && !count->has_tcp_totals)
		socket_count_bytes(&count->tcp_totals);
	count->has_tcp_totals |= channels.sockets.len > 0;
	int64_t tcp_bytes = count_tcp(process, &channels), by_threads = 0, requests = 0;
	vec_each(thread, ran) {
		struct traffic traffic = count_thread(*thread, &channels);
		by_threads += traffic.read_bytes + traffic.written_bytes;
		if (traffic.waits_on == &wait_child)
			by_threads += (int64_t)traffic.wake_ups * PROGRAM_START_BYTES;
		if (makes_connections(*thread, &traffic, network))
			requests += (int64_t)traffic.early_wake_ups;
		tally->touched_bytes += count_touched(process, &(*thread)->stat);
		vec_push(&tally->threads, traffic);
	}
	int64_t connections = MAX(network.connections, 1);
	tally->tcp_bytes +=
		MAX(tcp_bytes, network.payload_bytes / connections * MIN(requests, connections));
	count_process_io(count, process, by_threads);
}

// Returns those that have run. One that has not may be waiting for a CPU.
static struct thread_list visit_threads(struct process *process, struct tally *tally)
{
	struct thread_list ran = { 0 };
	vec_each(thread, &live_process(process)->active) {
		if (process->targets->config->stall_ns != FOREVER)
			tally->has_new_place |= places_add(*thread);
		if (wake_ups_are_new(*thread)) {
			vec_push(&ran, *thread);
		} else if ((*thread)->stat.state == 'R') {
			vec_push(&tally->threads, { 0 });
			wake_ups_count(*thread, &vec_last(&tally->threads));
		}
	}
	return ran;
}

// Orphans become psamp's own children. Of those it knows only what reached a disk.
static int64_t count_orphans(const struct targets *targets)
{
	static const struct part part = { .size = sizeof(int64_t) };
	int64_t *blocks = targets_part(targets, &part), before = *blocks;
	struct rusage reaped;
	if (targets->config->adopter_pid == getpid() && getrusage(RUSAGE_CHILDREN, &reaped) == 0)
		*blocks = reaped.ru_inblock + reaped.ru_oublock;
	return (*blocks - before) * 512;
}

static bool has_sockets(const struct process *process)
{
	scoped(channels_fini) struct channels channels = { 0 };
	channels_list(&channels, process);
	return channels.sockets.len;
}

static bool has_unix_socket(int tid, const struct ids *fds)
{
	scoped_text table = { 0 };
	if (!fds->len || !socket_table_read(&table, tid, "unix"))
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

// Where a thread's wake-ups leave no trace, neither do send() and recv(). If the tree has a socket,
// all traffic of its network namespace is then taken for its own.
static void count_without_wake_ups(struct targets *targets, struct tally *tally)
{
	int64_t bytes = 0;
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander)
			continue;
		if (!bytes && has_sockets(*process))
			bytes = network_count(*process, false).bytes;
		if (!may_wait_on_unix_socket(*process))
			continue;
		tally->has_hidden_traffic = true;
		if (!process_counts_of(*process)->told_of_unix_socket &&
		    targets->config->stall_ns != FOREVER)
			notes_add(
				&targets->notes, "transfers-unseen",
				"\"%s\" may wait on a unix socket, whose traffic this /proc does not show, so --stall-timeout does not end it meanwhile",
				(*process)->stat.name);
		process_counts_of(*process)->told_of_unix_socket = true;
	}
	tally->tcp_bytes += bytes;
}

void traffic_count(struct targets *targets, struct tally *tally)
{
	struct count count = { .tally = tally };
	tally->has_traffic = true;
	network_begin(targets);
	vec_each(process, &targets->processes) {
		if ((*process)->is_bystander)
			continue;
		scoped_vec struct thread_list ran = visit_threads(*process, tally);
		struct network_traffic network = network_count(*process, ran.len);
		// Its counts are read all the same, so that they do not pile up.
		struct tally *own = count.tally, unheard = { 0 };
		count.tally = ranks_explain_traffic(*process, &ran) ? &unheard : own;
		if (ran.len)
			count_process(&count, *process, &ran, network);
		count.tally = own;
		vec_fini(&unheard.threads);
	}
	map_fini(&count.tcp_totals);
	messages_count(targets, tally);
	tally->departed_bytes += count_orphans(targets);
	tally->has_output = printing_is_possible(targets) && count.has_written;
	tally->output_is_progress = targets->config->output_is_progress;
	if (!procfs_shows_wake_ups())
		count_without_wake_ups(targets, tally);
}
