#include "report/producer/producer.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "core/thread.h"
#include "report/producer/sessions.h"

#define RETRY_NS SECOND
// The clocks are read one after the other, so a smaller difference is no suspend.
#define LEAST_SUSPEND_NS (100 * MILLISECOND)
enum {
	POLL_MS = 100
};

struct producer {
	pthread_t thread;
	bool has_thread;
	int wake_fd;
	atomic_bool finish_wanted;

	// The thread's own.
	char *address;
	struct port port;
	struct follower *follower;
	struct sessions sessions;
	struct notes notes;
	int64_t start_ns, tried_ns; // of connecting
	int64_t progress_ns;	    // when the service last owed nothing, or took something
	int64_t first_suspended_ns, suspended_ns;
	bool is_registered, was_ever_registered, has_said_slow, has_written_all, is_leaving;
};

static double seconds_in(const struct producer *producer, int64_t time_ns)
{
	return (double)MAX(time_ns - producer->start_ns, 0) / SECOND;
}

static bool try_to_connect(struct producer *producer, struct error *err)
{
	producer->tried_ns = producer->progress_ns = now_ns();
	producer->is_registered = false;
	return port_open(&producer->port, producer->address, err);
}

static void disconnect(struct producer *producer)
{
	sessions_clear(&producer->sessions);
	port_close(&producer->port);
}

static void obey(struct producer *producer)
{
	struct port *port = &producer->port;
	for (struct command command; port_next_command(port, &command);) {
		// A session that was running already also gets the time of the handshake.
		bool was_running = !producer->is_registered && port->awaited;
		sessions_obey(&producer->sessions, &command,
			      was_running ? producer->tried_ns : now_ns());
	}
	producer->is_registered |= port->state == PORT_OPEN && !port->awaited;
	producer->was_ever_registered |= producer->is_registered;
}

// Returns whether there is more to read.
static bool write_next(struct producer *producer, bool is_complete)
{
	struct follower_state state = follower_read(producer->follower);
	const struct profile *profile = follower_profile(producer->follower);
	const struct host_row *host =
		profile->tables[TABLE_HOSTS].len ? profile_row(profile, TABLE_HOSTS, 1) : NULL;
	int64_t suspended = boottime_lead_ns(),
		zero_ns = host ? host->boottime_at_zero_ns - producer->first_suspended_ns
			       : producer->start_ns;
	if (suspended - producer->suspended_ns > LEAST_SUSPEND_NS)
		producer->suspended_ns = suspended;
	producer->has_written_all = is_complete && state.is_at_end;
	sessions_write(&producer->sessions,
		       (struct window_times){ zero_ns, zero_ns + producer->suspended_ns,
					      zero_ns + state.known_ns, zero_ns + state.settled_ns,
					      producer->has_written_all });
	return !state.is_at_end;
}

static bool is_waiting(const struct producer *producer)
{
	return producer->port.awaited || sessions_have_unsent(&producer->sessions);
}

// Returns whether there is more to do at once.
static bool serve(struct producer *producer, bool is_complete)
{
	bool was_waiting = is_waiting(producer);
	port_exchange(&producer->port);
	obey(producer);
	if (producer->port.state != PORT_OPEN)
		return false;
	bool has_sent = sessions_send(&producer->sessions);
	if (has_sent || !was_waiting || !is_waiting(producer))
		producer->progress_ns = now_ns();
	if (is_waiting(producer) || producer->is_leaving)
		return has_sent;
	if (producer->has_written_all || (is_complete && !producer->sessions.has_had_any)) {
		// The service drops the pages of a producer that has gone.
		if (producer->sessions.has_had_any)
			port_sync(&producer->port);
		producer->is_leaving = true;
		return true;
	}
	bool has_more = write_next(producer, is_complete) || producer->has_written_all;
	has_more |= sessions_send(&producer->sessions);
	producer->progress_ns = now_ns();
	return has_more;
}

static void note_slowness(struct producer *producer)
{
	if (!producer->has_said_slow)
		notes_add(
			&producer->notes, "perfetto-service-slow",
			"Perfetto's service did not answer for a while, from %.1f s on; the recording went on without waiting",
			seconds_in(producer, producer->progress_ns));
	producer->has_said_slow = true;
}

static void note_abandonment(struct producer *producer)
{
	notes_add(
		&producer->notes, "perfetto-service-cut-short",
		"psamp could not wait any longer for Perfetto's service, so a system trace may lack some or all of the recording; psamp's own output has it");
}

// Returns whether it is worth connecting again.
static bool note_end_of_connection(struct producer *producer)
{
	if (producer->port.state == PORT_LOST)
		notes_add(
			&producer->notes, "perfetto-service-lost",
			"Perfetto's service went away %.1f s into the recording, and its sessions with it; psamp's own output is whole",
			seconds_in(producer, now_ns()));
	else
		notes_add(&producer->notes, "perfetto-service-failed",
			  "psamp left the Perfetto service at %s, since %s", producer->address,
			  producer->port.why.text);
	return producer->port.state == PORT_LOST;
}

