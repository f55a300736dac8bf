// Which pieces of a module need probes. plan_steps.c puts them there.
#include "instrument/plan.h"

#include "instrument/apis.h"
#include "instrument/imports.h"
#include "instrument/manners.h"

const char *treatment_word(enum treatment treatment)
{
	return treatment == TIMED ? "timed" : treatment_skips(treatment) ? "skipped" : "counted";
}

const char *treatment_reason(enum treatment treatment)
{
	static const char *const reasons[TREATMENT_COUNT] = {
		[COUNTED_IN_GO] = "Go moves its stacks, so an exit cannot be paired with its entry",
		[COUNTED_FOR_EXIT] = "one of its exits has no room for a jump",
		[COUNTED_FOR_OWN_ADDRESS] = "it computes addresses within its own code",
		[COUNTED_FOR_RUNNING_ON] = "it runs on into the next function",
		[SKIPPED_FOR_ENTRY] = "its entry has no room for a jump",
		[SKIPPED_FOR_LOOP] = "a jump back to its first instruction would pass for a call",
		[SKIPPED_AS_RESOLVER] =
			"the loader picks one of several variants for it (IFUNC); trace those, which may need debug symbols",
		[SKIPPED_WITHOUT_BOUNDS] =
			"it has no unwind information, so what is code is not certain; compile it with -funwind-tables",
		[SKIPPED_AS_INNER] = "it starts within another function",
		[SKIPPED_AS_UNCALLED] = "it is not entered as a function is",
		[SKIPPED_AS_UNDECODED] = "it holds data, or instructions that psamp does not know",
		[SKIPPED_AS_GO_RUNTIME] =
			"it is assembly code of Go, or a part of its runtime that has no stack check",
		[SKIPPED_AS_GO_LEAF] =
			"a goroutine may be suspended in its first bytes; `psamp run` can count it",
		[SKIPPED_FOR_RELOCATIONS] =
			"the loader writes into this module's code; compile it with -fPIC",
		[SKIPPED_AS_TOO_MANY] = "psamp traces at most 1048576 functions",
	};
	return reasons[treatment];
}

static bool is_executable(const struct image *image, struct code_range range)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_X | PF_W)) == PF_X &&
		    range.start < range.end && range.start >= segment->p_vaddr &&
		    range.end - segment->p_vaddr <= MIN(segment->p_filesz, INT32_MAX) &&
		    range.end - image->low_vaddr <= INT32_MAX)
			return true;
	}
	return false;
}

// Where a compiler has written unwind entries, code without one is made by hand or by a generator.
// V8's has tables within its symbols, and is copied elsewhere.
static struct code_range bounds_at(const struct plan *plan, uint64_t vaddr)
{
	struct code_range range = module_unwind_entry(plan->module, vaddr);
	if (!range.end && (plan->is_go || !plan->has_unwind_entries ||
			   module_stack_depth(plan->module, vaddr) != DEPTH_UNKNOWN))
		range = module_function_range(plan->module, vaddr);
	return is_executable(module_image(plan->module), range) ? range : (struct code_range){ 0 };
}

// The pointer holds until the next piece is added.
static struct piece *add_piece(struct plan *plan, struct code_range range, uint64_t identity,
			       bool wants_exits)
{
	bool added;
	size_t index = map_number(&plan->piece_numbers, range.start, 0, &added) - 1;
	if (added)
		vec_push(&plan->pieces,
			 { range.start, range.end, range.end, identity, .function = NO_FUNCTION });
	struct piece *piece = vec_item(&plan->pieces, index);
	if (added || wants_exits > piece->wants_exits)
		vec_push(&plan->unread, index);
	piece->wants_exits |= wants_exits && !plan->is_go;
	return piece;
}

static enum treatment add_function(struct plan *plan, uint32_t index)
{
	const struct function_symbol *symbol = &plan->choice->functions.at[index];
	struct code_range range = bounds_at(plan, symbol->start);
	if (symbol->is_resolver)
		return SKIPPED_AS_RESOLVER;
	if (index >= MAX_FUNCTIONS)
		return SKIPPED_AS_TOO_MANY;
	if (plan->is_go && ends_with(symbol->name, ".abi0"))
		return SKIPPED_AS_GO_RUNTIME;
	if (!range.end)
		return SKIPPED_WITHOUT_BOUNDS;
	if (range.start != symbol->start)
		return SKIPPED_AS_INNER;
	if (!plan->is_go && module_stack_depth(plan->module, range.start) == DEPTH_IN_FRAME)
		return SKIPPED_AS_UNCALLED;
	struct piece *piece = add_piece(plan, range, range.start, !plan->is_go);
	if (piece->function != NO_FUNCTION)
		return SKIPPED_AS_INNER;
	piece->function = index;
	return TIMED;
}

