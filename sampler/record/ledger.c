#include "sampler/record/ledger.h"

#include "sampler/perf/thread_perf.h"
#include "sampler/record/recorder.h"

// Children's CPU time comes in steps of 10 ms, so the tree's total may lag by a few of them.
#define MAX_LAG_NS (50 * MILLISECOND)
enum {
	// A thread can use this many periods and have no sample by mere chance.
	CHANCE_PERIODS = 4,
	// From this length on, the kernel's counts at its stops say closely enough how long a run
	// is.
	LONG_RUN_PERIODS = 4,
	// What short runs are owed, or were overpaid, is spread over about so many of their
	// samples.
	SPREAD_SAMPLES = 8,
	MEAN_SAMPLES = 128, // their mean is of at most so many
	// They may be overpaid for a while by one part in this many of what the thread has used.
	ADVANCE_SHARE = 50,
	// A claim is paid at most this many times what is expected of them.
	MAX_CLAIM_FACTOR = 2,
};

// The stops between a wake-up and the next sleep.
struct run {
	int64_t stops;
	int64_t paid_ns,
		last_ns; // the kernel's count: at its first stop or as far as paid, and last
	bool is_long;
	VEC(struct sighting_record) unpaid; // its samples, until it is known to be long or short
};

struct cpu_account {
	int64_t divided_ns;		 // of the kernel's count: given to samples
	int64_t short_ns, short_samples; // what short runs have been given lately, and in how many
	int64_t system_ns;		 // of the kernel's count of that: dealt with
	uint64_t sleeps;		 // at the last stop
	struct run run;
	// `thread` is 0 in these while there is none.
	struct sighting_record last, last_burst;
	struct sighting_record heir; // takes what the thread uses after its last sample
};

static void account_fini(void *account)
{
	vec_fini(&((struct cpu_account *)account)->run.unpaid);
}

static struct cpu_account *account_of(const struct thread *thread)
{
	static const struct part part = { sizeof(struct cpu_account), account_fini };
	struct cpu_account *account = thread_part(thread, &part);
	account->divided_ns = MAX(account->divided_ns, thread->first_cpu_ns);
	return account;
}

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

static void pay_run(struct ledger *ledger, struct thread *thread, struct moment at, int64_t cpu_ns)
{
	struct run *run = &account_of(thread)->run;
	cpu_ns = MAX(cpu_ns, 0);
	vec_each(sample, &run->unpaid)
		credit(ledger, thread, sample, at, cpu_ns / (int64_t)run->unpaid.len);
	account_of(thread)->divided_ns += cpu_ns;
	run->unpaid.len = 0;
}

// The two ends that lie outside its stops come to about one step between stops.
static void pay_if_long(struct ledger *ledger, struct thread *thread, struct moment at)
{
	struct run *run = &account_of(thread)->run;
	int64_t span_ns = run->last_ns - run->paid_ns;
	if (run->stops < 2 || !run->unpaid.len || span_ns < LONG_RUN_PERIODS * ledger->period_ns)
		return;
	pay_run(ledger, thread, at,
		MIN(span_ns + span_ns / (run->stops - 1), run->last_ns - thread->first_cpu_ns));
	run->paid_ns = run->last_ns;
	run->is_long = true;
}

// Each sample of a short run gets their mean, which is one period unless some are missed, and a
// little of what is out of balance. The time since the sample before would depend on what came
// before it.
static void pay_short_run(struct ledger *ledger, struct thread *thread, struct moment at,
			  int64_t count_ns)
{
	struct cpu_account *account = account_of(thread);
	int64_t samples = (int64_t)account->run.unpaid.len,
		owed_ns = count_ns - account->divided_ns;
	account->short_samples += samples;
	int64_t due_ns = samples * (account->short_ns + owed_ns + ledger->period_ns) /
			 (account->short_samples + 1);
	due_ns = MIN(due_ns + (owed_ns - due_ns) * samples / SPREAD_SAMPLES,
		     owed_ns + (count_ns - thread->first_cpu_ns) / ADVANCE_SHARE);
	account->last_burst = vec_last(&account->run.unpaid);
	pay_run(ledger, thread, at, due_ns);
	account->short_ns += MAX(due_ns, 0);
	if (account->short_samples > MEAN_SAMPLES) {
		account->short_ns = account->short_ns / account->short_samples * (MEAN_SAMPLES / 2);
		account->short_samples = MEAN_SAMPLES / 2;
	}
}

