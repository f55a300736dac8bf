#include "diagnose/progress.h"
#include "tests/unit/unit.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

enum {
	LOOKS_A_SECOND = 4,
	SECONDS = 20
};

// What a job does in each second, or with `period` all at once in every so many.
struct job {
	const char *title;
	enum stall stall; // for --stall-timeout 5s
	int64_t cpu_ms, spin_ms, steps, tcp_bytes;
	int64_t departed_bytes, flushed_bytes, touched_bytes;
	int64_t new_places, lines;
	struct traffic traffic;
	int period, hidden_seconds;
	struct tally flags;
};

#define STALLS STALL_IDLE
#define GOES_ON STALL_NONE

// clang-format off
static const struct job jobs[] = {
	{ "nothing", STALLS },
	{ "2 % of a core", GOES_ON, .cpu_ms = 20 },
	{ "0.8 % of a core", STALLS, .cpu_ms = 8 },
	{ "a wait loop", STALLS, .cpu_ms = 1000, .spin_ms = 1000 },
	{ "work beside a wait loop", GOES_ON, .cpu_ms = 1020, .spin_ms = 1000 },
	{ "a burst of work every four seconds", GOES_ON, .cpu_ms = 120, .period = 4 },
	{ "a short wake-up as often", STALLS, .cpu_ms = 20, .period = 4 },
	{ "a burst now and then", STALLS, .cpu_ms = 2000, .period = 8 },
	{ "a kernel every four seconds", GOES_ON, .steps = 1, .period = 4 },
	{ "a log", STALLS, .traffic.written_bytes = 32 * KIB },
	{ "a slow copy", GOES_ON, .traffic.written_bytes = 128 * KIB },
	{ "reading a file now and then", STALLS, .traffic.read_bytes = 4 * KIB },
	{ "reading a slow pipe", GOES_ON, .traffic = { &wait_pipe_read, .read_bytes = 2 * KIB } },
	{ "or what a poll brings", GOES_ON, .traffic = { &wait_poll, .read_bytes = 2 * KIB, .is_fed_from_outside = true } },
	{ "or what a child has written for it", GOES_ON, .traffic = { &wait_poll, .read_bytes = 2 * KIB }, .departed_bytes = 2 * KIB },
	{ "reading /proc when a poll times out", STALLS, .traffic = { &wait_poll, .read_bytes = 8 * KIB } },
	{ "and logging it", STALLS, .traffic = { &wait_poll, .read_bytes = 8 * KIB, .written_bytes = 8 * KIB } },
	{ "or what may be either", GOES_ON, .traffic = { .wait_is_unknown = true, .read_bytes = 2 * KIB } },
	{ "a trickle from a pipe", STALLS, .traffic = { &wait_pipe_read, .read_bytes = 512 } },
	{ "writing to a slow pipe", GOES_ON, .traffic = { &wait_pipe_write, .written_bytes = 2 * KIB } },
	{ "a log of one who reads a pipe", STALLS, .traffic = { &wait_pipe_read, .written_bytes = 2 * KIB } },
	{ "a slow download", GOES_ON, .tcp_bytes = 512 },
	{ "a download in bursts", GOES_ON, .tcp_bytes = 2 * KIB, .period = 4 },
	{ "keep-alives", STALLS, .tcp_bytes = 128 },
	{ "messages that Linux does not count", GOES_ON, .traffic = { .early_wake_ups = 4, .stays_on_uncounted_channel = true } },
	{ "heartbeats there", STALLS, .traffic = { .early_wake_ups = 1, .stays_on_uncounted_channel = true }, .period = 1 },
	{ "timeouts there", STALLS, .traffic = { .wake_ups = 8, .stays_on_uncounted_channel = true } },
	{ "children that copy", GOES_ON, .departed_bytes = MIB, .period = 4 },
	{ "children that print the date", STALLS, .departed_bytes = 4 * KIB },
	{ "a commit every four seconds", GOES_ON, .flushed_bytes = 4 * KIB, .period = 4 },
	{ "a log that the kernel flushes", STALLS, .flushed_bytes = 4 * KIB, .period = 15 },
	{ "going through a mapping", GOES_ON, .touched_bytes = 128 * KIB },
	{ "a slow leak", STALLS, .touched_bytes = 8 * KIB },
	{ "a slow disk", GOES_ON, .traffic.disk_ns = 4 * SECOND, .period = 4 },
	{ "a log that meets the disk", STALLS, .traffic.disk_ns = 2 * MILLISECOND },
	{ "no CPU for its work", GOES_ON, .cpu_ms = 3, .traffic.denied_ns = SECOND },
	{ "tests that sleep", GOES_ON, .new_places = 1, .period = 4 },
	{ "one that sleeps too long", STALLS, .new_places = 1, .period = 6 },
	{ "printing", STALL_PRINTING, .lines = 1, .period = 3 },
	{ "with --progress output", GOES_ON, .lines = 1, .period = 3, .flags.output_is_progress = true },
	{ "too seldom for that", STALLS, .lines = 1, .period = 6, .flags.output_is_progress = true },
	{ "a deadlock beside work", STALL_DEADLOCKED, .cpu_ms = 1000, .flags.is_deadlocked = true },
	{ "a timer", STALLS, .traffic.wake_ups = 100 },
	{ "a thread that may not be read, and wakes", GOES_ON, .traffic = { .wake_ups = 1, .is_unreadable = true }, .period = 2 },
	{ "one that does not", STALLS, .traffic.is_unreadable = true },
	{ "a process that is not read", GOES_ON, .flags.has_unread_process = true },
	{ "a want of descriptors", GOES_ON, .flags.has_gaps = true },
	{ "traffic that has yet to be read", GOES_ON, .flags.may_miss_traffic = true },
	{ "traffic that cannot be seen", GOES_ON, .hidden_seconds = SECONDS },
	{ "up to just before the end", GOES_ON, .hidden_seconds = SECONDS - 3 },
	{ "up to long before it", STALLS, .hidden_seconds = SECONDS - 8 },
};
// clang-format on

