#include "symbolize/names/rename.h"

#include "core/stack_builder.h"
#include "symbolize/elf/module_internal.h"
#include "symbolize/runtimes/runtimes.h"

struct renaming {
	struct profile *profile;
	struct module_cache *cache;
	VEC(struct module *) modules; // by key, opened on demand
	VEC(int64_t) new_stacks;      // by old key
	struct stack_builder builder;
	struct name_list names;
	bool improve;
};

static struct module *module_of(struct renaming *renaming, int64_t key)
{
	struct module **module = &renaming->modules.at[key];
	if (!*module) {
		*module = module_reopen(renaming->cache, profile_module(renaming->profile, key));
		module_name_address(*module, 0, &renaming->profile->strings, &renaming->names);
	}
	return *module;
}

static bool is_improved(const struct renaming *renaming, const struct module *module)
{
	return renaming->improve && (module->debug.image || module->downloaded.image);
}

static int64_t push_frame(struct renaming *renaming, int64_t stack, struct frame_row frame)
{
	bool is_code = frame.module && (frame.kind == FRAME_NATIVE || frame.kind == FRAME_INLINE);
	struct module *module = is_code && (renaming->improve || !frame.function)
					? module_of(renaming, frame.module)
					: NULL;
	struct stack_builder *builder = &renaming->builder;
	if (!module || (frame.function && !is_improved(renaming, module)))
		return stack_builder_push(builder, stack, stack_builder_frame(builder, &frame));
	// Its function's own frame brings the inlined ones back.
	if (frame.kind == FRAME_INLINE)
		return stack;
	module_name_address(module, (uint64_t)frame.address, &renaming->profile->strings,
			    &renaming->names);
	vec_each(name, &renaming->names) {
		struct frame_row named = { 0,	       name->kind,   name->function, name->file,
					   name->line, frame.module, frame.address,  NULL };
		stack = stack_builder_push(builder, stack, stack_builder_frame(builder, &named));
	}
	return stack;
}

static void note_problem(const struct diagnostic_row *problem, void *profile)
{
	profile_diagnose(profile, problem->code, problem->count, problem->message);
}

bool profile_rename(struct profile *profile, const struct debug_options *options, bool improve)
{
	struct renaming renaming = { .profile = profile,
				     .cache = module_cache_new(options),
				     .builder.profile = profile,
				     .improve = improve };
	module_cache_use_tables(renaming.cache, runtimes_open_tables);
	struct table frames = profile->tables[TABLE_FRAMES], stacks = profile->tables[TABLE_STACKS];
	table_init(&profile->tables[TABLE_FRAMES], frames.schema);
	table_init(&profile->tables[TABLE_STACKS], stacks.schema);
	vec_extend(&renaming.modules, profile->tables[TABLE_MODULES].len + 1);
	vec_push(&renaming.new_stacks, 0);
	table_each(stack_row, old, &stacks) {
		const struct frame_row *frame = table_at(&frames, (size_t)old->frame - 1);
		vec_push(&renaming.new_stacks,
			 push_frame(&renaming, renaming.new_stacks.at[old->parent], *frame));
	}
	profile_renumber(profile, TABLE_STACKS, renaming.new_stacks.at);
	bool improved = false;
	table_each(module_row, row, &profile->tables[TABLE_MODULES]) {
		struct module *module = renaming.modules.at[row->module];
		if (!module)
			continue;
		if (!row->symbols || is_improved(&renaming, module))
			row->symbols = strings_intern(&profile->strings, module->source);
		improved |= is_improved(&renaming, module);
		module_report_problems(module, note_problem, profile);
	}
	table_fini(&frames);
	table_fini(&stacks);
	stack_builder_fini(&renaming.builder);
	module_cache_free(renaming.cache);
	vec_fini(&renaming.modules);
	vec_fini(&renaming.new_stacks);
	vec_fini(&renaming.names);
	return improved;
}
