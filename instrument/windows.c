#include "instrument/windows.h"

#include "symbolize/x86_64/regs.h"

enum {
	MAX_DEPTH = 8,
	MAX_STEPS = 2000,
};

#define SHORT_REACH ((size_t)128)

struct undo {
	struct op *op;
	bool is_island; // else it is the move
};

struct attempt {
	struct ops *ops;
	enum means means;
	int steps;
	VEC(struct undo) log;
};

static uint64_t page_of(const struct op *op)
{
	return op->vaddr / PAGE_BYTES;
}

static struct op *ops_end(const struct ops *ops)
{
	return ops->list.at + ops->list.len;
}

#define each_source(source, ops, op)                                                               \
	for (struct op *source = (op)->first_source ? (ops)->list.at + (op)->first_source - 1      \
						    : NULL;                                        \
	     source;                                                                               \
	     source = source->next_source ? (ops)->list.at + source->next_source - 1 : NULL)

// A moved call still returns to its old place.
static bool always_needs_inlet(const struct ops *ops, const struct op *op)
{
	if (op->is_pinned ||
	    (op[-1].falls && (op_is_call(op - 1) || page_of(op - 1) != page_of(op))))
		return true;
	each_source(source, ops, op)
		if (page_of(source) != page_of(op))
			return true;
	return false;
}

static bool needs_inlet(const struct ops *ops, const struct op *op)
{
	if (!op->is_moved || op->is_padding)
		return false;
	if (always_needs_inlet(ops, op) || (op[-1].falls && !op[-1].is_moved))
		return true;
	each_source(source, ops, op)
		if (!source->is_moved)
			return true;
	return false;
}

size_t inlet_bytes(const struct ops *ops, const struct op *op)
{
	return !needs_inlet(ops, op) ? 0 : op->has_island ? SHORT_JUMP_BYTES : NEAR_JUMP_BYTES;
}

static uint64_t island_of(const struct op *op)
{
	return op->vaddr + SHORT_JUMP_BYTES + (uint64_t)op->island;
}

// The instructions that start within that many bytes of this one.
#define each_near(near, ops, op, bytes)                                                            \
	for (struct op *near =                                                                     \
		     (ops)->list.at +                                                              \
		     vec_count_up_to(&(ops)->list, (op)->vaddr - MIN((op)->vaddr, bytes));         \
	     near < ops_end(ops) && near->vaddr < (op)->vaddr + (bytes); near++)

// How many bytes an inlet here may take, if it is less than `wanted`. *next is what ends them, or
// NULL if moving more would not help.
static size_t room_at(const struct ops *ops, const struct op *op, size_t wanted, struct op **next)
{
	uint64_t limit = (page_of(op) + 1) * PAGE_BYTES;
	each_near(near, ops, op, 2 * SHORT_REACH)
		if (near->has_island && island_of(near) + NEAR_JUMP_BYTES > op->vaddr)
			limit = MIN(limit, MAX(island_of(near), op->vaddr));
	uint64_t end = op->vaddr + op->length;
	struct op *at = (struct op *)op + 1;
	for (;
	     at < ops_end(ops) && end - op->vaddr < wanted && at->is_moved && !needs_inlet(ops, at);
	     at++)
		end += at->length;
	*next = at < ops_end(ops) && end < limit ? at : NULL;
	return MIN(end, limit) - op->vaddr;
}

static bool has_room(const struct ops *ops, const struct op *op, size_t wanted)
{
	struct op *next;
	return room_at(ops, op, wanted, &next) >= wanted;
}

static bool move(struct attempt *attempt, struct op *op)
{
	if (op->is_moved)
		return true;
	if (op->is_fixed || (op_is_call(op) && attempt->means < BY_MOVING_CALLS))
		return false;
	vec_push(&attempt->log, { op, false });
	return op->is_moved = true;
}

static bool take_back(struct attempt *attempt, size_t length)
{
	while (attempt->log.len > length) {
		struct undo undo = attempt->log.at[--attempt->log.len];
		*(undo.is_island ? &undo.op->has_island : &undo.op->is_moved) = false;
	}
	return false;
}

static bool provide(struct attempt *attempt, struct op *op, int depth);

// Moves all that leads to the instruction.
static bool close_inlet(struct attempt *attempt, struct op *op, int depth)
{
	if (always_needs_inlet(attempt->ops, op))
		return false;
	size_t first = attempt->log.len;
	if (op[-1].falls && !move(attempt, op - 1))
		return false;
	each_source(source, attempt->ops, op)
		if (!source->is_moved &&
		    (attempt->means < BY_REDIRECTING || !move(attempt, source)))
			return false;
	for (size_t i = first, last = attempt->log.len; i < last; i++)
		if (!provide(attempt, attempt->log.at[i].op, depth + 1))
			return false;
	return true;
}

// Moves what follows the instruction.
static bool make_room(struct attempt *attempt, struct op *op, size_t wanted, int depth)
{
	for (struct op *next; room_at(attempt->ops, op, wanted, &next) < wanted;)
		if (!next || !move(attempt, next) ||
		    (needs_inlet(attempt->ops, next) && !close_inlet(attempt, next, depth)))
			return false;
	return true;
}

