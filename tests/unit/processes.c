#include <sys/wait.h>

#include "sampler/proc/access.h"
#include "sampler/proc/live_system.h"
#include "sampler/proc/processes.h"
#include "symbolize/elf/maps.h"
#include "tests/unit/unit.h"

// Yama is a setting of the whole machine, so only this test reaches its messages.
static void each_refusal_names_its_cause_and_the_fix(void **state)
{
	static const struct {
		struct access_facts facts;
		const char *cause, *fix;
	} cases[] = {
		{ { .yama_scope = 1 }, "ptrace_scope = 1", "psamp run --rate 0" },
		{ { .yama_scope = 2 }, "ptrace_scope = 2", "--sudo" },
		{ { .yama_scope = 3, .has_ptrace_capability = true },
		  "ptrace_scope = 3",
		  "reboot" },
		{ { .yama_scope = 1, .in_container = true }, "Yama", "--cap-add SYS_PTRACE" },
		{ { .yama_scope = 1, .target_uid = 7 }, "another user (uid 7)", "--sudo" },
		{ { .yama_scope = 1, .is_descendant = true }, "AppArmor", "audit log" },
		{ { .other_group = true }, "another group", "--sudo" },
		{ { .has_ptrace_capability = true }, "user namespace", "from the host" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err;
		access_explain(&cases[i].facts, &err);
		if (!strstr(err.text, cases[i].cause) || !strstr(err.text, cases[i].fix))
			fail_msg("case %zu: %s", i, err.text);
	}
}

static void a_name_cannot_pass_for_other_fields(void **state)
{
	struct task_stat stat;
	assert_true(task_stat_parse("7 (a) R 1 (\n) S 42 0 0 0 0 64 0 0 0 0 3 5 0 0 0 0 9", &stat));
	assert_string_equal(stat.name, "a) R 1 (\n");
	assert_int_equal(stat.state, 'S');
	assert_int_equal(stat.parent_pid, 42);
	assert_int_equal(stat.system_ns, 50 * MILLISECOND);
	assert_int_equal(stat.thread_count, 9);
	assert_true(stat.has_not_execed);
	assert_false(task_stat_parse("7 (cut", &stat));
}

static void mappings_keep_awkward_paths_and_drop_repeats(void **state)
{
	char text[] = "1000-2000 r-xp 00003000 08:01 77   /a b\\012c (deleted)\n"
		      "1000-2000 r-xp 00003000 08:01 77   /again\n"
		      "nonsense\n"
		      "3000-4000 rw-s 00000000 00:00 0\n";
	scoped_vec struct mappings mappings = { 0 };
	maps_parse(text, &mappings);
	assert_int_equal(mappings.len, 2);
	const struct mapping *code = maps_find(&mappings, 0x1fff);
	assert_string_equal(code->path, "/a b\nc");
	assert_true(code->deleted && code->executable && code->offset == 0x3000 &&
		    code->inode == 77);
	assert_null(maps_find(&mappings, 0x2000));
	assert_true(maps_find(&mappings, 0x3000)->shared);
}

// A tick looks only at active threads, and at the others when their counts do not add up. Whoever
// else reads such a count takes that sign away.
static void an_idle_thread_that_a_check_finds_moved_is_looked_at_again(void **state)
{
	int there[2] = { 0 }, back[2] = { 0 };
	char byte = 0;
	assert_true(pipe(there) == 0 && pipe(back) == 0);
	int pid = fork();
	if (pid == 0) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			continue;
		_exit(0);
	}
	struct sampler_config config = { 0 };
	scoped(targets_fini) struct targets targets;
	targets_init(&targets, &config, &live_system);
	struct process *process = process_add(&targets, (struct origin){ .pid = pid });
	struct thread *thread = process->threads.at[0];
	while (thread_read_stat(thread) && thread->stat.state != 'S')
		usleep(1000);
	thread_read_count(thread);
	sighting_settle(thread);
	thread_set_idle(thread);
	live_process(process)->active.len = 0;
	assert_true(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
	while (thread_read_stat(thread) && thread->stat.state != 'S')
		usleep(1000);
	struct thread_check check = { 0 };
	struct snapshot_process described = { .pid = pid };
	live_system.check(thread, 0, &check, &described);
	assert_true(check.has_moved);
	assert_int_equal(live_process(process)->active.len, 1);
	close(there[1]);
	waitpid(pid, NULL, 0);
}

int main(void)
{
	const struct CMUnitTest processes[] = {
		cmocka_unit_test(each_refusal_names_its_cause_and_the_fix),
		cmocka_unit_test(a_name_cannot_pass_for_other_fields),
		cmocka_unit_test(mappings_keep_awkward_paths_and_drop_repeats),
		cmocka_unit_test(an_idle_thread_that_a_check_finds_moved_is_looked_at_again),
	};
	return cmocka_run_group_tests(processes, NULL, NULL);
}
