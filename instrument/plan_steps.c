// Puts the probes into each piece, or finds that it cannot.
#include "instrument/imports.h"
#include "instrument/plan.h"
#include "instrument/windows.h"

struct exit {
	enum probe probe;
	uint64_t destination;
};

// Whether the code from there runs straight to a return, and would do so anywhere. A jump table
// cannot be made to lead to a copy.
static bool can_be_copied(const struct plan *plan, const struct piece *part, uint64_t start)
{
	scoped(ops_fini) struct ops ops = { 0 };
	if (part->end - start > MAX_COPIED_BYTES ||
	    !ops_decode(&ops, module_image(plan->module), (struct code_range){ start, part->end },
			0, plan->manners))
		return false;
	vec_each(op, &ops.list)
		if (op->is_fixed || (op->flow != FLOW_NEXT && op->flow != FLOW_RETURN) ||
		    map_get(&plan->far_cases, op->vaddr, 0))
			return false;
	return ops.list.len && vec_last(&ops.list).flow == FLOW_RETURN;
}

static struct exit exit_by_jump(const struct plan *plan, const struct piece *piece, uint64_t target)
{
	const struct piece *next = plan_piece_at(plan, target);
	uint64_t slot = imports_slot_of_entry(module_image(plan->module), target);
	if (slot && !(next && next->wants_exits))
		return (struct exit){ PROBE_JUMP_THROUGH, slot };
	if (next && next->is_copied && next->identity == piece->identity &&
	    can_be_copied(plan, next, target))
		return (struct exit){ PROBE_RETURN, next->end - target };
	if ((next && next->identity == piece->identity && target != piece->identity) ||
	    module_stack_depth(plan->module, target) == DEPTH_IN_FRAME)
		return (struct exit){ PROBE_NONE, 0 };
	return (struct exit){ PROBE_JUMP, next ? next->identity : target };
}

// A jump through a register while the function has a frame is within the function.
static struct exit exit_at(const struct plan *plan, const struct piece *piece,
			   const struct ops *ops, const struct op *op)
{
	if (op->flow == FLOW_RETURN)
		return (struct exit){ PROBE_RETURN, 0 };
	if (op_is_direct_jump(op) && !ops_contain(ops, op->target))
		return exit_by_jump(plan, piece, op->target);
	if (op->flow == FLOW_JUMP_INDIRECT && op->target)
		return (struct exit){ PROBE_JUMP_THROUGH, op->target };
	if (op->flow == FLOW_JUMP_INDIRECT &&
	    module_stack_depth(plan->module, op->vaddr) != DEPTH_IN_FRAME)
		return (struct exit){ PROBE_JUMP_COMPUTED, 0 };
	return (struct exit){ PROBE_NONE, 0 };
}

// The kernel restarts a restartable sequence by its address.
static void fix_restartable_sequences(const struct image *image, struct ops *ops)
{
	struct cursor table = image_section_bytes(image, image_section(image, "__rseq_cs"));
	while (cursor_take(&table, 8)) {
		uint64_t start = cursor_unsigned(&table, 8), size = cursor_unsigned(&table, 8);
		cursor_take(&table, 8);
		if (ops_contain(ops, start))
			vec_each(op, &ops->list)
				op->is_fixed |= op->vaddr - start < size;
	}
}

// Go may suspend a goroutine at an island, which psamp could not find there again.
static enum means utmost_means(const struct plan *plan)
{
	return plan->is_go ? BY_NEIGHBOURS : plan->keeps_calls ? BY_REDIRECTING : BY_MOVING_CALLS;
}

// Go suspends no goroutine within that check, which jumps back to the start.
static bool has_stack_check(const struct ops *ops)
{
	return ops->list.at[0].first_source;
}

static enum treatment open_entry(const struct plan *plan, const struct piece *piece,
				 struct ops *ops)
{
	if (plan->is_go && !has_stack_check(ops) &&
	    starts_with(plan->choice->functions.at[piece->function].name, "runtime"))
		return SKIPPED_AS_GO_RUNTIME;
	if (plan->is_go && !has_stack_check(ops) && plan->is_running &&
	    ops->list.at[0].length < NEAR_JUMP_BYTES)
		return SKIPPED_AS_GO_LEAF;
	if (!window_open(ops, ops->list.at, utmost_means(plan)))
		return SKIPPED_FOR_ENTRY;
	for (uint32_t source = ops->list.at[0].first_source; source;
	     source = ops->list.at[source - 1].next_source)
		if (!window_open(ops, &ops->list.at[source - 1], utmost_means(plan)))
			return SKIPPED_FOR_LOOP;
	return TIMED;
}

// Returns whether all have their windows.
static bool open_exits(const struct plan *plan, const struct piece *piece, struct ops *ops)
{
	bool all = true;
	vec_each(op, &ops->list)
		if (exit_at(plan, piece, ops, op).probe)
			all &= window_open(ops, op, utmost_means(plan));
	return all;
}

// After a call that never returns, or a trap, there may be nothing.
static bool runs_on(const struct ops *ops)
{
	const struct op *last = &vec_last(&ops->list);
	while (last > ops->list.at && (last->vaddr >= ops->end || last->is_filler))
		last--;
	return last->falls && !op_is_call(last) && !last->is_fixed;
}

