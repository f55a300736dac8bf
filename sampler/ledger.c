#include "sampler/ledger.h"

#include "sampler/recorder.h"

// Children's CPU time comes in steps of 10 ms, so the tree's total may lag by a few of them.
#define MAX_LAG_NS (50 * MILLISECOND)
enum {
	// A thread can use this many periods and have no sample by mere chance.
	CHANCE_PERIODS = 4,
	// So many samples tell how far apart they come in a run.
	LONG_RUN_SAMPLES = 4,
	// A claim is paid at most this many times what is expected of them.
	MAX_CLAIM_FACTOR = 2,
};

static void credit(struct ledger *ledger, struct thread *thread,
		   const struct sighting_record *sample, struct moment at, int64_t cpu_ns)
{
	if (cpu_ns <= 0 || !ledger->recorder)
		return;
	ledger->credited_ns += cpu_ns;
	recorder_add_cpu(ledger->recorder, thread, sample, at, cpu_ns);
}

static void credit_marker(struct ledger *ledger, struct thread *thread, enum marker marker,
			  struct moment at, int64_t cpu_ns)
{
	if (cpu_ns <= 0 || !ledger->recorder)
		return;
	struct sighting_record sample = recorder_marker(ledger->recorder, thread, marker);
	credit(ledger, thread, &sample, at, cpu_ns);
}

// A time in which psamp was suspended says nothing of its rate.
void ledger_note_tick(struct ledger *ledger, int64_t interval_ns)
{
	ledger->period_ns +=
		(MIN(interval_ns, CHANCE_PERIODS * ledger->period_ns) - ledger->period_ns) / 64;
}

static int64_t take(struct cpu_account *account, int64_t count_ns, int64_t most_ns)
{
	int64_t cpu_ns = MIN(MAX(count_ns - account->divided_ns, 0), most_ns);
	account->divided_ns += cpu_ns;
	return cpu_ns;
}

// The time before a run's first sample was used in earlier runs too. That evens out, unless those
// were missed more often. So a long run keeps little more of it than any of its later samples got.
static void end_run(struct ledger *ledger, struct thread *thread, struct moment at)
{
	struct cpu_account *account = &thread->account;
	const struct run *run = &account->run;
	if (!run->samples)
		return;
	int64_t cpu_ns = run->lead_ns + account->bursts_ns;
	if (run->samples >= LONG_RUN_SAMPLES)
		cpu_ns = MIN(run->lead_ns, run->longest_gap_ns * 3 / 2);
	else
		account->last_burst = run->first;
	account->bursts_ns += run->lead_ns - cpu_ns;
	credit(ledger, thread, &run->first, at, cpu_ns);
	account->run = (struct run){ 0 };
}

// Returns what the sample gets for now.
static int64_t add_to_run(struct cpu_account *account, int64_t count_ns)
{
	struct run *run = &account->run;
	int64_t gap_ns = take(account, count_ns, FOREVER);
	if (!run->samples++ && account->has_slept) {
		run->lead_ns = gap_ns;
		return 0;
	}
	run->longest_gap_ns = MAX(run->longest_gap_ns, gap_ns);
	return gap_ns;
}

// The system time that perf_event gave no samples for.
static int64_t take_withheld(struct thread *thread)
{
	struct cpu_account *account = &thread->account;
	int64_t system_ns = thread->stat.system_ns - thread->first_system_ns - account->system_ns;
	int64_t cpu_ns = thread->perf.omits_kernel
				 ? take(account, thread->count.cpu_ns, MAX(system_ns, 0))
				 : 0;
	account->system_ns += thread->perf.omits_kernel ? cpu_ns : system_ns;
	return cpu_ns;
}

