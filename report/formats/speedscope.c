#include "report/formats/speedscope.h"

#include "report/analysis/fold.h"
#include "report/analysis/labels.h"
#include "report/formats/json.h"
#include "report/text/frame_text.h"

struct step {
	int64_t stack, weight_ns;
};

struct steps {
	struct step *at;
	size_t len, cap;
};

// Returns each frame's index in the file. Index 0 stands for a sample with no stack.
static int64_t *write_frames(struct text *out, const struct profile *profile)
{
	int64_t *indexes = must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*indexes));
	scoped(map_fini) struct map numbers = { 0 };
	json_open(out, "shared", '{');
	json_open(out, "frames", '[');
	text_add(out, "{\"name\": \"[no stack]\"}");
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES]) {
		bool added;
		indexes[frame->frame] = (int64_t)map_number(&numbers, (uintptr_t)frame->function,
							    (uintptr_t)frame->file, &added);
		if (!added)
			continue;
		scoped_text label = { 0 };
		frame_add_label(&label, frame);
		json_open(out, NULL, '{');
		json_string(out, "name", label.at);
		if (frame->file)
			json_string(out, "file", frame->file);
		json_close(out, '}');
	}
	text_add(out, "]}");
	return indexes;
}

static void write_thread(struct text *out, const struct fold *fold, const int64_t *indexes,
			 const struct thread_row *thread, const struct steps *steps)
{
	scoped_text name = { 0 };
	write_thread_title(&name, fold->profile, thread);
	json_open(out, NULL, '{');
	json_string(out, "type", "sampled");
	json_string(out, "name", name.at);
	json_string(out, "unit", "nanoseconds");
	json_open(out, "samples", '[');
	scoped_vec VEC(int64_t) path = { 0 };
	int64_t total_ns = 0;
	vec_each(step, steps) {
		json_open(out, NULL, '[');
		for (int64_t at = step->stack; at || !path.len; at = fold_parent(fold, at))
			vec_push(&path, indexes[fold->stacks.at[at].frame]);
		while (path.len)
			json_integer(out, NULL, path.at[--path.len]);
		json_close(out, ']');
		total_ns = sum_ns(total_ns, step->weight_ns);
	}
	json_close(out, ']');
	json_open(out, "weights", '[');
	vec_each(step, steps)
		json_integer(out, NULL, step->weight_ns);
	json_close(out, ']');
	json_integer(out, "startValue", 0);
	json_integer(out, "endValue", total_ns);
	json_close(out, '}');
}

void write_speedscope(struct spool *spool, const struct profile *profile, enum view view)
{
	struct text *out = &spool->text;
	scoped(fold_fini) struct fold fold;
	fold_init(&fold, profile);
	scoped_free struct steps *threads =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(*threads));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t weight_ns = view_weight_ns(profile, sample, view);
		if (weight_ns)
			vec_push(&threads[sample->thread],
				 { fold.shown[sample->stack], weight_ns });
	}
	json_open(out, NULL, '{');
	// speedscope knows its format by this name, and fetches nothing.
	json_string(out, "$schema", "https://www.speedscope.app/file-format-schema.json");
	json_string(out, "exporter", "psamp " PSAMP_VERSION);
	json_string(out, "name", profile_meta(profile, "command") ?: "psamp");
	scoped_free int64_t *indexes = write_frames(out, profile);
	json_open(out, "profiles", '[');
	bool any = false;
	table_each(thread_row, thread, &profile->tables[TABLE_THREADS]) {
		if (!threads[thread->thread].len)
			continue;
		text_add(out, any ? ",\n" : "\n");
		any = true;
		write_thread(out, &fold, indexes, thread, &threads[thread->thread]);
		vec_fini(&threads[thread->thread]);
		spool_drain(spool);
	}
	text_add(out, "]}\n");
}