static void add_hook(struct plan *plan, struct code_range range, struct hook hook)
{
	if (plan->is_for_rewriting && hook.probe >= PROBE_EXEC && hook.probe != PROBE_ENDING)
		return;
	if (range.end && range.start == hook.start)
		add_piece(plan, range, range.start, false)->hook = hook.probe;
	else
		plan->failed_hooks |= 1U << hook.probe;
}

// A rewritten file cannot patch the C library, but sees its own calls to it go by.
static void hook_imports(struct plan *plan, const char *section)
{
	const struct image *image = module_image(plan->module);
	struct code_range table = section_range(image, section);
	scoped(ops_fini) struct ops ops = { 0 };
	if (!is_executable(image, table) || !ops_decode(&ops, image, table, 0, MANNERS_PLAIN))
		return;
	vec_each(op, &ops.list) {
		const char *name = op->flow == FLOW_JUMP_INDIRECT
					   ? map_get_pointer(&plan->imports, op->target, 0)
					   : NULL;
		enum probe probe = name ? hook_for(name) : PROBE_NONE;
		if (probe)
			add_hook(plan, (struct code_range){ op->vaddr, op->vaddr + op->length },
				 (struct hook){ op->vaddr, probe });
	}
}

void plan_init(struct plan *plan, struct chooser *chooser, struct module *module)
{
	const struct image *image = module_image(module);
	const struct choice *choice = plan->choice = chooser_choose(chooser, module);
	module_hold(plan->module = module);
	plan->is_go = image_section(image, ".go.buildinfo") || image_section(image, ".gopclntab");
	plan->manners = plan->is_go		? MANNERS_OF_GO
			: choice->functions.len ? manners_of(module)
						: MANNERS_PLAIN;
	plan->has_unwind_entries = module_unwind_entry_count(module) > 8;
	plan->has_restartable_sequences = image_section(image, "__rseq_cs");
	plan->treatments = must_calloc(choice->functions.len + 1, sizeof(*plan->treatments));
	if (!imports_map_slots(image, &plan->imports)) {
		memset(plan->treatments, SKIPPED_FOR_RELOCATIONS, choice->functions.len);
		plan->exits_known = SIZE_MAX;
		return;
	}
	for (uint32_t i = 0; i < choice->functions.len; i++)
		plan->treatments[i] = (uint8_t)add_function(plan, i);
	if (plan->is_go)
		return;
	vec_each(hook, &choice->hooks)
		add_hook(plan, bounds_at(plan, hook->start), *hook);
	for (size_t i = 0; plan->is_for_rewriting && i < ARRAY_SIZE(linkage_tables); i++)
		hook_imports(plan, linkage_tables[i]);
	struct code_range fini = section_range(image, ".fini");
	if (plan->is_for_rewriting && image_is_program(image) && is_executable(image, fini))
		add_hook(plan, fini, (struct hook){ fini.start, PROBE_ENDING });
}

void plan_fini(struct plan *plan)
{
	module_release(plan->module);
	free(plan->treatments);
	vec_fini(&plan->pieces);
	vec_fini(&plan->steps);
	map_fini(&plan->piece_numbers);
	map_fini(&plan->imports);
	map_fini(&plan->far_cases);
	vec_fini(&plan->unread);
	vec_fini(&plan->jumps);
	entrances_fini(&plan->entrances);
}

static uint64_t hash_of(const char *name)
{
	return hash_bytes(name, strlen(name));
}

static void want_import(const struct plan *plan, uint64_t slot, struct wanted_exits *wanted)
{
	const char *name = map_get_pointer(&plan->imports, slot, 0);
	if (name)
		map_put(&wanted->by_hash, hash_of(name), 0, 1);
}

static bool is_continuation(const struct plan *plan, uint64_t target)
{
	struct symbol symbol;
	return module_stack_depth(plan->module, target) == DEPTH_IN_FRAME ||
	       (module_symbol(plan->module, target, &symbol) && part_name_length(symbol.name));
}

static bool is_named_part_of(const struct plan *plan, uint64_t target, uint64_t identity)
{
	struct symbol part, whole;
	size_t length =
		module_symbol(plan->module, target, &part) ? part_name_length(part.name) : 0;
	return length && module_symbol(plan->module, identity, &whole) &&
	       strlen(whole.name) == length && !strncmp(whole.name, part.name, length);
}