static void sleep_a_little(struct producer *producer)
{
	const struct port *port = &producer->port;
	bool is_open = port->state == PORT_OPEN;
	struct pollfd fds[] = {
		{ producer->wake_fd, POLLIN, 0 },
		{ is_open ? port->fd : -1, port->out.len ? POLLIN | POLLOUT : POLLIN, 0 },
	};
	poll(fds, ARRAY_SIZE(fds), is_open ? POLL_MS : (int)(RETRY_NS / MILLISECOND));
	eventfd_t count;
	if (fds[0].revents)
		eventfd_read(producer->wake_fd, &count);
}

static void produce(struct producer *producer)
{
	struct port *port = &producer->port;
	int64_t complete_ns = FOREVER;
	for (struct error ignored;;) {
		bool is_complete = producer->finish_wanted;
		complete_ns = is_complete ? MIN(complete_ns, now_ns()) : FOREVER;
		if (port->state == PORT_CLOSED && is_complete)
			return;
		if (port->state == PORT_CLOSED && now_ns() - producer->tried_ns >= RETRY_NS)
			try_to_connect(producer, &ignored);
		bool has_more = port->state == PORT_OPEN && serve(producer, is_complete);
		if (producer->is_leaving && !port->awaited)
			return;
		if (port->state == PORT_LOST || port->state == PORT_BROKEN) {
			if (!note_end_of_connection(producer))
				return;
			disconnect(producer);
			continue;
		}
		int64_t patience_ns = sessions_patience_ns(&producer->sessions);
		bool is_slow =
			is_waiting(producer) && now_ns() - producer->progress_ns > patience_ns;
		if (is_slow)
			note_slowness(producer);
		if (is_complete && (is_slow || now_ns() - complete_ns > 2 * patience_ns)) {
			note_abandonment(producer);
			return;
		}
		if (!has_more)
			sleep_a_little(producer);
	}
}

static void *run(void *argument)
{
	struct producer *producer = argument;
	prctl(PR_SET_NAME, "psamp-producer");
	produce(producer);
	if (producer->was_ever_registered && !producer->sessions.has_had_any)
		notes_add(
			&producer->notes, "perfetto-service-idle",
			"no Perfetto session asked for psamp's data; its config needs data_sources { config { name: \"" DATA_SOURCE_NAME
			"\" } }");
	disconnect(producer);
	return NULL;
}

bool producer_start(int journal_fd, struct producer **out, struct error *err)
{
	struct producer *producer = *out = must_calloc(1, sizeof(*producer));
	producer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	producer->address = must_strdup(port_address());
	producer->follower = follower_new(journal_fd);
	producer->sessions =
		(struct sessions){ &producer->port, producer->follower, .notes = &producer->notes };
	producer->start_ns = now_ns();
	producer->first_suspended_ns = producer->suspended_ns = boottime_lead_ns();
	struct error why;
	bool is_connected = try_to_connect(producer, &why);
	if (!is_connected) {
		error_set(
			err, 0,
			"no Perfetto service answered at the start (%s), so nothing is streamed until one does; start traced, or set PERFETTO_PRODUCER_SOCK_NAME",
			why.text);
		notes_add(&producer->notes, "perfetto-no-service", "%s", err->text);
	}
	int errnum = thread_create(&producer->thread, NULL, run, producer);
	producer->has_thread = !errnum;
	if (!errnum)
		return is_connected;
	disconnect(producer);
	error_set(err, errnum, "cannot start the thread that streams to Perfetto's service");
	notes_add(&producer->notes, "perfetto-no-service", "%s", err->text);
	return false;
}

void producer_request_finish(struct producer *producer)
{
	if (!producer)
		return;
	producer->finish_wanted = true;
	eventfd_write(producer->wake_fd, 1);
}

void producer_finish(struct producer **owner, struct profile *profile)
{
	struct producer *producer = *owner;
	if (!producer)
		return;
	*owner = NULL;
	producer_request_finish(producer);
	// The thread keeps to its own limits, unless the journal's file system hangs.
	struct timespec limit = timespec_of(clock_ns(CLOCK_REALTIME) + 3 * MAX_PATIENCE_NS);
	if (producer->has_thread && pthread_timedjoin_np(producer->thread, NULL, &limit) != 0)
		return;
	vec_each(note, &producer->notes.list)
		if (profile)
			profile_diagnose(profile, note->row.code, note->row.count,
					 note->row.message);
	notes_fini(&producer->notes);
	follower_free(producer->follower);
	fd_drop(&producer->wake_fd);
	free(producer->address);
	free(producer);
}
