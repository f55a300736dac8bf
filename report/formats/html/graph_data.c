#include "report/analysis/chain.h"
#include "report/analysis/labels.h"
#include "report/analysis/rank_groups.h"
#include "report/analysis/tasks.h"
#include "report/formats/html/data.h"
#include "report/formats/json.h"
#include "report/text/frame_list.h"
#include "report/text/frame_text.h"

enum {
	MAX_NODES = 12,
	MAX_OTHERS = 200, // threads that wait and have no room in the picture
};

enum node_kind {
	OF_THREAD,
	OF_PROCESS,
	OF_OBJECT,
	OF_TASK, // by its place in the look
};

struct drawing {
	const struct look *look;
	struct map numbers, involved;
	struct text nodes, edges, others, stacks;
	struct map stack_numbers, listed;
	VEC(int64_t) queue; // threads whose waits are still to be followed
	bool cut;
};

static void describe(const struct drawing *drawing, enum node_kind kind, int64_t key, int64_t stack,
		     struct text *title, struct text *detail)
{
	const struct profile *profile = drawing->look->profile;
	if (kind == OF_PROCESS) {
		write_process_title(title, profile, profile_process(profile, key));
		text_add(detail, "any of its threads");
	} else if (kind == OF_OBJECT) {
		const struct object_row *object = profile_object(profile, key);
		text_printable(title, object->name ?: object->kind ?: "");
		text_add(detail, "no known holder");
	} else {
		const struct frame_row *frame = stack_own_frame(profile, stack);
		if (kind == OF_TASK)
			text_printable(title, drawing->look->tasks.at[key]->name ?: "");
		else
			write_thread_title(title, profile, drawing->look->threads.at[key].thread);
		if (!frame)
			return;
		frame_add_name(detail, frame, 60);
		text_char(detail, ' ');
		frame_add_place(detail, frame);
	}
}

// Equal stacks are written once.
static int64_t stack_number(struct drawing *drawing, int64_t stack)
{
	bool added;
	int64_t number =
		(int64_t)map_number(&drawing->stack_numbers, (uint64_t)stack, 0, &added) - 1;
	scoped_text frames = { 0 };
	if (added) {
		write_frame_list(&frames, drawing->look, stack, false);
		json_string(&drawing->stacks, NULL, frames.at);
	}
	return number;
}

static void write_node(struct drawing *drawing, struct text *list, enum node_kind kind, int64_t key,
		       int64_t stack)
{
	scoped_text title = { 0 }, detail = { 0 };
	describe(drawing, kind, key, stack, &title, &detail);
	json_open(list, NULL, '{');
	json_string(list, "title", title.at);
	json_string(list, "detail", detail.at);
	json_boolean(list, "involved",
		     kind == OF_TASK ||
			     (kind == OF_THREAD && map_get(&drawing->involved, (uint64_t)key, 0)));
	json_integer(list, "thread", kind == OF_THREAD ? key : 0);
	json_integer(list, "process", kind == OF_PROCESS ? key : 0);
	json_integer(list, "stack", stack ? stack_number(drawing, stack) : UNKNOWN);
	json_close(list, '}');
}

// That of a whole process is its main thread's.
static int64_t stack_of(const struct look *look, enum node_kind kind, int64_t key)
{
	if (kind == OF_TASK)
		return look->tasks.at[key]->stack;
	vec_each(seen, &look->threads)
		if (seen->sample.thread &&
		    (kind == OF_THREAD ? seen->sample.thread == key
				       : kind == OF_PROCESS && seen->process->process == key))
			return seen->sample.stack;
	return 0;
}

// Its index, or -1 if the picture is full.
static int64_t node_of(struct drawing *drawing, enum node_kind kind, int64_t key)
{
	bool added;
	if (drawing->numbers.len >= MAX_NODES && !map_get(&drawing->numbers, kind, (uint64_t)key)) {
		drawing->cut = true;
		return -1;
	}
	int64_t index = (int64_t)map_number(&drawing->numbers, kind, (uint64_t)key, &added) - 1;
	if (!added)
		return index;
	write_node(drawing, &drawing->nodes, kind, key, stack_of(drawing->look, kind, key));
	if (kind == OF_THREAD)
		vec_push(&drawing->queue, key);
	return index;
}

static void write_edge(struct drawing *drawing, int64_t from, int64_t to, const char *words,
		       bool is_proved)
{
	if (from < 0 || to < 0)
		return;
	scoped_text label = { 0 };
	text_printable(&label, words ?: "waits");
	json_open(&drawing->edges, NULL, '{');
	json_integer(&drawing->edges, "from", from);
	json_integer(&drawing->edges, "to", to);
	json_string(&drawing->edges, "label", label.at);
	json_boolean(&drawing->edges, "proved", is_proved);
	json_close(&drawing->edges, '}');
}

