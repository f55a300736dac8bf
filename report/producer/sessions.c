#include "report/producer/sessions.h"

#include "report/formats/perfetto/stream.h"

#define MIN_PATIENCE_NS (50 * MILLISECOND)
// A session that never asks for it starts over after this much, which bounds its names and tracks.
// With thousands of threads it is more, or starting over would be all that it did.
#define START_OVER_BYTES (8 * MIB)

enum {
	MAX_SESSIONS = 32, // Perfetto itself runs at most 15
	MAX_FLUSHES = 64,
	MAX_WRITER = 1023, // for older services
	MAX_COMMITTED_PAGES = 64,
};

struct session {
	uint64_t instance, buffer;
	struct page_writer writer;
	struct stream *stream;
	struct span span; // it ends FOREVER until it is stopped
	int64_t patience_ns;
	size_t bytes;	      // since it last started over
	size_t opening_bytes; // of the first window of those, which has every stack
	bool has_idle;	      // the slices of threads that do not change are open
	bool must_start_over;
	bool is_written; // to its end
};

void sessions_clear(struct sessions *sessions)
{
	vec_each(session, &sessions->list)
		stream_free(session->stream);
	vec_fini(&sessions->list);
	vec_fini(&sessions->flushes);
	pages_unmap(&sessions->pages);
}

static struct session *find(const struct sessions *sessions, uint64_t instance)
{
	vec_each(session, &sessions->list)
		if (session->instance == instance)
			return session;
	return NULL;
}

static uint16_t free_writer(struct sessions *sessions)
{
	for (bool is_taken = true; is_taken;) {
		sessions->last_writer = (uint16_t)(sessions->last_writer % MAX_WRITER + 1);
		is_taken = false;
		vec_each(session, &sessions->list)
			is_taken |= session->writer.id == sessions->last_writer;
	}
	return sessions->last_writer;
}

static bool start(struct sessions *sessions, const struct command *command, int64_t since_ns,
		  struct error *err)
{
	if (!sessions->pages.memory)
		return fail(err, 0, "it started a session before it sent shared memory");
	if (find(sessions, command->id))
		return fail(err, 0, "it started a session twice");
	if (sessions->list.len == MAX_SESSIONS)
		return fail(err, 0, "it started more than %d sessions at once", MAX_SESSIONS);
	int64_t patience_ns =
		(int64_t)command->stop_timeout_ms * MILLISECOND / 2 ?: DEFAULT_PATIENCE_NS;
	vec_push(&sessions->list,
		 { command->id, command->buffer, .writer.id = free_writer(sessions),
		   .stream = stream_new(follower_profile(sessions->follower)),
		   .span = { since_ns, FOREVER },
		   .patience_ns = MIN(MAX(patience_ns, MIN_PATIENCE_NS), MAX_PATIENCE_NS) });
	port_begin_instance(sessions->port, command->id, sessions->last_writer, command->buffer);
	sessions->has_had_any = true;
	return true;
}

static void stop(struct sessions *sessions, uint64_t instance)
{
	struct session *session = find(sessions, instance);
	if (session)
		session->span.end_ns = MIN(session->span.end_ns, now_ns());
	else
		port_end_instance(sessions->port, instance, 0);
}

void sessions_obey(struct sessions *sessions, const struct command *command, int64_t since_ns)
{
	struct port *port = sessions->port;
	switch (command->kind) {
	case COMMAND_MAP:
		if (!pages_map(&sessions->pages, port->memory_fd, command->page_kib, &port->why))
			port->state = PORT_BROKEN;
		fd_drop(&port->memory_fd);
		break;
	case COMMAND_START:
		if (!start(sessions, command, since_ns, &port->why))
			port->state = PORT_BROKEN;
		break;
	case COMMAND_STOP:
		stop(sessions, command->id);
		break;
	case COMMAND_FLUSH:
		sessions->flushes.len = MIN(sessions->flushes.len, (size_t)MAX_FLUSHES - 1);
		vec_push(&sessions->flushes,
			 { command->id, now_ns(), .is_written = sessions->until_ns == FOREVER });
		break;
	case COMMAND_CLEAR:
		vec_each(session, &sessions->list)
			session->must_start_over |= command_names(command, session->instance);
		break;
	}
}

bool sessions_have_unsent(const struct sessions *sessions)
{
	vec_each(session, &sessions->list)
		if (stream_packets(session->stream)->len)
			return true;
	return false;
}