static void end_run(struct ledger *ledger, struct thread *thread, struct moment at,
		    int64_t count_ns)
{
	struct cpu_account *account = account_of(thread);
	struct run *run = &account->run;
	if (run->is_long) {
		credit(ledger, thread, &account->last, at, run->last_ns - run->paid_ns);
		account->divided_ns += run->last_ns - run->paid_ns;
	} else if (run->unpaid.len) {
		pay_short_run(ledger, thread, at, count_ns);
	}
	*run = (struct run){ .unpaid = run->unpaid };
}

// Returns what the stop's own sample gets for now.
static int64_t add_to_run(struct ledger *ledger, struct thread *thread, struct weighing weighing)
{
	struct run *run = &account_of(thread)->run;
	run->last_ns = weighing.cpu_ns;
	if (!run->stops++)
		run->paid_ns = run->last_ns;
	pay_if_long(ledger, thread, thread->since);
	if (!run->is_long || weighing.weight == WEIGHT_OFF_CPU)
		return 0;
	int64_t cpu_ns = run->last_ns - run->paid_ns;
	run->paid_ns = run->last_ns;
	account_of(thread)->divided_ns += cpu_ns;
	return cpu_ns;
}

// The system time that perf_event gave no samples for.
static int64_t take_withheld(struct thread *thread)
{
	struct cpu_account *account = account_of(thread);
	int64_t system_ns = thread->stat.system_ns - thread->first_system_ns - account->system_ns;
	int64_t cpu_ns = perf_of(thread)->omits_kernel
				 ? take(account, thread->count.cpu_ns, MAX(system_ns, 0))
				 : 0;
	account->system_ns += perf_of(thread)->omits_kernel ? cpu_ns : system_ns;
	return cpu_ns;
}

void ledger_add_sighting(struct ledger *ledger, struct thread *thread, struct weighing weighing)
{
	struct cpu_account *account = account_of(thread);
	enum weight weight = weighing.weight;
	bool is_stop =
		(weight == WEIGHT_ON_CPU || weight == WEIGHT_OFF_CPU) && !thread_is_blocked(thread);
	if (!is_stop || weighing.sleeps > account->sleeps)
		end_run(ledger, thread, thread->since,
			weight == WEIGHT_EXACT ? thread->count.cpu_ns : weighing.cpu_ns);
	account->sleeps = MAX(account->sleeps, weighing.sleeps);
	int64_t cpu_ns = 0, withheld_ns = take_withheld(thread);
	if (weight == WEIGHT_KERNEL)
		cpu_ns = withheld_ns;
	else
		credit_marker(ledger, thread, MARKER_KERNEL, thread->since, withheld_ns);
	if (weight == WEIGHT_EXACT)
		account->divided_ns += cpu_ns = weighing.cpu_ns;
	else if (weight == WEIGHT_UNKNOWN)
		cpu_ns = take(account, weighing.cpu_ns, FOREVER);
	else if (is_stop)
		cpu_ns = add_to_run(ledger, thread, weighing);
	struct sighting_record sample = { 0 };
	if (ledger->recorder) {
		ledger->credited_ns += cpu_ns;
		sample = recorder_add_sighting(ledger->recorder, thread, thread->since, cpu_ns);
	}
	// A new thread that has not had a core yet is no sample of anything.
	if (weight == WEIGHT_NONE || weight == WEIGHT_OFF_CPU || weight == WEIGHT_KERNEL ||
	    !weighing.cpu_ns)
		return;
	if (weight == WEIGHT_ON_CPU && !account->run.is_long)
		vec_push(&account->run.unpaid, sample);
	// A thread's first tick comes half a period into its life, on average, and so gets too
	// little. With perf_event it is the end that has no sample.
	if (account->heir.unwind == UNWIND_NONE || weight == WEIGHT_EXACT)
		account->heir = sample;
	account->last = sample;
}

int64_t ledger_owed_ns(const struct thread *thread)
{
	return thread->count.cpu_ns - account_of(thread)->divided_ns;
}

void ledger_settle(struct ledger *ledger, struct thread *thread, struct moment at)
{
	struct cpu_account *account = account_of(thread);
	int64_t period_ns = ledger->period_ns;
	credit_marker(ledger, thread, MARKER_KERNEL, at, take_withheld(thread));
	end_run(ledger, thread, at, thread->count.cpu_ns);
	vec_fini(&account->run.unpaid);
	const struct sighting_record *heir = thread->ended ? &account->heir : &account->last;
	if (heir->thread)
		credit(ledger, thread, heir, at, take(account, thread->count.cpu_ns, period_ns));
	int64_t rest_ns = take(account, thread->count.cpu_ns, FOREVER);
	bool by_chance = rest_ns <= CHANCE_PERIODS * period_ns;
	if (perf_of(thread)->omits_kernel && heir->thread)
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
	thread->sampled_cpu_ns = perf_of(thread)->sampled_tick ? account->divided_ns : 0;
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