static void obstruct(struct piece *piece, enum treatment obstacle)
{
	if (!treatment_skips(piece->obstacle) &&
	    (obstacle != SKIPPED_FOR_LOOP || piece->function != NO_FUNCTION))
		piece->obstacle = obstacle;
}

static void follow_jump(struct plan *plan, size_t index, uint64_t target,
			struct wanted_exits *wanted)
{
	struct piece from = plan->pieces.at[index];
	uint64_t slot = map_get(&plan->piece_numbers, target, 0) && !plan->is_for_rewriting
				? 0
				: imports_slot_of_entry(module_image(plan->module), target);
	struct code_range range = bounds_at(plan, target);
	if (slot && from.wants_exits)
		want_import(plan, slot, wanted);
	plan->pieces.at[index].may_escape |= slot || !range.end;
	bool continues = !slot && range.end && is_continuation(plan, target);
	if (slot || !range.end || !(continues || from.wants_exits))
		return;
	struct piece *to =
		add_piece(plan, range, continues ? from.identity : range.start, from.wants_exits);
	to->has_computed_jump |= continues && from.has_computed_jump;
	if (target == from.identity)
		obstruct(to, SKIPPED_FOR_LOOP);
	vec_push(&plan->jumps, { index, (size_t)(to - plan->pieces.at) });
}

// Without a table that says where they lead, its computed jumps could lead anywhere. An address in
// it that no code leads to may be of data.
static bool computes_own_addresses(const struct ops *ops, bool has_table)
{
	vec_each(label, &ops->labels) {
		const struct op *op = ops_at(ops, *label);
		if (ops->has_computed_jump ? !has_table : !op || !op[-1].falls)
			return true;
	}
	return false;
}

static void read_piece(struct plan *plan, size_t index, struct ops *ops,
		       struct wanted_exits *wanted)
{
	const struct image *image = module_image(plan->module);
	struct piece *piece = &plan->pieces.at[index];
	scoped_vec struct landings landings = { 0 };
	if (!ops_decode(ops, image, (struct code_range){ piece->start, piece->end }, 0,
			MANNERS_PLAIN) ||
	    ops->holds_data || !module_landings(plan->module, piece->start, &landings)) {
		piece->obstacle = SKIPPED_AS_UNDECODED;
		return;
	}
	vec_each(landing, &landings)
		vec_push(&plan->entrances.found, landing->pad);
	piece->has_computed_jump |= ops->has_computed_jump;
	const struct addresses *found = &plan->entrances.found;
	size_t first_case = found->len;
	bool has_table =
		ops->has_computed_jump && entrances_add_tables(&plan->entrances, image, ops);
	if (computes_own_addresses(ops, has_table))
		obstruct(piece, COUNTED_FOR_OWN_ADDRESS);
	if (ops->loops_by_table)
		obstruct(piece, SKIPPED_FOR_LOOP);
	for (uint64_t identity = piece->identity, i = first_case; i < found->len; i++) {
		if (ops_contain(ops, found->at[i]))
			continue;
		map_put(&plan->far_cases, found->at[i], 0, 1);
		if (is_named_part_of(plan, found->at[i], identity))
			follow_jump(plan, index, found->at[i], wanted);
	}
	vec_each(op, &ops->list) {
		if (op_is_direct_jump(op) && !ops_contain(ops, op->target) && !plan->is_go)
			follow_jump(plan, index, op->target, wanted);
		piece = &plan->pieces.at[index];
		if (op->flow != FLOW_JUMP_INDIRECT || !piece->wants_exits)
			continue;
		want_import(plan, op->target, wanted);
		piece->may_escape |= op->target || !has_table;
	}
}

static void add_wanted_exports(struct plan *plan, const struct wanted_exits *wanted)
{
	struct cursor symbols, names;
	image_dynamic_symbols(module_image(plan->module), &symbols, &names);
	Elf64_Sym symbol;
	for (const char *name; (name = imports_next_function(&symbols, names, &symbol));) {
		if (symbol.st_shndx == SHN_UNDEF || !map_get(&wanted->by_hash, hash_of(name), 0))
			continue;
		struct code_range range = bounds_at(plan, symbol.st_value);
		if (range.end && range.start == symbol.st_value)
			add_piece(plan, range, range.start, true);
	}
}

static void add_exits_at(uint64_t vaddr, void *context)
{
	struct plan *plan = context;
	struct code_range range = module_unwind_entry(plan->module, vaddr);
	if (range.start == vaddr && is_executable(module_image(plan->module), range) &&
	    module_stack_depth(plan->module, vaddr) == DEPTH_OF_CALL)
		add_piece(plan, range, range.start, true);
}

