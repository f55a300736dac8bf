#include "symbolize/names/variables.h"

#include <dwarf.h>

#include "symbolize/elf/module_internal.h"
#include "symbolize/names/crate_path.h"
#include "symbolize/names/entry_walk.h"
#include "symbolize/names/lines.h"
#include "symbolize/names/paths.h"
#include "symbolize/unwind/dwarf_expression.h"

enum {
	MAX_POINTERS = 3,
	MAX_STEPS = 20000, // for each number of pointers; about 3 ms
	// Statics are looked for in so many entries of each unit that a stack is in, and of all
	// others together.
	MAX_INDEXED_ENTRIES = 200000,
	MAX_NESTING = 32,
};

struct static_variable {
	uint64_t vaddr;
	Dwarf_Die die;
	bool is_in_function;
};

// Of one module. Its DWARF's lock guards this too.
struct index {
	struct crates crates;
	struct layouts layouts;
	struct map indexed_units;
	VEC(struct static_variable) statics;
	size_t next_unit, entries;
};

static void index_fini(void *state)
{
	struct index *index = state;
	crates_fini(&index->crates);
	layouts_fini(&index->layouts);
	map_fini(&index->indexed_units);
	vec_fini(&index->statics);
}

static const struct part index_part = { sizeof(struct index), index_fini };

static bool address_of_static(Dwarf_Die *variable, uint64_t *vaddr)
{
	Dwarf_Attribute location, entry;
	Dwarf_Op *ops;
	size_t count;
	if (!dwarf_attr(variable, DW_AT_location, &location) ||
	    dwarf_getlocation(&location, &ops, &count) != 0 || count != 1)
		return false;
	*vaddr = ops->number;
	if (ops->atom == DW_OP_addrx || ops->atom == DW_OP_GNU_addr_index)
		return dwarf_getlocation_attr(&location, ops, &entry) == 0 &&
		       dwarf_formaddr(&entry, vaddr) == 0;
	return ops->atom == DW_OP_addr && *vaddr;
}

static void index_statics(struct index *index, Dwarf_Die *unit)
{
	scoped(entry_walk_fini) struct entry_walk walk;
	entry_walk_init(&walk, unit);
	bool is_in_function[MAX_NESTING] = { false }; // by depth
	size_t limit = index->entries + MAX_INDEXED_ENTRIES;
	for (struct entry entry; index->entries < limit && entry_walk_next(&walk, &entry);) {
		int tag = entry.tag;
		uint64_t vaddr;
		index->entries++;
		if (tag == DW_TAG_variable && entry.has_location &&
		    address_of_static(&entry.die, &vaddr))
			vec_push(&index->statics,
				 { vaddr, entry.die, is_in_function[entry.depth] });
		if (entry.depth + 1 < MAX_NESTING &&
		    (tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
		     tag == DW_TAG_lexical_block))
			is_in_function[entry.depth + 1] =
				is_in_function[entry.depth] || tag != DW_TAG_namespace;
		else
			entry_walk_skip_children(&walk);
	}
}

static void index_unit_of(struct index *index, Dwarf_Die *die)
{
	Dwarf_Die unit;
	bool is_new = false;
	if (dwarf_diecu(die, &unit, NULL, NULL))
		map_number(&index->indexed_units, (uintptr_t)unit.addr, 0, &is_new);
	if (is_new)
		index_statics(index, &unit);
}

// False if there is no more, or that is enough.
static bool index_next_unit(struct index *index, struct lines *lines)
{
	Dwarf_Die unit;
	if (index->entries > MAX_INDEXED_ENTRIES || !lines_unit(lines, index->next_unit, &unit))
		return false;
	index->next_unit++;
	index_unit_of(index, &unit);
	return true;
}

static void index_units_of_stack(struct index *index, struct lines *lines, struct module *module,
				 const struct live_frames *frames)
{
	scoped_vec struct scopes scopes = { 0 };
	vec_each(live, frames) {
		if (live->frame.module != module)
			continue;
		lines_find_scopes(lines, live->frame.address, &scopes);
		if (scopes.len)
			index_unit_of(index, &scopes.at[0].die);
	}
}

static enum naming finish(struct path_search *search, struct text *name)
{
	bool is_found = search->best.len;
	if (is_found) {
		text_truncate(name, 0);
		text_add(name, search->best.at);
	}
	text_fini(&search->best);
	return is_found ? NAMING_FOUND : NAMING_NONE;
}

enum naming variables_name_part(const struct sought_object *sought, struct module *module,
				uint64_t bias, uint64_t start, struct text *name)
{
	struct lines *lines;
	if (!module_borrow_lines(module, &lines))
		return NAMING_LATER;
	struct index *index = module_part(module, &index_part);
	struct path_search search = { sought, &index->crates, &index->layouts,
				      .steps_left = MAX_STEPS };
	if (lines)
		index_units_of_stack(index, lines, module, sought->frames);
	for (size_t i = 0; lines;) {
		if (i == index->statics.len) {
			if (!index_next_unit(index, lines))
				break;
			continue;
		}
		struct static_variable *variable = &index->statics.at[i++];
		struct value value = { .address = start };
		if (variable->vaddr + bias == start && type_of(&variable->die, &value.type)) {
			path_search_from(&search, text_string(name), &value);
			break;
		}
	}
	module_return_lines(module);
	return finish(&search, name);
}

