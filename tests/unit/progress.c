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
	bool stalls; // for --stall-timeout 5s
	int64_t cpu_ms, spin_ms, gpu_steps, tcp_bytes;
	struct traffic traffic;
	int period;
	struct tally flags;
};

#define STALLS true
#define GOES_ON false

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
	{ "a kernel every four seconds", GOES_ON, .gpu_steps = 1, .period = 4 },
	{ "a log", STALLS, .traffic.written_bytes = 32 * KIB },
	{ "a slow copy", GOES_ON, .traffic.written_bytes = 128 * KIB },
	{ "reading a file now and then", STALLS, .traffic.read_bytes = 4 * KIB },
	{ "reading a slow pipe", GOES_ON, .traffic = { &wait_pipe_read, .read_bytes = 2 * KIB } },
	{ "or what a poll brings", GOES_ON, .traffic = { &wait_poll, .read_bytes = 2 * KIB } },
	{ "or what may be either", GOES_ON, .traffic = { .wait_is_unknown = true, .read_bytes = 2 * KIB } },
	{ "a trickle from a pipe", STALLS, .traffic = { &wait_pipe_read, .read_bytes = 512 } },
	{ "writing to a slow pipe", GOES_ON, .traffic = { &wait_pipe_write, .written_bytes = 2 * KIB } },
	{ "a log of one who reads a pipe", STALLS, .traffic = { &wait_pipe_read, .written_bytes = 2 * KIB } },
	{ "a slow download", GOES_ON, .tcp_bytes = 512 },
	{ "a download in bursts", GOES_ON, .tcp_bytes = 2 * KIB, .period = 4 },
	{ "keep-alives", STALLS, .tcp_bytes = 128 },
	{ "messages that Linux does not count", GOES_ON, .traffic = { .wake_ups = 8, .stays_on_uncounted_channel = true } },
	{ "heartbeats there", STALLS, .traffic = { .wake_ups = 1, .stays_on_uncounted_channel = true }, .period = 1 },
	{ "a timer", STALLS, .traffic.wake_ups = 100 },
	{ "a thread that may not be read, and wakes", GOES_ON, .traffic = { .wake_ups = 1, .is_unreadable = true }, .period = 2 },
	{ "one that does not", STALLS, .traffic.is_unreadable = true },
	{ "a process that is not read", GOES_ON, .flags.has_unread_process = true },
	{ "a want of descriptors", GOES_ON, .flags.has_gaps = true },
	{ "traffic that cannot be seen", GOES_ON, .flags.may_miss_traffic = true },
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

static bool is_ended(const struct job *job)
{
	scoped(progress_fini) struct progress progress = { 0 };
	for (int look = 0, counted = 0; look < SECONDS * LOOKS_A_SECOND; look++) {
		struct tally tally = job->flags;
		tally.time_ns = SECOND + look * SECOND / LOOKS_A_SECOND;
		tally.cpu_ns = total_at(job, job->cpu_ms * MILLISECOND, look);
		tally.spin_cpu_ns = total_at(job, job->spin_ms * MILLISECOND, look);
		tally.gpu_steps = (uint64_t)total_at(job, job->gpu_steps, look);
		struct traffic traffic = job->traffic;
		tally.has_traffic = progress_wants_traffic(&progress, &tally);
		if (tally.has_traffic) {
			tally.tcp_bytes = since(job, job->tcp_bytes, counted, look);
			traffic.read_bytes = since(job, traffic.read_bytes, counted, look);
			traffic.written_bytes = since(job, traffic.written_bytes, counted, look);
			traffic.wake_ups =
				(uint64_t)since(job, (int64_t)traffic.wake_ups, counted, look);
			tally.threads.at = &traffic;
			tally.threads.len = 1;
			counted = look;
		}
		progress_add(&progress, &tally);
		if (progress_has_stalled(&progress, tally.time_ns, 5 * SECOND))
			return true;
	}
	return false;
}

static void each_rule(void **state)
{
	size_t wrong = 0;
	for (const struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++)
		if (is_ended(job) != job->stalls && ++wrong)
			print_error("%s is taken for %s\n", job->title,
				    job->stalls ? "progress" : "a stall");
	assert_int_equal(wrong, 0);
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
		cmocka_unit_test(work_that_turns_out_to_be_a_wait_loop_is_taken_back),
		cmocka_unit_test(a_total_that_falls_back_hides_little_later_work),
	};
	return cmocka_run_group_tests(progress, NULL, NULL);
}