// From ROCm 6 nearly all of HIP's calls leave by a jump through a table, and so return from one of
// the functions whose addresses the library takes.
static bool jumps_through_table(const struct plan *plan)
{
	size_t calls = 0, escapers = 0;
	vec_each(piece, &plan->pieces) {
		bool is_call = piece->function != NO_FUNCTION &&
			       choice_is_api_call(plan->choice, piece->function);
		calls += is_call;
		escapers += is_call && piece->may_escape;
	}
	return 2 * escapers > calls;
}

bool plan_follow(struct plan *plan, struct wanted_exits *wanted)
{
	size_t before = wanted->by_hash.len;
	scoped(ops_fini) struct ops ops = { 0 };
	while (plan->unread.len || (plan->exits_known < wanted->by_hash.len && !plan->is_go)) {
		if (plan->unread.len) {
			read_piece(plan, plan->unread.at[--plan->unread.len], &ops, wanted);
			continue;
		}
		plan->exits_known = wanted->by_hash.len;
		add_wanted_exports(plan, wanted);
	}
	if (plan->choice->library == LIBRARY_HIP && !plan->has_table_exits &&
	    jumps_through_table(plan)) {
		plan->has_table_exits = true;
		api_each_taken_address(module_image(plan->module), add_exits_at, plan);
		return true;
	}
	return wanted->by_hash.len > before;
}

// Functions are aligned to 16 bytes, or to 32 in Go. Beyond that, no-ops may be a function's.
static uint64_t padding_limit(const struct plan *plan, const struct piece *piece)
{
	uint64_t limit = roundup(piece->end, plan->is_go ? 32 : 16);
	for (uint64_t at = piece->end; at < limit; at++)
		if (module_unwind_entry(plan->module, at).end)
			return at;
	return limit;
}

static void add_caller(uint64_t call, void *context)
{
	struct plan *plan = context;
	struct code_range range = bounds_at(plan, call);
	if (!range.end)
		return;
	struct symbol symbol;
	bool is_new = !map_get(&plan->piece_numbers, range.start, 0);
	struct piece *piece = add_piece(plan, range, range.start, false);
	piece->calls_escapers = true;
	piece->may_be_part |= is_new && (!module_symbol(plan->module, range.start, &symbol) ||
					 is_continuation(plan, range.start));
}

static void add_callers_of_escapers(struct plan *plan)
{
	for (bool again = true; again;) {
		again = false;
		vec_each(jump, &plan->jumps) {
			struct piece *from = &plan->pieces.at[jump->from];
			again |= plan->pieces.at[jump->to].may_escape > from->may_escape;
			from->may_escape |= plan->pieces.at[jump->to].may_escape;
		}
	}
	scoped(map_fini) struct map escapers = { 0 };
	vec_each(piece, &plan->pieces) {
		piece->may_escape &= piece->function != NO_FUNCTION && !plan->is_go;
		if (piece->may_escape)
			map_put(&escapers, piece->start, 0, 1);
	}
	if (escapers.len)
		find_calls(module_image(plan->module), &escapers, add_caller, plan);
	scoped(ops_fini) struct ops ops = { 0 };
	struct wanted_exits unheeded = { 0 };
	while (plan->unread.len)
		read_piece(plan, plan->unread.at[--plan->unread.len], &ops, &unheeded);
	map_fini(&unheeded.by_hash);
}

void plan_guard(struct plan *plan)
{
	add_callers_of_escapers(plan);
	vec_sort(&plan->pieces, compare_leading_u64);
	map_fini(&plan->piece_numbers);
	size_t kept = 0;
	vec_each(piece, &plan->pieces) {
		struct piece *last = kept ? &plan->pieces.at[kept - 1] : NULL;
		if (last && piece->start < last->end) {
			if (piece->function != NO_FUNCTION)
				plan->treatments[piece->function] = SKIPPED_AS_INNER;
			continue;
		}
		if (last)
			last->padded_end = MIN(last->padded_end, piece->start);
		piece->padded_end = padding_limit(plan, piece);
		plan->pieces.at[kept++] = *piece;
	}
	plan->pieces.len = kept;
	vec_each(piece, &plan->pieces)
		vec_push(&plan->entrances.pieces,
			 { piece->start, piece->padded_end, piece->has_computed_jump });
	if (kept)
		entrances_search(&plan->entrances, plan->module);
}

const struct piece *plan_piece_at(const struct plan *plan, uint64_t vaddr)
{
	size_t count = vec_count_up_to(&plan->pieces, vaddr);
	return count && vaddr < plan->pieces.at[count - 1].end ? &plan->pieces.at[count - 1] : NULL;
}
