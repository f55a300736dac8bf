#include "report/analysis/fold.h"

// Calls, evaluation and the C API. What has a purpose of its own, such as time_sleep or
// gc_collect_main, stays, and so does the code of a program that has the interpreter linked in.
static bool is_plumbing_name(const char *name, const char *module_name)
{
	static const char *const prefixes[] = {
		"Py",
		"_Py",
		"_PY",
		"_TAIL_CALL_",
		"pymain_",
		"pyrun_",
		"run_mod",
		"run_eval_code_obj",
		"cfunction_",
		"method_",
		"slot_",
		"wrap_",
		"wrapperdescr_",
		"call_function",
		"call_method",
		"call_unbound",
		"do_call_core",
		"function_code_fastcall",
		"trace_call_function",
		"type_call",
		"object_vacall",
		"callmethod",
		"gen_send",
		"gen_iternext",
		"t_bootstrap",
		"thread_run",
		"pythread_wrapper",
		"context_run",
		"builtin_exec",
		"builtin_eval",
		"builtin___",
		"import_find_and_load",
		"import_name",
		"partial_",
		"property_descr_get",
		"long_",
		"float_",
		"object_",
		"pymalloc_",
		"rangeiter_",
		"listiter_",
		"tupledealloc",
		"list_dealloc",
		"subtype_",
		"frame_dealloc",
		"lookdict",
		"insertdict",
		"binary_op",
		"binary_iop",
	};
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (starts_with(name, prefixes[i]))
			return true;
	bool is_unnamed = starts_with(name, module_name) && name[strlen(module_name)] == '+';
	return is_unnamed || strstr(name, "vectorcall");
}

static bool is_plumbing(const struct profile *profile, const struct frame_row *frame)
{
	const struct module_row *module = profile_module(profile, frame->module);
	const char *file = frame->file ?: "";
	bool is_basic_type = strstr(file, "/Objects/") || strstr(file, "/Include/") ||
			     ends_with(file, "/Python/ceval.c");
	return module && module->interpreter &&
	       (!frame->function || is_basic_type ||
		is_plumbing_name(frame->function, path_base(module->path ?: "")));
}

struct folding {
	int64_t folded;
	bool has_python;
	bool in_plumbing; // its innermost function is, and so is all that is inlined there
};

void fold_init(struct fold *fold, const struct profile *profile)
{
	size_t count = profile->tables[TABLE_STACKS].len;
	*fold = (struct fold){ .profile = profile,
			       .shown = must_calloc(count + 1, sizeof(int64_t)) };
	vec_extend(&fold->stacks, 1);
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS])
		vec_push(&fold->stacks, *stack);
	scoped_free bool *plumbing =
		must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*plumbing));
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		plumbing[frame->frame] = is_plumbing(profile, frame);

	scoped_free struct folding *all = must_calloc(count + 1, sizeof(*all));
	scoped(map_fini) struct map added = { 0 };
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS]) {
		const struct folding *parent = &all[stack->parent];
		struct folding *own = &all[stack->stack];
		int64_t kind = profile_frame(profile, stack->frame)->kind;
		own->has_python = parent->has_python || kind == FRAME_PYTHON;
		own->in_plumbing =
			kind == FRAME_INLINE ? parent->in_plumbing : plumbing[stack->frame];
		if (own->in_plumbing || plumbing[stack->frame]) {
			own->folded = parent->folded;
		} else if (parent->folded == stack->parent) {
			own->folded = stack->stack;
		} else {
			bool is_new;
			own->folded =
				(int64_t)(count + map_number(&added, (uint64_t)parent->folded,
							     (uint64_t)stack->frame, &is_new));
			if (is_new)
				vec_push(&fold->stacks,
					 { own->folded, parent->folded, stack->frame });
		}
		fold->shown[stack->stack] = own->has_python ? own->folded : stack->stack;
	}
}

void fold_fini(struct fold *fold)
{
	vec_fini(&fold->stacks);
	free(fold->shown);
}
