#include "report/analysis/function_index.h"

#include "report/text/frame_text.h"

enum {
	LABEL_COLUMNS = 400
};

static void add(struct function_index *index, const struct frame_row *frame, bool is_kernel)
{
	scoped_text label = { 0 };
	frame_add_label(&label, frame);
	vec_push(&index->all, { is_kernel ? NULL : frame, frame_name(frame),
				strings_intern(&index->strings, text_string(&label)) });
}

// A Python function by its folder too, and any other by its whole name.
static const char *longer_label(struct function_index *index,
				const struct indexed_function *function)
{
	scoped_text label = { 0 };
	text_printable_cut(&label, function->name, LABEL_COLUMNS);
	const char *file = function->frame && function->frame->kind == FRAME_PYTHON
				   ? function->frame->file
				   : NULL;
	if (file) {
		const char *tail = path_base(file);
		for (tail -= tail > file; tail > file && tail[-1] != '/';)
			tail--;
		text_add(&label, " (");
		text_printable_cut(&label, tail, LABEL_COLUMNS);
		text_char(&label, ')');
	}
	return strings_intern(&index->strings, text_string(&label));
}

// Kernels are told apart only from each other, so that their labels do not depend on which of the
// host's functions a sample happens to meet.
static void tell_apart(struct function_index *index)
{
	scoped(map_fini) struct map counts = { 0 };
	vec_each(function, &index->all)
		map_put(&counts, (uintptr_t)function->label, !function->frame,
			map_get(&counts, (uintptr_t)function->label, !function->frame) + 1);
	vec_each(function, &index->all)
		if (map_get(&counts, (uintptr_t)function->label, !function->frame) > 1)
			function->label = longer_label(index, function);
}

static void add_kernel(struct function_index *index, const char *name)
{
	if (map_get(&index->kernels, (uintptr_t)name, 0))
		return;
	add(index, &(struct frame_row){ .function = name }, true);
	map_put(&index->kernels, (uintptr_t)name, 0, index->all.len);
}

void function_index_init(struct function_index *index, const struct profile *profile)
{
	*index = (struct function_index){
		.of_frame = must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(uint32_t))
	};
	scoped(map_fini) struct map numbers = { 0 };
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES]) {
		const char *path = profile_frame_module(profile, frame);
		const char *module = path ? strings_intern(&index->strings, path_base(path)) : NULL;
		// Static functions of the same name in two files are two functions.
		bool added;
		index->of_frame[frame->frame] =
			(uint32_t)map_number(&numbers, (uintptr_t)frame->function,
					     (uintptr_t)module * 31 + (uintptr_t)frame->file,
					     &added) -
			1;
		if (added)
			add(index, frame, false);
	}
	table_scan_each(gpu_kernel_row, kernel, &profile->tables[TABLE_GPU_KERNELS])
		add_kernel(index, kernel->kernel);
	table_scan_each(gpu_counter_row, counter, &profile->tables[TABLE_GPU_COUNTERS])
		add_kernel(index, counter->kernel);
	tell_apart(index);
}

void function_index_fini(struct function_index *index)
{
	vec_fini(&index->all);
	free(index->of_frame);
	map_fini(&index->kernels);
	strings_fini(&index->strings);
}

size_t function_index_kernel(const struct function_index *index, const char *name)
{
	return map_get(&index->kernels, (uintptr_t)name, 0) - 1;
}

const char *function_index_kernel_label(const struct function_index *index, const char *name)
{
	return vec_item(&index->all, function_index_kernel(index, name))->label;
}