static bool send_packets(struct sessions *sessions, struct session *session)
{
	struct text *packets = stream_packets(session->stream);
	scoped_vec struct ids filled = { 0 };
	for (int page; packets->len && filled.len < MAX_COMMITTED_PAGES &&
		       (page = pages_fill(&sessions->pages, &session->writer, packets)) >= 0;)
		vec_push(&filled, page);
	if (filled.len)
		port_commit(sessions->port, &filled, session->buffer);
	return filled.len;
}

static void answer(struct sessions *sessions)
{
	size_t kept = 0;
	vec_each(flush, &sessions->flushes) {
		if (flush->is_written)
			port_answer_flush(sessions->port, flush->id);
		else
			sessions->flushes.at[kept++] = *flush;
	}
	sessions->flushes.len = kept;
	kept = 0;
	vec_each(session, &sessions->list) {
		if (!session->is_written || session->span.end_ns == FOREVER) {
			sessions->list.at[kept++] = *session;
			continue;
		}
		port_end_instance(sessions->port, session->instance, session->writer.id);
		stream_free(session->stream);
	}
	sessions->list.len = kept;
}

bool sessions_send(struct sessions *sessions)
{
	bool any = false;
	vec_each(session, &sessions->list)
		any |= send_packets(sessions, session);
	if (!sessions_have_unsent(sessions))
		answer(sessions);
	return any;
}

int64_t sessions_patience_ns(const struct sessions *sessions)
{
	int64_t patience_ns = sessions->list.len ? MAX_PATIENCE_NS : DEFAULT_PATIENCE_NS;
	vec_each(session, &sessions->list)
		patience_ns = MIN(patience_ns, session->patience_ns);
	return patience_ns;
}

// The latest time for which a flush or a stop has waited long enough, or 0.
static int64_t overdue_ns(const struct sessions *sessions)
{
	int64_t now = now_ns(), latest_ns = 0;
	vec_each(flush, &sessions->flushes)
		if (now - flush->time_ns > sessions_patience_ns(sessions))
			latest_ns = MAX(latest_ns, flush->time_ns);
	vec_each(session, &sessions->list)
		if (now - session->span.end_ns > session->patience_ns)
			latest_ns = MAX(latest_ns, session->span.end_ns);
	return latest_ns;
}

static void write_window(struct sessions *sessions, struct session *session,
			 struct window_times times, bool ends)
{
	struct span span = { MAX(session->span.start_ns - times.zero_ns, 0),
			     session->span.end_ns - times.zero_ns };
	follower_show(sessions->follower, span, ends);
	stream_add_window(session->stream, times.trace_zero_ns);
	if (!session->has_idle)
		session->opening_bytes = stream_packets(session->stream)->len;
	session->has_idle =
		sessions->until_ns > session->span.start_ns && !session->must_start_over;
	session->bytes += stream_packets(session->stream)->len;
	if (ends || session->must_start_over) {
		stream_start_over(session->stream);
		session->bytes = 0;
	}
	session->must_start_over =
		session->bytes > MAX(START_OVER_BYTES, 8 * session->opening_bytes);
	session->is_written = ends;
	if (ends && sessions->until_ns < session->span.end_ns)
		notes_add(
			sessions->notes, "perfetto-service-cut-short",
			"a Perfetto session stopped while psamp was behind, so its trace lacks the recording from %.1f s on; raise data_source_stop_timeout_ms in its config",
			(double)MAX(sessions->until_ns - times.zero_ns, span.start_ns) / SECOND);
}

void sessions_write(struct sessions *sessions, struct window_times times)
{
	int64_t overdue = overdue_ns(sessions);
	int64_t until_ns = times.is_last ? FOREVER
					 : MAX(MAX(times.settled_ns, MIN(overdue, times.known_ns)),
					       sessions->until_ns);
	int64_t answered_ns = MAX(until_ns, overdue);
	bool with_idle = false, any_ends = false;
	vec_each(session, &sessions->list) {
		any_ends |= !session->is_written && session->span.end_ns <= answered_ns;
		with_idle |= !session->has_idle || session->must_start_over;
	}
	vec_each(flush, &sessions->flushes)
		flush->is_written = flush->time_ns <= answered_ns;
	if (until_ns == sessions->until_ns && !any_ends)
		return;
	sessions->until_ns = until_ns;
	follower_advance(sessions->follower, until_ns - times.zero_ns, with_idle || any_ends);
	vec_each(session, &sessions->list)
		if (!session->is_written)
			write_window(sessions, session, times, session->span.end_ns <= answered_ns);
}