void ledger_add_sighting(struct ledger *ledger, struct thread *thread, struct weighing weighing)
{
	struct cpu_account *account = &thread->account;
	enum weight weight = weighing.weight;
	account->has_slept |= thread_is_blocked(thread) || weighing.sleeps > account->sleeps;
	account->sleeps = MAX(account->sleeps, weighing.sleeps);
	if (account->has_slept)
		end_run(ledger, thread, thread->since);
	int64_t cpu_ns = 0, withheld_ns = take_withheld(thread);
	if (weight == WEIGHT_KERNEL)
		cpu_ns = withheld_ns;
	else
		credit_marker(ledger, thread, MARKER_KERNEL, thread->since, withheld_ns);
	if (weight == WEIGHT_EXACT)
		account->divided_ns += cpu_ns = weighing.cpu_ns;
	else if (weight == WEIGHT_UNKNOWN)
		cpu_ns = take(account, weighing.cpu_ns, FOREVER);
	else if (weight == WEIGHT_ON_CPU)
		cpu_ns = add_to_run(account, weighing.cpu_ns);
	struct sighting_record sample = { 0 };
	if (ledger->recorder) {
		ledger->credited_ns += cpu_ns;
		sample = recorder_add_sighting(ledger->recorder, thread, thread->since, cpu_ns);
	}
	// A new thread that has not had a core yet is no sample of anything.
	if (weight == WEIGHT_NONE || weight == WEIGHT_KERNEL || !weighing.cpu_ns)
		return;
	if (weight == WEIGHT_ON_CPU && account->run.samples == 1)
		account->run.first = sample;
	// A thread's first tick comes half a period into its life, on average, and so gets too
	// little. With perf_event it is the end that has no sample.
	if (!account->heir.thread || weight == WEIGHT_EXACT)
		account->heir = sample;
	account->last = sample;
	account->has_slept = false;
}

int64_t ledger_owed_ns(const struct thread *thread)
{
	const struct cpu_account *account = &thread->account;
	return thread->count.cpu_ns - account->divided_ns + account->bursts_ns +
	       account->run.lead_ns;
}

void ledger_settle(struct ledger *ledger, struct thread *thread, struct moment at)
{
	struct cpu_account *account = &thread->account;
	int64_t period_ns = ledger->period_ns;
	credit_marker(ledger, thread, MARKER_KERNEL, at, take_withheld(thread));
	end_run(ledger, thread, at);
	const struct sighting_record *heir = thread->ended ? &account->heir : &account->last;
	if (heir->thread)
		credit(ledger, thread, heir, at, take(account, thread->count.cpu_ns, period_ns));
	int64_t rest_ns = account->bursts_ns + take(account, thread->count.cpu_ns, FOREVER);
	bool by_chance = rest_ns <= CHANCE_PERIODS * period_ns;
	if (thread->perf.omits_kernel && heir->thread)
		credit_marker(ledger, thread, MARKER_KERNEL, at, rest_ns);
	else if (account->last_burst.thread)
		credit(ledger, thread, &account->last_burst, at, rest_ns);
	else if (by_chance && heir->thread)
		credit(ledger, thread, &account->last, at, rest_ns);
	else if (!by_chance || !thread->ended)
		credit_marker(ledger, thread, MARKER_BETWEEN_SAMPLES, at, rest_ns);
	// It went on for half a period, on average. And if it is shorter than a period, its sample
	// stands for its like that were never met.
	int64_t used_ns = thread->count.cpu_ns - thread->first_cpu_ns;
	if (thread->ended && !thread->process->execed && heir->thread && ledger->recorder)
		vec_push(&ledger->claims, { *heir, at, MAX(period_ns - used_ns, period_ns / 2) });
	*account = (struct cpu_account){ .divided_ns = account->divided_ns,
					 .system_ns = account->system_ns,
					 .sleeps = account->sleeps };
}

void ledger_pay_claims(struct ledger *ledger, int64_t unseen_ns)
{
	double expected_ns = 0;
	vec_each(claim, &ledger->claims)
		expected_ns += (double)claim->expected_ns;
	vec_each(claim, &ledger->claims) {
		// The kernel keeps no count of the children of a parent that ignores SIGCHLD, and
		// the total then falls short even of what was seen.
		double factor = unseen_ns < -MAX_LAG_NS
					? 1
					: MIN((double)unseen_ns / expected_ns, MAX_CLAIM_FACTOR);
		credit(ledger, NULL, &claim->sample, claim->end,
		       (int64_t)(factor * (double)claim->expected_ns));
	}
	vec_fini(&ledger->claims);
}
