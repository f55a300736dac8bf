#include "sampler/proc/connections.h"

#include "diagnose/thresholds.h"
#include "sampler/proc/channels.h"
#include "sampler/proc/network.h"
#include "sampler/proc/threads.h"

enum {
	BURSTS = 16,
	LONG_BURST_TICKS = 25
};

// A burst is the ticks in a row at which a thread had run, and the one after them.
struct bursts {
	uint64_t runs;
	int ticks; // of the one that is under way
	bool has_connection, is_blurred;
	uint16_t hits; // a bit for each of the latest: a connection came with it
	int count;
};

struct suspect {
	int64_t until_ns; // for which it is watched
	int64_t last_tick;
	uint64_t sockets; // a hash, as of its latest run
	int64_t new_socket_ns;
};

static struct bursts *bursts_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct bursts) };
	return thread_part(thread, &part);
}

static struct suspect *suspect_of(const struct process *process)
{
	static const struct part part = { .size = sizeof(struct suspect) };
	return process_part(process, &part);
}

static int64_t *doubt_until_ns(const struct targets *targets)
{
	static const struct part part = { .size = sizeof(int64_t) };
	return targets_part(targets, &part);
}

bool connections_may_be_of(const struct thread *thread)
{
	const struct targets *targets = thread->process->targets;
	struct suspect *suspect = suspect_of(thread->process);
	const struct bursts *bursts = bursts_of(thread);
	bool has_new_socket = suspect->new_socket_ns &&
			      targets->current.ns - suspect->new_socket_ns < CLIENT_WATCH_NS;
	// Only a job that may be ended is worth the ticks.
	if (targets->config->stall_ns == FOREVER)
		return false;
	*doubt_until_ns(targets) = suspect->until_ns = targets->current.ns + CLIENT_WATCH_NS;
	return has_new_socket || bursts->count < CLIENT_FIRST_BURSTS ||
	       __builtin_popcount(bursts->hits) >= CLIENT_SHARE * bursts->count;
}

bool connections_are_in_doubt(const struct targets *targets)
{
	return targets->current.ns < *doubt_until_ns(targets);
}

// A shell's requests are made by its children, which are gone before they have a record.
static bool has_busy_child(const struct process *parent)
{
	const struct targets *targets = parent->targets;
	vec_each(process, &targets->processes) {
		if ((*process)->parent_id != parent->id)
			continue;
		vec_each(thread, &live_process(*process)->active)
			if ((*thread)->stat.state == 'R' ||
			    live_thread(*thread)->last_ran_ns == targets->current.ns)
				return true;
	}
	return false;
}

// Returns whether the thread is in a burst.
static bool follow(const struct thread *thread, bool has_connection, bool is_blurred)
{
	struct bursts *bursts = bursts_of(thread);
	bool has_run = thread->count.runs != bursts->runs ||
		       (thread->seen.wait.kind == &wait_child && has_busy_child(thread->process));
	bool was_under_way = bursts->ticks;
	bursts->runs = thread->count.runs;
	bursts->has_connection = has_connection || (was_under_way && bursts->has_connection);
	bursts->is_blurred = is_blurred || (was_under_way && bursts->is_blurred);
	// A thread that runs all the time is there for every connection, which shows nothing.
	bool is_long = bursts->ticks == LONG_BURST_TICKS;
	if (is_long || (was_under_way && !has_run && !bursts->is_blurred)) {
		bursts->hits = (uint16_t)(bursts->hits << 1 | (bursts->has_connection && !is_long));
		bursts->count = MIN(bursts->count + 1, BURSTS);
	}
	bursts->ticks = has_run && !is_long ? bursts->ticks + 1 : 0;
	return has_run || was_under_way;
}

// A connection to another host, or to a busy server, lasts long enough to be seen now.
static void look_for_new_socket(const struct process *process)
{
	struct suspect *suspect = suspect_of(process);
	scoped(channels_fini) struct channels channels = { 0 };
	channels_list(&channels, process);
	vec_each(child, &process->targets->processes)
		if ((*child)->parent_id == process->id &&
		    process->targets->current.ns - (*child)->start.ns < LATELY_NS)
			channels_list(&channels, *child);
	uint64_t sockets = 1;
	vec_each(inode, &channels.sockets)
		sockets = sockets * 31 + *inode;
	if (suspect->sockets && sockets != suspect->sockets)
		suspect->new_socket_ns = process->targets->current.ns;
	suspect->sockets = sockets;
}

void connections_note_tick(struct targets *targets)
{
	if (!connections_are_in_doubt(targets))
		return;
	bool is_new = network_has_new_connection(targets);
	vec_each(process, &targets->processes) {
		struct suspect *suspect = suspect_of(*process);
		if (targets->current.ns >= suspect->until_ns)
			continue;
		bool is_blurred = targets->current.ns - targets->previous.ns > CLIENT_TICK_NS ||
				  suspect->last_tick != targets->previous.tick;
		suspect->last_tick = targets->current.tick;
		bool runs = false;
		vec_each(thread, &live_process(*process)->active)
			runs |= follow(*thread, is_new, is_blurred);
		if (runs || !suspect->sockets)
			look_for_new_socket(*process);
	}
}
