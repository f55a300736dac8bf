// A "proved" deadlock is a true one, however little of the truth the snapshot has. Each round makes
// up a world, plays it to its end, and shows the judge a view of it with faults that a live system
// gives: waits that have ended since, threads that are not met yet, and holders that are unsure.
#include "tests/unit/scene.h"

enum {
	THREADS = 8,
	PER_PROCESS = 3,
	ROUNDS = 200000
};

struct actor {
	uint32_t enders; // a bit for each thread that could end its wait
	bool goes_on;	 // by itself
	bool is_unmet;
	struct holder holders[2];
};

static int tid_of(uint64_t index)
{
	return (int)(10 * (index / PER_PROCESS + 1) + index % PER_PROCESS);
}

static uint32_t threads_of(int pid)
{
	uint32_t threads = 0;
	for (uint64_t i = 0; i < THREADS; i++)
		threads |= (uint32_t)(PID(tid_of(i)) == pid) << i;
	return threads;
}

static bool one_in(uint64_t *seed, uint64_t count)
{
	return !random_below(seed, count);
}

static struct wait make_wait(uint64_t *seed, int tid, struct actor *actor)
{
	uint64_t other = random_below(seed, THREADS), choice = random_below(seed, 10);
	struct wait wait = { .holders = { .at = actor->holders, .len = 1 },
			     .certainty = CERTAINTY_PROVED };
	if (choice < 6) {
		wait.kind = choice ? &wait_mutex : &wait_join;
		wait.address = 8 * (other + 1);
		wait.owner = tid_of(other);
		actor->holders[0] = (struct holder){ PID(wait.owner), .tid = wait.owner };
		actor->enders = 1U << other;
	} else if (choice < 9) {
		wait.kind = choice == 6 ? &wait_pipe_write : &wait_pipe_read;
		wait.inode = other + 1;
		wait.holders.len = 1 + one_in(seed, 3);
		for (size_t i = 0; i < wait.holders.len; i++) {
			actor->holders[i].pid = PID(tid_of(random_below(seed, THREADS)));
			actor->enders |= threads_of(actor->holders[i].pid);
		}
	} else {
		wait = (struct wait){ .kind = &wait_condition, .address = 0x1000 };
		actor->enders = threads_of(PID(tid));
	}
	return wait;
}

static struct snapshot_thread make_thread(uint64_t *seed, int tid, struct actor *actor)
{
	struct snapshot_thread seen = { .tid = tid, .wait = make_wait(seed, tid, actor) };
	uint64_t fault = random_below(seed, 24);
	actor->goes_on = fault < 6;
	if (fault == 0)
		seen = (struct snapshot_thread){ .tid = tid, .state = STATE_RUNNING };
	seen.is_stale = fault == 1;
	seen.check.has_moved = fault == 2;
	seen.wait.timeout_ns = fault == 3 ? (int64_t)(1 + random_below(seed, 200)) * SECOND : 0;
	actor->is_unmet = fault == 4;
	if (fault == 5) // its real holder is someone else, who goes on
		seen.wait.certainty = CERTAINTY_LIKELY;
	return seen;
}

static uint32_t stuck_for_good(const struct actor *actors)
{
	uint32_t going = 0;
	for (int pass = 0; pass < THREADS; pass++)
		for (int i = 0; i < THREADS; i++)
			going |= (uint32_t)(actors[i].goes_on || actors[i].enders & going) << i;
	return ~going;
}

// Whether owners alone lead from the thread back to it, among threads that are seen as they are.
static bool is_in_plain_cycle(const struct actor *actors, int first)
{
	for (int at = first, steps = 0; steps < THREADS; steps++) {
		if (actors[at].goes_on || !actors[at].holders[0].tid)
			return false;
		at = __builtin_ctz(actors[at].enders);
		if (at == first)
			return true;
	}
	return false;
}

// A bit for each thread.
static uint32_t proved_stuck(const struct scene *scene)
{
	scoped(diagnosis_fini) struct diagnosis diagnosis = { 0 };
	judge_scene(scene, &diagnosis);
	uint32_t proved = 0;
	vec_each(finding, &diagnosis.findings)
		for (uint64_t i = 0; i < THREADS && finding->certainty == CERTAINTY_PROVED; i++)
			proved |= (uint32_t)ids_contain(&finding->tids, tid_of(i)) << i;
	return proved;
}

static void what_is_proved_is_true(void **state)
{
	size_t with_proof = 0;
	for (uint64_t round = 0, seed = 14; round < ROUNDS; round++) {
		struct scene scene = { 0 };
		struct actor actors[THREADS] = { 0 };
		size_t count = 0;
		uint32_t unmet = 0;
		for (uint64_t i = 0; i < THREADS; i++) {
			struct snapshot_thread seen = make_thread(&seed, tid_of(i), &actors[i]);
			unmet |= (uint32_t)actors[i].is_unmet << i;
			if (!actors[i].is_unmet)
				scene.threads[count++] = seen;
		}
		for (size_t i = 0; i < count; i++)
			scene.threads[i].check.has_new_sibling =
				unmet & threads_of(PID(scene.threads[i].tid));
		uint32_t proved = proved_stuck(&scene);
		if (proved & ~stuck_for_good(actors))
			fail_msg("round %d proves too much", (int)round);
		for (int i = 0; i < THREADS; i++)
			if (is_in_plain_cycle(actors, i) && !(proved >> i & 1))
				fail_msg("round %d misses a cycle", (int)round);
		with_proof += proved != 0;
	}
	assert_in_range(with_proof, ROUNDS / 10, ROUNDS * 9 / 10);
}

int main(void)
{
	const struct CMUnitTest proofs[] = { cmocka_unit_test(what_is_proved_is_true) };
	return cmocka_run_group_tests(proofs, NULL, NULL);
}
