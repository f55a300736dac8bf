#include "diagnose/progress.h"

#include "diagnose/thresholds.h"

// The bytes whose pace the other end has set. What a thread reads when its poll times out is /proc,
// or a file, unless someone has written as much.
static int64_t paced_bytes_read(const struct traffic *traffic, int64_t written_by_others)
{
	const struct wait_kind *kind = traffic->waits_on;
	if (traffic->wait_is_unknown || traffic->is_fed_from_outside ||
	    (kind && kind->class == CLASS_DATA))
		return traffic->read_bytes;
	return kind == &wait_poll ? MIN(traffic->read_bytes, written_by_others) : 0;
}

static double seconds_of(const struct traffic *traffic, int64_t written_by_others)
{
	// A log line never waits for room.
	bool write_is_paced =
		traffic->waits_on == &wait_pipe_write || traffic->waits_on == &wait_socket_write;
	int64_t paced = paced_bytes_read(traffic, written_by_others) +
			(write_is_paced ? traffic->written_bytes : 0);
	uint64_t messages = traffic->stays_on_uncounted_channel ? traffic->early_wake_ups : 0;
	return (double)messages / PROGRESS_WAKE_UPS + (double)paced / PROGRESS_PACED_BYTES +
	       (double)(traffic->read_bytes + traffic->written_bytes - paced) /
		       PROGRESS_FILE_BYTES +
	       (double)traffic->disk_ns / PROGRESS_CPU_NS + 2 * (double)traffic->denied_ns / SECOND;
}

// Bytes may make up for all the time since the last progress, and not for any to come.
static double traffic_credit_ns(const struct progress *progress, const struct tally *tally)
{
	double most_ns =
		3.0 * TRAFFIC_PERIOD_NS + (double)(tally->time_ns - progress->last.time_ns);
	if (tally->has_messages)
		return most_ns;
	double seconds =
		(double)tally->tcp_bytes / PROGRESS_TCP_BYTES +
		(double)tally->flushed_bytes / PROGRESS_FLUSHED_BYTES +
		(double)(tally->departed_bytes + tally->touched_bytes) / PROGRESS_FILE_BYTES;
	int64_t written = tally->departed_bytes;
	vec_each(traffic, &tally->threads)
		written += traffic->written_bytes;
	vec_each(traffic, &tally->threads) {
		// What a thread that psamp may not read does when it wakes could be anything.
		if (traffic->is_unreadable && traffic->wake_ups)
			return most_ns;
		seconds += seconds_of(traffic, written - traffic->written_bytes);
	}
	return MIN(seconds * SECOND, most_ns);
}

static double work_credit_ns(const struct progress *progress, const struct tally *tally)
{
	int64_t more_ns = tally->cpu_ns - tally->spin_cpu_ns - progress->work_cpu_ns;
	return (double)MAX(more_ns, 0) / PROGRESS_CPU_NS * SECOND +
	       (tally->steps != progress->steps ? 2 * PROGRESS_BURST_NS : 0);
}

// A thread that could not be sampled for a while was given credit for its CPU time. If it then
// turns out to have been in a wait loop, that is taken back.
static void withdraw_credit(struct progress *progress, int64_t work_cpu_ns, int64_t spin_cpu_ns)
{
	int64_t wrong_ns =
		MIN(progress->work_cpu_ns - work_cpu_ns, spin_cpu_ns - progress->spin_cpu_ns);
	if (wrong_ns <= 0 || !progress->points.len)
		return;
	double had_ns = vec_last(&progress->points).credit_ns;
	double left_ns = MAX(had_ns - (double)wrong_ns / PROGRESS_CPU_NS * SECOND,
			     progress->points.at[0].credit_ns);
	vec_each(point, &progress->points)
		point->credit_ns = MIN(point->credit_ns, left_ns);
	progress->last.credit_ns = MIN(progress->last.credit_ns, left_ns);
	progress->work_cpu_ns -= (int64_t)((had_ns - left_ns) * PROGRESS_CPU_NS / SECOND);
}

// Returns the credit for what has been added to the totals.
static double take_totals(struct progress *progress, const struct tally *tally)
{
	int64_t work_cpu_ns = tally->cpu_ns - tally->spin_cpu_ns;
	withdraw_credit(progress, work_cpu_ns, tally->spin_cpu_ns);
	double credit_ns = work_credit_ns(progress, tally);
	progress->work_cpu_ns =
		MIN(MAX(progress->work_cpu_ns, work_cpu_ns), work_cpu_ns + MAX_CPU_DEBT_NS);
	progress->spin_cpu_ns = tally->spin_cpu_ns;
	progress->steps = tally->steps;
	return credit_ns;
}

