#include "diagnose/progress.h"

#include "diagnose/thresholds.h"

static double seconds_of(const struct traffic *traffic)
{
	const struct wait_kind *kind = traffic->waits_on;
	// The other end sets the pace. A log line never waits for room.
	bool read_is_paced = traffic->wait_is_unknown || kind == &wait_poll ||
			     (kind && kind->class == CLASS_DATA);
	bool write_is_paced = kind == &wait_pipe_write || kind == &wait_socket_write;
	uint64_t wake_ups = traffic->stays_on_uncounted_channel ? traffic->wake_ups : 0;
	return (double)wake_ups / PROGRESS_WAKE_UPS +
	       (double)traffic->read_bytes /
		       (read_is_paced ? PROGRESS_PACED_BYTES : PROGRESS_FILE_BYTES) +
	       (double)traffic->written_bytes /
		       (write_is_paced ? PROGRESS_PACED_BYTES : PROGRESS_FILE_BYTES);
}

// Bytes may make up for all the time since the last progress, and not for any to come.
static double traffic_credit_ns(const struct progress *progress, const struct tally *tally)
{
	double most_ns =
		3.0 * TRAFFIC_PERIOD_NS + (double)(tally->time_ns - progress->last.time_ns);
	double seconds = (double)tally->tcp_bytes / PROGRESS_TCP_BYTES;
	vec_each(traffic, &tally->threads) {
		// What a thread that psamp may not read does when it wakes could be anything.
		if (traffic->is_unreadable && traffic->wake_ups)
			return most_ns;
		seconds += seconds_of(traffic);
	}
	return MIN(seconds * SECOND, most_ns);
}

static double work_credit_ns(const struct progress *progress, const struct tally *tally)
{
	int64_t more_ns = tally->cpu_ns - tally->spin_cpu_ns - progress->work_cpu_ns;
	return (double)MAX(more_ns, 0) / PROGRESS_CPU_NS * SECOND +
	       (tally->gpu_steps != progress->gpu_steps ? 2 * PROGRESS_BURST_NS : 0);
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
	progress->gpu_steps = tally->gpu_steps;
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

void progress_add(struct progress *progress, const struct tally *tally)
{
	struct progress_point now = { .time_ns = tally->time_ns };
	double fresh_ns = take_totals(progress, tally);
	progress->is_blind = tally->has_unread_process || tally->has_gaps;
	if (!progress->points.len) {
		add_point(progress, progress->last = now);
		return;
	}
	struct progress_point before = vec_last(&progress->points);
	bool is_burst = fresh_ns > PROGRESS_BURST_NS;
	if (tally->has_traffic) {
		fresh_ns += traffic_credit_ns(progress, tally);
		progress->may_miss_traffic = tally->may_miss_traffic;
		progress->next_traffic_ns =
			now.time_ns +
			MIN(TRAFFIC_PERIOD_NS, (now.time_ns - progress->points.at[0].time_ns) / 2);
	}
	now.credit_ns = before.credit_ns + fresh_ns;
	add_point(progress, now);
	// A wake-up now and then can look like work for a moment. It counts only if it is a burst,
	// lasts, or is enough for all the time since the last progress.
	bool enough = now.credit_ns - progress->last.credit_ns >
		      (double)MAX(now.time_ns - progress->last.time_ns, PROGRESS_WINDOW_NS);
	bool lasts = progress->moving && fresh_ns > (double)(now.time_ns - before.time_ns) &&
		     now.time_ns - progress->moving_since_ns >= PROGRESS_SUSTAINED_NS;
	// Anything may have happened in the files that could not be opened.
	if (enough || lasts || is_burst || tally->has_gaps)
		progress->last = now;
}

bool progress_has_stalled(const struct progress *progress, int64_t now_ns, int64_t span_ns)
{
	return progress->points.len && !progress->moving && !progress->is_blind &&
	       !progress->may_miss_traffic && now_ns >= time_after(progress->last.time_ns, span_ns);
}

void progress_fini(struct progress *progress)
{
	vec_fini(&progress->points);
}