static void add_edge(struct drawing *drawing, const struct wait_row *wait)
{
	int64_t from = node_of(drawing, OF_THREAD, wait->thread), to = -1;
	if (wait->holder_thread)
		to = node_of(drawing, OF_THREAD, wait->holder_thread);
	else if (wait->holder_process)
		to = node_of(drawing, OF_PROCESS, wait->holder_process);
	else if (map_get(&drawing->involved, (uint64_t)wait->thread, 0))
		to = node_of(drawing, OF_OBJECT, wait->object);
	write_edge(drawing, from, to, wait->description,
		   wait->certainty != CERTAINTY_LIKELY && wait->certainty != CERTAINTY_POSSIBLE);
}

// Those of findings whose parties are no threads.
static void add_tasks(struct drawing *drawing)
{
	const struct look *look = drawing->look;
	for (size_t i = 0; i < look->tasks.len && !drawing->cut; i++) {
		const struct task_row *task = look->tasks.at[i];
		if (!task->finding || !task_roams(task))
			continue;
		int64_t from = node_of(drawing, OF_TASK, (int64_t)i);
		const struct task_row *holder = look_task_holder(look, task);
		for (size_t other = 0; holder && other < look->tasks.len; other++)
			if (look->tasks.at[other] == holder)
				write_edge(drawing, from, node_of(drawing, OF_TASK, (int64_t)other),
					   task->awaits, false);
	}
}

// Depth first, so that the threads of a cycle come one after another.
static void follow(struct drawing *drawing, int64_t thread)
{
	node_of(drawing, OF_THREAD, thread);
	while (drawing->queue.len) {
		const struct look_thread *seen =
			&drawing->look->threads.at[drawing->queue.at[--drawing->queue.len]];
		vec_each(wait, &seen->waits)
			add_edge(drawing, wait);
	}
}

// Every rank, and then those that the picture had no room for.
static void list_others(struct drawing *drawing)
{
	scoped(rank_groups_fini) struct rank_groups groups;
	rank_groups_init(&groups, drawing->look);
	vec_each(group, &groups) {
		vec_each(rank, &group->ranks) {
			if (!rank->sample.thread)
				continue;
			write_node(drawing, &drawing->others, OF_THREAD, rank->sample.thread,
				   rank->sample.stack);
			map_put(&drawing->listed, (uint64_t)rank->sample.thread, 0, 1);
		}
	}
	size_t count = 0;
	vec_each(seen, &drawing->look->threads) {
		uint64_t key = (uint64_t)seen->sample.thread;
		if (key && drawing->cut && seen->waits.len &&
		    (seen->waits.at[0].holder_process || map_get(&drawing->involved, key, 0)) &&
		    !map_get(&drawing->numbers, OF_THREAD, key) &&
		    !map_get(&drawing->listed, key, 0) && count++ < MAX_OTHERS)
			write_node(drawing, &drawing->others, OF_THREAD, seen->sample.thread,
				   seen->sample.stack);
	}
}

void write_graph_data(struct text *out, const struct look *look)
{
	struct drawing drawing = { .look = look };
	scoped_vec struct seen_list parties = { 0 };
	vec_each(finding, &look->findings) {
		parties.len = 0;
		list_parties(look, *finding, &parties);
		vec_each(seen, &parties)
			map_put(&drawing.involved, (uint64_t)(*seen)->thread->thread, 0, 1);
	}
	add_tasks(&drawing);
	vec_each(seen, &look->threads)
		if (seen->waits.len &&
		    map_get(&drawing.involved, (uint64_t)seen->thread->thread, 0))
			follow(&drawing, seen->thread->thread);
	vec_each(seen, &look->threads)
		if (seen->waits.len && seen->waits.at[0].holder_process)
			follow(&drawing, seen->thread->thread);
	text_printf(out, ", \"nodes\": [%s], \"edges\": [%s]", text_string(&drawing.nodes),
		    text_string(&drawing.edges));
	list_others(&drawing);
	text_printf(out, ", \"others\": [%s], \"lastStacks\": [%s]", text_string(&drawing.others),
		    text_string(&drawing.stacks));
	json_boolean(out, "graphIsCut", drawing.cut);
	map_fini(&drawing.numbers);
	map_fini(&drawing.involved);
	text_fini(&drawing.nodes);
	text_fini(&drawing.edges);
	text_fini(&drawing.others);
	text_fini(&drawing.stacks);
	map_fini(&drawing.stack_numbers);
	map_fini(&drawing.listed);
	vec_fini(&drawing.queue);
}
