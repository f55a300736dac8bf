#include "report/formats/html/stack_data.h"

#include "report/formats/json.h"
#include "report/text/frame_text.h"

struct page_stack {
	int64_t shown, drawn, charge; // the last is an index plus 1, or 0
};

struct numbered_stack {
	uint32_t process, number;
};

void page_stacks_init(struct page_stacks *stacks, struct fold *fold)
{
	*stacks = (struct page_stacks){ 0 };
	ownership_init(&stacks->ownership, fold->profile);
	picture_init(&stacks->picture, fold, &stacks->ownership);
	function_index_init(&stacks->functions, fold->profile);
	stacks->latest =
		must_calloc(fold->profile->tables[TABLE_STACKS].len + 1, sizeof(*stacks->latest));
}

void page_stacks_fini(struct page_stacks *stacks)
{
	picture_fini(&stacks->picture);
	ownership_fini(&stacks->ownership);
	function_index_fini(&stacks->functions);
	free(stacks->latest);
	map_fini(&stacks->numbers);
	map_fini(&stacks->charge_numbers);
	vec_fini(&stacks->all);
	vec_fini(&stacks->charges);
}

int64_t page_stacks_number(struct page_stacks *stacks, const struct sample_row *sample)
{
	int64_t process = profile_thread(stacks->ownership.profile, sample->thread)->process;
	struct numbered_stack *latest = &stacks->latest[sample->stack];
	if (latest->process == (uint32_t)process)
		return latest->number;
	const struct charge *charge = &stacks->ownership.stacks[sample->stack];
	struct page_stack stack = { stacks->picture.fold->shown[sample->stack],
				    .drawn = picture_stack(&stacks->picture, sample) };
	bool added = false;
	if (charge->own)
		stack.charge =
			(int64_t)map_number(&stacks->charge_numbers, frame_line_key(charge->own),
					    (uintptr_t)charge->call, &added);
	if (added)
		vec_push(&stacks->charges, charge);
	uint64_t number =
		map_number(&stacks->numbers, (uint64_t)stack.shown << 32 | (uint64_t)stack.drawn,
			   (uint64_t)stack.charge, &added);
	if (added)
		vec_push(&stacks->all, stack);
	*latest = (struct numbered_stack){ (uint32_t)process, (uint32_t)number - 1 };
	return latest->number;
}

static void write_printable(struct text *out, const char *string)
{
	scoped_text printable = { 0 };
	text_printable_cut(&printable, string ?: "", 1000);
	json_string(out, NULL, printable.at);
}

static void write_function(struct text *out, const char *label, const char *name,
			   const struct frame_row *frame, const char *module)
{
	json_open(out, NULL, '[');
	json_string(out, NULL, *label ? label : "?");
	json_string(out, NULL, frame ? frame_kind_words[frame->kind] : "gpu");
	write_printable(out, starts_with(label, name) ? NULL : name);
	write_printable(out, frame ? frame->file : NULL);
	write_printable(out, module);
	json_close(out, ']');
}

// The made-up frames of the picture come last, and each is a function of its own.
static void write_functions(struct text *out, const struct page_stacks *stacks)
{
	const struct fold *fold = stacks->picture.fold;
	json_open(out, "functions", '[');
	vec_each(function, &stacks->functions.all)
		write_function(out, function->label, function->name, function->frame,
			       function->frame ? frame_module_term(fold->profile, function->frame)
					       : NULL);
	vec_each(frame, &fold->frames) {
		scoped_text label = { 0 };
		frame_add_label(&label, frame);
		write_function(out, text_string(&label), "", frame, NULL);
	}
	json_close(out, ']');
}

static void write_numbers(struct spool *spool, bool is_first, const int64_t *numbers, size_t count)
{
	spool_drain(spool);
	for (size_t i = 0; i < count; i++) {
		text_add(&spool->text, is_first && !i ? "" : ",");
		text_int(&spool->text, MAX(numbers[i], 0));
	}
}

void write_stack_data(struct spool *spool, const struct page_stacks *stacks)
{
	struct text *out = &spool->text;
	const struct fold *fold = stacks->picture.fold;
	write_functions(out, stacks);
	json_open(out, "charges", '[');
	vec_each(charge, &stacks->charges) {
		json_open(out, NULL, '[');
		json_integer(out, NULL, (*charge)->own->frame);
		write_printable(out, (*charge)->call);
		json_close(out, ']');
	}
	text_add(out, "], \"frames\": [0,0");
	table_each(frame_row, frame, &fold->profile->tables[TABLE_FRAMES])
		write_numbers(spool, false,
			      (int64_t[]){ stacks->functions.of_frame[frame->frame], frame->line },
			      2);
	for (size_t i = 0; i < fold->frames.len; i++)
		write_numbers(spool, false,
			      (int64_t[]){ (int64_t)(stacks->functions.all.len + i), 0 }, 2);
	text_add(out, "], \"stacks\": [");
	vec_each(stack, &fold->stacks)
		write_numbers(spool, stack == fold->stacks.at,
			      (int64_t[]){ stack->parent, stack->frame }, 2);
	text_add(out, "], \"trios\": [");
	vec_each(stack, &stacks->all)
		write_numbers(spool, stack == stacks->all.at,
			      (int64_t[]){ stack->shown, stack->drawn, stack->charge }, 3);
	text_char(out, ']');
}