// Returns whether its exits get probes.
static bool open_windows(struct plan *plan, struct piece *piece, struct ops *ops,
			 enum treatment *treatment)
{
	bool has_entry = piece->function != NO_FUNCTION || piece->hook;
	bool has_exits = (piece->wants_exits || piece->hook == PROBE_EXEC) && !piece->obstacle;
	*treatment = has_entry ? open_entry(plan, piece, ops) : TIMED;
	if (*treatment) {
		windows_close(ops);
		return false;
	}
	*treatment = plan->is_go       ? COUNTED_IN_GO
		     : piece->obstacle ? piece->obstacle
		     : runs_on(ops)    ? COUNTED_FOR_RUNNING_ON
				       : TIMED;
	piece->lacks_exit = has_exits && !open_exits(plan, piece, ops);
	if (!piece->lacks_exit || !has_entry)
		return has_exits;
	// The entry may have taken the room that an exit needs.
	windows_close(ops);
	if (open_exits(plan, piece, ops) && !open_entry(plan, piece, ops))
		return true;
	windows_close(ops);
	open_entry(plan, piece, ops);
	*treatment = COUNTED_FOR_EXIT;
	return false;
}

static bool is_return_site(const struct plan *plan, const struct piece *piece,
			   const struct ops *ops, const struct op *op)
{
	if (!piece->calls_escapers || piece->obstacle || op == ops->list.at ||
	    op[-1].flow != FLOW_CALL)
		return false;
	const struct piece *callee = plan_piece_at(plan, op[-1].target);
	return callee && callee->start == op[-1].target && callee->may_escape;
}

static void add_steps(struct plan *plan, const struct piece *piece, const struct ops *ops,
		      bool has_exits)
{
	vec_each(op, &ops->list) {
		if (!op->is_moved)
			continue;
		struct exit exit = has_exits ? exit_at(plan, piece, ops, op) : (struct exit){ 0 };
		vec_push(&plan->steps,
			 { op->vaddr, exit.destination, op->length, (uint8_t)exit.probe,
			   (uint8_t)inlet_bytes(ops, op), op->island, op->is_padding,
			   is_return_site(plan, piece, ops, op) });
	}
}

static enum treatment plan_piece(struct plan *plan, struct piece *piece, struct ops *ops)
{
	const struct image *image = module_image(plan->module);
	const struct addresses *found = &plan->entrances.found;
	if (treatment_skips(piece->obstacle))
		return piece->obstacle;
	if (!ops_decode(ops, image, (struct code_range){ piece->start, piece->end },
			piece->padded_end, plan->manners))
		return SKIPPED_AS_UNDECODED;
	size_t first = vec_count_up_to(found, piece->start);
	ops_settle(ops, first < found->len ? found->at + first : NULL,
		   vec_count_up_to(found, piece->padded_end) - first);
	for (size_t i = 0; piece->may_be_part && i < ops->list.len; i++)
		ops->list.at[i].is_pinned |= !ops->list.at[i].is_padding;
	if (plan->has_restartable_sequences)
		fix_restartable_sequences(image, ops);
	enum treatment treatment;
	bool has_exits = open_windows(plan, piece, ops, &treatment);
	for (size_t i = 0; !treatment_skips(treatment) && i < ops->list.len; i++)
		if (is_return_site(plan, piece, ops, &ops->list.at[i]))
			window_open(ops, &ops->list.at[i], MIN(utmost_means(plan), BY_REDIRECTING));
	if (!windows_are_sound(ops))
		return SKIPPED_FOR_ENTRY;
	add_steps(plan, piece, ops, has_exits);
	return treatment;
}

// gcc 14 makes a cold part of as little as `default: return 0`, and puts no padding after it.
static void find_parts_to_copy(struct plan *plan, struct ops *ops)
{
	vec_each(part, &plan->pieces) {
		part->is_copied = false;
		if (part->identity == part->start || !part->wants_exits || part->hook ||
		    part->function != NO_FUNCTION || !can_be_copied(plan, part, part->start))
			continue;
		plan_piece(plan, part, ops);
		part->is_copied = part->lacks_exit;
	}
}

void plan_finish(struct plan *plan)
{
	scoped(ops_fini) struct ops ops = { 0 };
	vec_sort(&plan->entrances.found, compare_leading_u64);
	find_parts_to_copy(plan, &ops);
	plan->steps.len = 0;
	vec_each(piece, &plan->pieces) {
		piece->first_step = plan->steps.len;
		enum treatment treatment = plan_piece(plan, piece, &ops);
		piece->step_count = plan->steps.len - piece->first_step;
		if (piece->hook && treatment_skips(treatment))
			plan->failed_hooks |= 1U << piece->hook;
		if (piece->function == NO_FUNCTION)
			continue;
		plan->treatments[piece->function] = (uint8_t)treatment;
		piece->entry = treatment ? PROBE_COUNT : PROBE_ENTRY;
	}
	vec_each(part, &plan->pieces) {
		struct piece *whole =
			part->lacks_exit && !part->is_copied && part->identity != part->start
				? (struct piece *)plan_piece_at(plan, part->identity)
				: NULL;
		if (whole && whole->entry == PROBE_ENTRY) {
			whole->entry = PROBE_COUNT;
			plan->treatments[whole->function] = COUNTED_FOR_EXIT;
		}
	}
}
