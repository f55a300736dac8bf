// Looks are spared while nothing changes, and whatever could make a hang is judged at the next.
#include "diagnose/thresholds.h"
#include "sampler/collect/collector.h"
#include "tests/unit/unit.h"

enum {
	MAIN = 1, // wants the lock at 0, which the worker has
	OTHER,	  // wants the lock at 1, which the main thread has
	WORKER,
};

struct stage {
	struct sampler_config config;
	struct targets targets;
	struct collector collector;
	struct process *process;
	struct snapshot known;
};

static int owners[2];

static struct owner read_owner(struct thread_view *waiter)
{
	return (struct owner){ .tid = owners[waiter->object.address] };
}

static void describe(struct process *process, bool afresh, struct snapshot_process *out)
{
}

static void check(struct thread *thread, int64_t since_ns, struct thread_check *out,
		  struct snapshot_process *process)
{
}

static struct thread *add_thread(struct stage *stage, int tid, enum thread_state state)
{
	struct thread *thread = thread_new(stage->process, tid);
	thread->seen.state = state;
	thread->seen_ns = stage->targets.current.ns;
	thread->sightings = 1;
	thread_list(thread);
	return thread;
}

static void add_waiter(struct stage *stage, int tid, uint64_t lock)
{
	static const struct object_reader reader = { .owner = read_owner };
	struct thread_view *seen = &add_thread(stage, tid, STATE_SLEEPING)->seen;
	view_set_wait(seen, &wait_mutex);
	seen->wait.in_memory = true;
	seen->object = (struct wait_object){ &reader, .address = lock };
}

// Returns whether it was spared.
static bool look(struct stage *stage)
{
	stage->targets.current.ns += LOOK_PERIOD_NS;
	stage->process->ran_since_look = true;
	collector_look(&stage->collector, &stage->targets, stage->known);
	return stage->collector.is_in_lull;
}

// It ends in a lull that has just begun, and would last for many seconds.
static void stage_init(struct stage *stage)
{
	static const struct system system = { .describe = describe, .check = check };
	*stage = (struct stage){ .known = { .patience = PATIENCE_RECORDING, .is_moving = true } };
	targets_init(&stage->targets, &stage->config, &system);
	process_list(stage->process = process_new(&stage->targets, MAIN));
	owners[0] = WORKER;
	owners[1] = MAIN;
	add_waiter(stage, MAIN, 0);
	add_waiter(stage, OTHER, 1);
	add_thread(stage, WORKER, STATE_RUNNING);
	while (stage->targets.current.ns < 2 * LONGEST_SEARCH_GAP_NS)
		look(stage);
	assert_true(look(stage));
}

static void stage_fini(struct stage *stage)
{
	collector_fini(&stage->collector);
	targets_fini(&stage->targets);
}

static void test_only_the_searches_need_a_look(void **unused)
{
	struct stage stage;
	stage_init(&stage);
	int judged = 0;
	for (int i = 0; i < 3 * LONGEST_SEARCH_GAP_NS / LOOK_PERIOD_NS; i++)
		judged += !look(&stage);
	assert_int_equal(judged, 3);
	stage_fini(&stage);
}

static void test_a_lock_that_changes_hands_is_judged_at_once(void **unused)
{
	struct stage stage;
	stage_init(&stage);
	owners[0] = OTHER;
	for (int i = 0; i < 3; i++) {
		assert_false(look(&stage));
		assert_int_equal(stage.collector.diagnosis.verdict, VERDICT_DEADLOCK);
	}
	stage_fini(&stage);
}

static void cease_to_move(struct stage *stage)
{
	stage->known.is_moving = false;
}

static void ask_for_dump(struct stage *stage)
{
	stage->known.patience = PATIENCE_DUMP;
}

static void run_short(struct stage *stage)
{
	stage->known.has_gaps = true;
}

static void start_thread(struct stage *stage)
{
	add_thread(stage, WORKER + 1, STATE_RUNNING);
}

static void install_handler(struct stage *stage)
{
	targets_thread(&stage->targets, WORKER)->stat.caught_signals = 1;
}

static void wait_while_running(struct stage *stage)
{
	view_set_wait(&targets_thread(&stage->targets, WORKER)->seen, &wait_futex);
}

static void test_each_change_ends_a_lull(void **unused)
{
	static void (*const changes[])(struct stage *) = {
		cease_to_move, ask_for_dump,	run_short,
		start_thread,  install_handler, wait_while_running,
	};
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		struct stage stage;
		stage_init(&stage);
		changes[i](&stage);
		if (look(&stage))
			fail_msg("change %zu was not judged", i);
		stage_fini(&stage);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_the_searches_need_a_look),
		cmocka_unit_test(test_a_lock_that_changes_hands_is_judged_at_once),
		cmocka_unit_test(test_each_change_ends_a_lull),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
