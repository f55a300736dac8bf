// A snapshot written as a row of a table. Process 10 has threads 10 to 19, and so on.
#pragma once

#include "diagnose/judge.h"
#include "tests/unit/unit.h"

// Unless it says otherwise, a thread has been asleep with no timeout since time 0, and the look is
// a recording's, a minute later. A thread's `check` is what the judge gets if it asks.
struct scene {
	const char *title;
	// "VERDICT", then "; KIND CAUSE CERTAINTY TID..." for each finding, and "?" if in doubt.
	const char *expected;
	struct snapshot_thread threads[9];
	struct snapshot_process processes[2]; // only those with something to say
	struct snapshot known;
};

// clang-format off
#define PID(tid) ((tid) / 10 * 10)
#define HOLDERS(sure, ...) .certainty = CERTAINTY_##sure, \
	.holders = { (struct holder[]){ __VA_ARGS__ }, ARRAY_SIZE(((struct holder[]){ __VA_ARGS__ })) }
#define BY_THREAD(tid) .owner = (tid), HOLDERS(PROVED, { PID(tid), (tid) })
#define BY_PROCESS(pid) HOLDERS(PROVED, { (pid), 0 })
#define ON(what, object, ...) .wait = { .kind = &wait_##what, .address = (object), __VA_ARGS__ }
#define ON_FILE(what, object, ...) .wait = { .kind = &wait_##what, .inode = (object), __VA_ARGS__ }
#define CATCHES(signal) .caught_signals = UINT64_C(1) << ((signal) - 1)
// clang-format on

static inline void add_actor(struct snapshot *snapshot, const struct scene *scene,
			     struct snapshot_thread thread)
{
	if (!snapshot->processes.len || vec_last(&snapshot->processes).pid != PID(thread.tid)) {
		struct snapshot_process process = { .pid = PID(thread.tid) };
		for (size_t i = 0; i < ARRAY_SIZE(scene->processes); i++)
			if (scene->processes[i].pid == process.pid)
				process = scene->processes[i];
		process.name = "app";
		process.live_children = (struct ids){ 0 };
		for (size_t i = 0; i < ARRAY_SIZE(scene->processes); i++)
			if (scene->processes[i].pid == process.pid)
				vec_each(child, &scene->processes[i].live_children)
					vec_push(&process.live_children, *child);
		vec_push(&snapshot->processes, process);
	}
	thread.state = thread.state ?: STATE_SLEEPING;
	thread.wait.timeout_ns = thread.wait.timeout_ns ?: FOREVER;
	thread.wait.fd = thread.wait.inode ? 3 : -1;
	thread.wait.in_memory = thread.wait.address;
	thread.check = (struct thread_check){ 0 };
	vec_push(&vec_last(&snapshot->processes).threads, thread);
}

// As sampler/collect/ does it.
static inline void judge_scene(const struct scene *scene, struct diagnosis *diagnosis)
{
	scoped(snapshot_fini) struct snapshot snapshot = scene->known;
	snapshot.time_ns = snapshot.time_ns ?: 60 * SECOND;
	for (const struct snapshot_thread *thread = scene->threads; thread->tid; thread++)
		add_actor(&snapshot, scene, *thread);
	snapshot_link(&snapshot);
	for (judge(&snapshot, diagnosis); diagnosis->questions.len; judge(&snapshot, diagnosis)) {
		vec_each(question, &diagnosis->questions) {
			const struct snapshot_thread *given = scene->threads;
			while (given->tid != question->tid)
				given++;
			struct thread_check *check = &snapshot_thread(&snapshot, given->tid)->check;
			*check = given->check;
			check->is_done = true;
		}
	}
}

static inline void check_scenes(const struct scene *scenes, size_t count)
{
	size_t wrong = 0;
	for (const struct scene *scene = scenes; scene < scenes + count; scene++) {
		scoped(diagnosis_fini) struct diagnosis diagnosis = { 0 };
		judge_scene(scene, &diagnosis);
		scoped_text got = { 0 };
		text_add(&got, verdict_words[diagnosis.verdict]);
		vec_each(finding, &diagnosis.findings) {
			text_printf(&got, "; %s %s %s", verdict_words[finding->kind],
				    finding->cause, certainty_words[finding->certainty]);
			vec_each(tid, &finding->tids)
				text_printf(&got, " %d", *tid);
			vec_each(guess, &finding->guesses)
				text_printf(&got, " %d>%d", guess->waiter, guess->holder.tid);
		}
		text_add(&got, diagnosis.in_doubt ? "?" : "");
		if (!same_string(got.at, scene->expected) && ++wrong)
			print_error("%s: \"%s\", and not \"%s\"\n", scene->title, got.at,
				    scene->expected);
	}
	assert_int_equal(wrong, 0);
}
