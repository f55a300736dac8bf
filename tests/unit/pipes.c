// Which pipe, and whose descriptor, a deadlock is blamed on.
#include "tests/unit/scene.h"

// Rows leave out what they need not say.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// clang-format off
#define END(process, number) { .pid = (process), .fd = (number) }
#define READS(id, pipe, ...) { .tid = (id), ON_FILE(pipe_read, pipe, HOLDERS(PROVED, __VA_ARGS__)) }
#define WRITES(id, pipe, ...) { .tid = (id), ON_FILE(pipe_write, pipe, HOLDERS(PROVED, __VA_ARGS__)) }
#define PARENT_OF(pid) { .tid = 10, .wait = { .kind = &wait_child, BY_PROCESS(pid) } }
#define SIBLINGS { { .pid = 20, .parent_pid = 10 }, { .pid = 30, .parent_pid = 10 } }

// `expected` is the cause and the summary.
static const struct scene scenes[] = {
	{ "the first pipe of a pipeline",
	  "leaked-descriptor: thread 30 never gets end-of-file from a pipe, because process 10 (app) still has a write end as fd 4",
	  { PARENT_OF(20), READS(20, 2, END(30, 1)), READS(30, 1, END(10, 4)) }, SIBLINGS },
	{ "a younger worker",
	  "leaked-descriptor: thread 20 never gets end-of-file from a pipe, because process 30 (app) inherited a write end as fd 4",
	  { PARENT_OF(20), READS(20, 1, END(30, 4)), READS(30, 2, END(10, 6)) }, SIBLINGS },
	{ "an older one that feeds it",
	  "leaked-descriptor: thread 20 never gets end-of-file from a pipe, because process 10 (app) still has a write end as fd 4",
	  { PARENT_OF(30), READS(20, 1, END(10, 4)), READS(30, 2, END(20, 6)) }, SIBLINGS },
	{ "two that forgot",
	  "leaked-descriptor: thread 20 never gets end-of-file from a pipe, because process 10 (app) still has a write end as fd 4, and its own process still has a write end as fd 5",
	  { PARENT_OF(20), READS(20, 1, END(10, 4), END(20, 5)) }, SIBLINGS },
	{ "the last of two full pipes",
	  "undrained-pipe: thread 30 has filled pipe, and process 10 (app) waits for a child to exit before reading",
	  { PARENT_OF(20), WRITES(20, 1, END(30, 0)), WRITES(30, 2, END(10, 5)) }, SIBLINGS },
	{ "both read",
	  "wait-cycle: thread 10 reads from a pipe, and process 20 (app) does not write, as it waits to read too",
	  { READS(10, 1, END(20, 1)), READS(20, 2, END(10, 4)) }, SIBLINGS },
	{ "both ends of a socket, in one process",
	  "wait-cycle: thread 10 reads from a socket, and thread 11 at the other end does not write, as it waits to read too",
	  { { .tid = 10, ON_FILE(socket_read, 1, BY_PROCESS(10), .peer_inode = 2) },
	    { .tid = 11, ON_FILE(socket_read, 2, BY_PROCESS(10), .peer_inode = 1) } } },
	{ "two sockets are no such pair",
	  "wait-cycle: 2 threads wait for each other: thread 10 reads from a socket, and thread 20 reads from a socket",
	  { { .tid = 10, ON_FILE(socket_read, 1, BY_PROCESS(20), .peer_inode = 2) },
	    { .tid = 20, ON_FILE(socket_read, 3, BY_PROCESS(10), .peer_inode = 4) } } },
};
// clang-format on

static void blame(void **state)
{
	for (const struct scene *scene = scenes; scene < scenes + ARRAY_SIZE(scenes); scene++) {
		scoped(diagnosis_fini) struct diagnosis diagnosis = { 0 };
		judge_scene(scene, &diagnosis);
		scoped_text got = { 0 };
		vec_each(finding, &diagnosis.findings)
			text_printf(&got, "%s: %s", finding->cause, finding->summary.at);
		if (!same_string(got.at, scene->expected))
			fail_msg("%s: \"%s\"", scene->title, text_string(&got));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(blame) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