static bool locate(Dwarf_Die *die, unsigned attribute, uint64_t vaddr,
		   const struct expression_input *input, struct value *value)
{
	Dwarf_Attribute location;
	Dwarf_Op *ops;
	size_t count;
	uint64_t number;
	if (!dwarf_attr(die, attribute, &location) ||
	    dwarf_getlocation_addr(&location, vaddr, &ops, &count, 1) != 1 || !count ||
	    !expression_value(ops, count, input, &number))
		return false;
	bool is_word = expression_gives_value(ops, count);
	value->address = is_word ? 0 : number;
	value->word = is_word ? number : 0;
	return true;
}

// Until its declaration is reached, a variable has whatever was in its place before.
static bool is_declared_by(Dwarf_Die *variable, int line)
{
	uint64_t declared;
	return dwarf_tag(variable) == DW_TAG_formal_parameter || line <= 0 ||
	       !die_number(variable, DW_AT_decl_line, &declared) || declared < (uint64_t)line ||
	       die_is_rust(variable);
}

static void search_scope(struct path_search *search, struct scope *scope,
			 const struct live_frame *live, const struct expression_input *input)
{
	Dwarf_Die die;
	for (int end = dwarf_child(&scope->die, &die); !end && search->steps_left-- > 0;
	     end = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		struct value value = { 0 };
		uint64_t vaddr;
		if ((tag != DW_TAG_variable && tag != DW_TAG_formal_parameter) ||
		    !*die_name(&die) || name_is_reserved(die_name(&die)) ||
		    !is_declared_by(&die, scope->line))
			continue;
		if (address_of_static(&die, &vaddr))
			value.address = vaddr + live->state.bias;
		else if (!locate(&die, DW_AT_location, live->frame.address, input, &value))
			continue;
		if (type_of(&die, &value.type))
			path_search_from(search, die_name(&die), &value);
	}
}

static bool is_librarys(struct crates *crates, Dwarf_Die function)
{
	if (!die_is_rust(&function))
		return false;
	Dwarf_Attribute attribute;
	dwarf_formref_die(dwarf_attr(&function, DW_AT_abstract_origin, &attribute), &function);
	dwarf_formref_die(dwarf_attr(&function, DW_AT_specification, &attribute), &function);
	return crates_is_library(crates, &function);
}

static void search_frame(struct path_search *search, struct lines *lines,
			 const struct live_frame *live)
{
	scoped_vec struct scopes scopes = { 0 };
	lines_find_scopes(lines, live->frame.address, &scopes);
	struct stack_copy stack;
	stack_copy_init(&stack, (struct stack_range[2]){ 0 }, *search->sought->memory);
	struct expression_input input = { &live->state.regs, &stack, .cfa = live->state.cfa };
	struct value base;
	if (scopes.len &&
	    locate(&scopes.at[0].die, DW_AT_frame_base, live->frame.address, &input, &base))
		input.frame_base = base.address | base.word;
	// Of two that are as good, the earlier in a function wins: the later is often a clone that
	// has been given away.
	for (size_t end = scopes.len; end; end = scopes.at[end - 1].function) {
		size_t first = scopes.at[end - 1].function;
		if (path_is_in_crate(scopes.at[first].file ?: "") ||
		    is_librarys(search->crates, scopes.at[first].die))
			continue;
		for (size_t i = first; i < end; i++)
			search_scope(search, &scopes.at[i], live, &input);
	}
}

static void search_statics(struct path_search *search, struct lines *lines,
			   const struct live_frame *live)
{
	struct index *index = module_part(live->frame.module, &index_part);
	index_units_of_stack(index, lines, live->frame.module, search->sought->frames);
	while (index_next_unit(index, lines))
		continue;
	vec_each(variable, &index->statics) {
		struct value value = { .address = variable->vaddr + live->state.bias };
		const char *name = die_name(&variable->die);
		// Rust has those without a name, or with one in brackets, for its tables of
		// methods.
		if (search->steps_left > 0 && *name && *name != '<' && !name_is_reserved(name) &&
		    !variable->is_in_function && type_of(&variable->die, &value.type) &&
		    !is_librarys(search->crates, variable->die))
			path_search_from(search, name, &value);
	}
}

static bool is_first_in_module(const struct live_frames *frames, const struct live_frame *live)
{
	for (const struct live_frame *before = frames->at; before < live; before++)
		if (before->frame.module == live->frame.module)
			return false;
	return true;
}

// False if that has to wait.
static bool search_stack(struct path_search *search, bool in_statics)
{
	search->steps_left = MAX_STEPS;
	vec_each(live, search->sought->frames) {
		struct module *module = live->frame.module;
		struct lines *lines;
		if (in_statics && !is_first_in_module(search->sought->frames, live))
			continue;
		if (!module_borrow_lines(module, &lines))
			return false;
		struct index *index = module_part(module, &index_part);
		search->crates = &index->crates;
		search->layouts = &index->layouts;
		if (lines)
			(in_statics ? search_statics : search_frame)(search, lines, live);
		module_return_lines(module);
	}
	return true;
}

enum naming variables_name_through(const struct sought_object *sought, struct text *name)
{
	struct path_search search = { .sought = sought };
	bool is_ready = true;
	for (int pass = 0; pass < 2 && !search.best.len; pass++)
		for (search.max_pointers = pass;
		     is_ready && search.max_pointers <= MAX_POINTERS &&
		     !path_search_has_good(&search, search.max_pointers - 1);
		     search.max_pointers++)
			is_ready = search_stack(&search, pass == 1);
	enum naming naming = finish(&search, name);
	return is_ready ? naming : NAMING_LATER;
}