static void mark(bool *bytes, uint64_t first, uint64_t start, size_t size, bool value)
{
	for (uint64_t at = start; at < start + size; at++)
		if (at - first < 2 * SHORT_REACH + NEAR_JUMP_BYTES)
			bytes[at - first] = value;
}

static bool claim_island(struct attempt *attempt, struct op *op)
{
	const struct ops *ops = attempt->ops;
	bool is_spare[2 * SHORT_REACH + NEAR_JUMP_BYTES] = { 0 };
	uint64_t first = op->vaddr + SHORT_JUMP_BYTES - SHORT_REACH;
	each_near(near, ops, op, 2 * SHORT_REACH)
		if ((near->is_moved || near->is_padding) && page_of(near) == page_of(op))
			mark(is_spare, first, near->vaddr,
			     MIN(near->length, PAGE_BYTES - near->vaddr % PAGE_BYTES), true);
	each_near(near, ops, op, 3 * SHORT_REACH) {
		mark(is_spare, first, near->vaddr,
		     near == op ? SHORT_JUMP_BYTES : inlet_bytes(ops, near), false);
		if (near->has_island)
			mark(is_spare, first, island_of(near), NEAR_JUMP_BYTES, false);
	}
	for (int i = 0, run = 0; i < (int)ARRAY_SIZE(is_spare) - 1; i++) {
		run = is_spare[i] ? run + 1 : 0;
		if (run < NEAR_JUMP_BYTES)
			continue;
		op->island = (int8_t)(i + 1 - NEAR_JUMP_BYTES - (int)SHORT_REACH);
		vec_push(&attempt->log, { op, true });
		return op->has_island = true;
	}
	return false;
}

// If no bytes are spare, it moves ten nearby, of which their own inlet takes five.
static bool find_island(struct attempt *attempt, struct op *op)
{
	if (claim_island(attempt, op))
		return true;
	size_t length = attempt->log.len;
	each_near(near, attempt->ops, op, SHORT_REACH) {
		if (near == op || near->is_padding || near->has_island)
			continue;
		if (move(attempt, near) &&
		    make_room(attempt, near, 2 * (size_t)NEAR_JUMP_BYTES, MAX_DEPTH) &&
		    claim_island(attempt, op))
			return true;
		take_back(attempt, length);
	}
	return false;
}

// Sees to the inlet of an instruction that has just been moved.
static bool provide(struct attempt *attempt, struct op *op, int depth)
{
	if (!needs_inlet(attempt->ops, op) || op->has_island ||
	    has_room(attempt->ops, op, NEAR_JUMP_BYTES))
		return true;
	if (depth > MAX_DEPTH || ++attempt->steps > MAX_STEPS)
		return false;
	size_t length = attempt->log.len;
	return make_room(attempt, op, NEAR_JUMP_BYTES, depth) || take_back(attempt, length) ||
	       close_inlet(attempt, op, depth) || take_back(attempt, length) ||
	       (attempt->means >= BY_ISLANDS && make_room(attempt, op, SHORT_JUMP_BYTES, depth) &&
		find_island(attempt, op)) ||
	       take_back(attempt, length);
}

bool window_open(struct ops *ops, struct op *op, enum means utmost)
{
	struct attempt attempt = { .ops = ops };
	bool is_open = false;
	for (; !is_open && attempt.means <= utmost; attempt.means++) {
		attempt.steps = 0;
		is_open =
			(move(&attempt, op) && provide(&attempt, op, 0)) || take_back(&attempt, 0);
	}
	vec_fini(&attempt.log);
	return is_open;
}

void windows_close(struct ops *ops)
{
	vec_each(op, &ops->list)
		op->is_moved = op->has_island = false;
}

// Whether a jump of this inlet may be written there, where no other is.
static bool claim_bytes(const struct ops *ops, bool *is_free, const struct op *inlet,
			uint64_t start, size_t size)
{
	uint64_t end = vec_last(&ops->list).vaddr + vec_last(&ops->list).length;
	for (uint64_t at = start; at < start + size; at++) {
		if (at < ops->start || at >= end || !is_free[at - ops->start] ||
		    at / PAGE_BYTES != page_of(inlet))
			return false;
		is_free[at - ops->start] = false;
	}
	return true;
}

bool windows_are_sound(const struct ops *ops)
{
	const struct op *last = &vec_last(&ops->list);
	scoped_free bool *is_free =
		must_calloc(last->vaddr + last->length - ops->start, sizeof(bool));
	vec_each(op, &ops->list)
		memset(is_free + (op->vaddr - ops->start), op->is_moved || op->is_padding,
		       op->length);
	vec_each(op, &ops->list) {
		size_t size = inlet_bytes(ops, op);
		if (!claim_bytes(ops, is_free, op, op->vaddr, size) ||
		    (size == SHORT_JUMP_BYTES &&
		     !claim_bytes(ops, is_free, op, island_of(op), NEAR_JUMP_BYTES)))
			return false;
	}
	return true;
}