static int64_t total_at(const struct job *job, int64_t amount, int look)
{
	return job->period ? amount * (look / (job->period * LOOKS_A_SECOND))
			   : amount * look / LOOKS_A_SECOND;
}

static int64_t since(const struct job *job, int64_t amount, int counted, int look)
{
	return total_at(job, amount, look) - total_at(job, amount, counted);
}

static void count_traffic(const struct job *job, int counted, int look, struct tally *tally,
			  struct traffic *traffic)
{
	tally->has_hidden_traffic = look < job->hidden_seconds * LOOKS_A_SECOND;
	tally->tcp_bytes = since(job, job->tcp_bytes, counted, look);
	tally->departed_bytes = since(job, job->departed_bytes, counted, look);
	tally->flushed_bytes = since(job, job->flushed_bytes, counted, look);
	tally->touched_bytes = since(job, job->touched_bytes, counted, look);
	tally->has_new_place = since(job, job->new_places, counted, look);
	tally->has_output = since(job, job->lines, counted, look);
	traffic->read_bytes = since(job, traffic->read_bytes, counted, look);
	traffic->written_bytes = since(job, traffic->written_bytes, counted, look);
	traffic->disk_ns = since(job, traffic->disk_ns, counted, look);
	traffic->denied_ns = since(job, traffic->denied_ns, counted, look);
	traffic->wake_ups = (uint64_t)since(job, (int64_t)traffic->wake_ups, counted, look);
	traffic->early_wake_ups =
		(uint64_t)since(job, (int64_t)traffic->early_wake_ups, counted, look);
	tally->threads.at = traffic;
	tally->threads.len = 1;
}

static enum stall stall_of(const struct job *job)
{
	scoped(progress_fini) struct progress progress = { 0 };
	for (int look = 0, counted = 0; look < SECONDS * LOOKS_A_SECOND; look++) {
		struct tally tally = job->flags;
		tally.time_ns = SECOND + look * SECOND / LOOKS_A_SECOND;
		tally.cpu_ns = total_at(job, job->cpu_ms * MILLISECOND, look);
		tally.spin_cpu_ns = total_at(job, job->spin_ms * MILLISECOND, look);
		tally.steps = (uint64_t)total_at(job, job->steps, look);
		struct traffic traffic = job->traffic;
		tally.has_traffic = progress_wants_traffic(&progress, &tally);
		if (tally.has_traffic) {
			count_traffic(job, counted, look, &tally, &traffic);
			counted = look;
		}
		progress_add(&progress, &tally);
		if (progress_stall(&progress, 5 * SECOND))
			return progress_stall(&progress, 5 * SECOND);
	}
	return STALL_NONE;
}

static void each_rule(void **state)
{
	static const char *const words[] = { "progress", "a stall", "a stall that prints",
					     "a deadlock" };
	size_t wrong = 0;
	for (const struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++)
		if (stall_of(job) != job->stall && ++wrong)
			print_error("%s is taken for %s\n", job->title, words[stall_of(job)]);
	assert_int_equal(wrong, 0);
}

static enum stall stall_after(struct progress *progress, int64_t time_s, int64_t own_cpu_s,
			      bool is_deadlocked)
{
	progress_add(progress, &(struct tally){ time_s * SECOND, .own_cpu_ns = own_cpu_s * SECOND,
						.is_deadlocked = is_deadlocked });
	return progress_stall(progress, 5 * SECOND);
}

static void only_time_that_psamp_has_watched_counts(void **state)
{
	for (int is_deadlocked = 0; is_deadlocked <= 1; is_deadlocked++) {
		scoped(progress_fini) struct progress progress = { 0 };
		assert_int_equal(stall_after(&progress, 1, 0, is_deadlocked), STALL_NONE);
		assert_int_equal(stall_after(&progress, 100, 0, is_deadlocked), STALL_NONE);
		// A look at a huge tree is slow, but no absence.
		assert_int_not_equal(stall_after(&progress, 105, 5, is_deadlocked), STALL_NONE);
	}
}

static bool moves_after(struct progress *progress, int64_t time_ms, int64_t cpu_ms, int64_t spin_ms)
{
	progress_add(progress, &(struct tally){ time_ms * MILLISECOND, cpu_ms * MILLISECOND,
						spin_ms * MILLISECOND });
	return progress->moving;
}

static void work_that_turns_out_to_be_a_wait_loop_is_taken_back(void **state)
{
	scoped(progress_fini) struct progress progress = { 0 };
	assert_false(moves_after(&progress, 0, 0, 0));
	assert_true(moves_after(&progress, 100, 100, 0));
	assert_false(moves_after(&progress, 200, 200, 200));
}

static void a_total_that_falls_back_hides_little_later_work(void **state)
{
	scoped(progress_fini) struct progress progress = { 0 };
	assert_false(moves_after(&progress, 0, 5000, 0));
	assert_false(moves_after(&progress, 250, 100, 0));
	assert_false(moves_after(&progress, 500, 125, 0));
	assert_true(moves_after(&progress, 750, 160, 0));
}

int main(void)
{
	const struct CMUnitTest progress[] = {
		cmocka_unit_test(each_rule),
		cmocka_unit_test(only_time_that_psamp_has_watched_counts),
		cmocka_unit_test(work_that_turns_out_to_be_a_wait_loop_is_taken_back),
		cmocka_unit_test(a_total_that_falls_back_hides_little_later_work),
	};
	return cmocka_run_group_tests(progress, NULL, NULL);
}
