#include "report/analysis/labels.h"
#include "report/formats/html/data.h"
#include "report/formats/json.h"
#include "report/text/frame_text.h"

enum {
	MAX_NODES = 12
};

enum node_kind {
	OF_THREAD,
	OF_PROCESS,
	OF_OBJECT,
};

struct drawing {
	const struct look *look;
	struct map numbers, involved;
	struct text nodes, edges;
	VEC(int64_t) queue; // threads whose waits are still to be followed
	bool cut;
};

static void describe(const struct drawing *drawing, enum node_kind kind, int64_t key,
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
		const struct look_thread *seen = &drawing->look->threads.at[key];
		const struct frame_row *frame = stack_own_frame(profile, seen->sample.stack);
		write_thread_title(title, profile, seen->thread);
		if (!frame)
			return;
		frame_add_name(detail, frame, 60);
		text_char(detail, ' ');
		frame_add_place(detail, frame);
	}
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
	scoped_text title = { 0 }, detail = { 0 };
	describe(drawing, kind, key, &title, &detail);
	json_open(&drawing->nodes, NULL, '{');
	json_string(&drawing->nodes, "title", title.at);
	json_string(&drawing->nodes, "detail", detail.at);
	json_boolean(&drawing->nodes, "involved",
		     kind == OF_THREAD && map_get(&drawing->involved, (uint64_t)key, 0));
	json_close(&drawing->nodes, '}');
	if (kind == OF_THREAD)
		vec_push(&drawing->queue, key);
	return index;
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
	if (to < 0)
		return;
	scoped_text label = { 0 };
	text_printable(&label, wait->description ?: "waits");
	json_open(&drawing->edges, NULL, '{');
	json_integer(&drawing->edges, "from", from);
	json_integer(&drawing->edges, "to", to);
	json_string(&drawing->edges, "label", label.at);
	json_boolean(&drawing->edges, "proved",
		     wait->certainty != CERTAINTY_LIKELY && wait->certainty != CERTAINTY_POSSIBLE);
	json_close(&drawing->edges, '}');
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

void write_graph_data(struct text *out, const struct look *look)
{
	struct drawing drawing = { .look = look };
	vec_each(finding, &look->findings) {
		const char *list = (*finding)->threads;
		for (const struct thread_row *thread;
		     (thread = profile_next_thread(look->profile, &list));)
			map_put(&drawing.involved, (uint64_t)thread->thread, 0, 1);
	}
	vec_each(seen, &look->threads)
		if (seen->waits.len &&
		    map_get(&drawing.involved, (uint64_t)seen->thread->thread, 0))
			follow(&drawing, seen->thread->thread);
	vec_each(seen, &look->threads)
		if (seen->waits.len && seen->waits.at[0].holder_process)
			follow(&drawing, seen->thread->thread);
	text_printf(out, ", \"nodes\": [%s], \"edges\": [%s]", text_string(&drawing.nodes),
		    text_string(&drawing.edges));
	json_boolean(out, "graphIsCut", drawing.cut);
	map_fini(&drawing.numbers);
	map_fini(&drawing.involved);
	text_fini(&drawing.nodes);
	text_fini(&drawing.edges);
	vec_fini(&drawing.queue);
}