bool progress_wants_traffic(const struct progress *progress, const struct tally *tally)
{
	return progress->points.len && tally->time_ns >= progress->next_traffic_ns &&
	       work_credit_ns(progress, tally) <
		       (double)(tally->time_ns - vec_last(&progress->points).time_ns);
}

static void add_point(struct progress *progress, struct progress_point now)
{
	while (progress->points.len > 1 &&
	       now.time_ns - progress->points.at[1].time_ns >= PROGRESS_WINDOW_NS)
		memmove(progress->points.at, progress->points.at + 1,
			--progress->points.len * sizeof(now));
	vec_push(&progress->points, now);
	const struct progress_point *first = &progress->points.at[0];
	bool moving = now.credit_ns - first->credit_ns > (double)(now.time_ns - first->time_ns);
	if (moving && !progress->moving)
		progress->moving_since_ns = now.time_ns;
	progress->moving = moving;
}

// A look that comes late, and not for psamp's own work, was kept from running: psamp was suspended
// or starved, and the job may have been with it.
static void count_watched_time(struct progress *progress, const struct tally *tally)
{
	int64_t span_ns = tally->time_ns - vec_last(&progress->points).time_ns;
	int64_t watched_ns = MIN(span_ns, LATE_LOOK_NS + tally->own_cpu_ns - progress->own_cpu_ns);
	progress->idle_ns += watched_ns;
	progress->in_view_ns = progress->has_hidden_traffic ? 0 : progress->in_view_ns + watched_ns;
	progress->deadlocked_ns = tally->is_deadlocked ? progress->deadlocked_ns + watched_ns : 0;
	progress->own_cpu_ns = tally->own_cpu_ns;
}

void progress_add(struct progress *progress, const struct tally *tally)
{
	struct progress_point now = { .time_ns = tally->time_ns };
	double fresh_ns = take_totals(progress, tally);
	progress->is_blind = tally->has_unread_process || tally->has_gaps;
	if (!progress->points.len) {
		add_point(progress, progress->last = now);
		progress->own_cpu_ns = tally->own_cpu_ns;
		return;
	}
	count_watched_time(progress, tally);
	if (tally->has_output)
		progress->output_ns = now.time_ns;
	struct progress_point before = vec_last(&progress->points);
	bool is_burst = fresh_ns > PROGRESS_BURST_NS;
	if (tally->has_traffic) {
		fresh_ns += traffic_credit_ns(progress, tally);
		progress->may_miss_traffic = tally->may_miss_traffic;
		progress->has_hidden_traffic = tally->has_hidden_traffic;
		progress->next_traffic_ns =
			now.time_ns +
			MIN(TRAFFIC_PERIOD_NS, (now.time_ns - progress->points.at[0].time_ns) / 2);
	}
	now.credit_ns = before.credit_ns + fresh_ns;
	add_point(progress, now);
	// A wake-up now and then can look like work for a moment. It counts only if it is a burst,
	// lasts, or is enough for all the time since the last progress.
	bool enough = now.credit_ns - progress->last.credit_ns >
		      (double)MAX(progress->idle_ns, PROGRESS_WINDOW_NS);
	bool lasts = progress->moving && fresh_ns > (double)(now.time_ns - before.time_ns) &&
		     now.time_ns - progress->moving_since_ns >= PROGRESS_SUSTAINED_NS;
	bool is_event = tally->has_new_place || (tally->has_output && tally->output_is_progress);
	// Anything may have happened in the files that could not be opened.
	if (enough || lasts || is_burst || is_event || tally->has_gaps) {
		progress->last = now;
		progress->idle_ns = 0;
	}
}

enum stall progress_stall(const struct progress *progress, int64_t span_ns)
{
	if (progress->deadlocked_ns >= span_ns)
		return STALL_DEADLOCKED;
	if (MIN(progress->idle_ns, progress->in_view_ns) < span_ns || progress->moving ||
	    progress->is_blind || progress->may_miss_traffic || progress->has_hidden_traffic)
		return STALL_NONE;
	// What it printed as its work ended is counted a moment later.
	bool prints = progress->output_ns - progress->last.time_ns > MIN(span_ns / 2, SECOND);
	return prints ? STALL_PRINTING : STALL_IDLE;
}

void progress_fini(struct progress *progress)
{
	vec_fini(&progress->points);
}
