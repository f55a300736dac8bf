#include "symbolize/x86_64/lookahead.h"

#include "core/map.h"
#include "symbolize/unwind/cfi.h"
#include "symbolize/x86_64/callees.h"

enum {
	MAX_RELEASES = 2,
	MAX_STEPS = 4000,
	USUAL_INSTRUCTION_BYTES = 4,
	// Unoptimised, std::unique_lock's destructor goes seven calls deep, in functions of 100
	// bytes.
	MAX_DEPTH = 8,
	SMALL_FUNCTION_BYTES = 160,
};

struct place {
	uint64_t vaddr, function_start, function_end;
};

struct path {
	struct machine machine;
	struct place at, callers[MAX_DEPTH];
	size_t depth;
	int releases;
};

struct walk {
	struct lookahead *request;
	VEC(struct path) pending;
	struct map visits;
	struct outlook outlook;
	bool has_ended;	     // on some path
	struct machine last; // at the end of that one
};

static struct place place_of(struct module *module, uint64_t vaddr, bool is_caller)
{
	const struct rule *rule = cfi_rule(cfi_of(module, true), vaddr - is_caller, is_caller);
	return (struct place){ vaddr, rule->function_start, rule->function_end };
}

// Each of the next functions returns whether the path goes on.
static bool end_path(struct walk *walk, const struct path *path, bool may_take)
{
	walk->outlook.releases = MIN(walk->outlook.releases, path->releases);
	walk->outlook.may_take |= may_take;
	if (!walk->has_ended)
		walk->last = path->machine;
	walk->has_ended = true;
	return false;
}

static bool leave(struct walk *walk, struct path *path)
{
	machine_leave(&path->machine);
	if (!path->depth)
		return end_path(walk, path, false);
	path->at = path->callers[--path->depth];
	return true;
}

static bool use_lock(struct walk *walk, struct path *path, struct lock_call call)
{
	struct lookahead *request = walk->request;
	struct value lock =
		call.argument == LOCK_IS_IMPLIED
			? (struct value){ IMPLIED_LOCK, true }
			: path->machine
				  .regs[call.argument == LOCK_IS_THIRD_ARGUMENT ? X86_DX : X86_DI];
	walk->outlook.is_unconcerned = false;
	if (call.action == LOCK_TAKEN)
		return (lock.is_known && request->lock && lock.bits != request->lock) ||
		       end_path(walk, path, true);
	if (!request->lock && !lock.is_known)
		return end_path(walk, path, true);
	request->lock = request->lock ?: lock.bits;
	path->releases += lock.is_known && lock.bits == request->lock;
	return path->releases < MAX_RELEASES || end_path(walk, path, false);
}

static bool never_returns(const char *name)
{
	static const char *const names[] = { "abort",	      "exit",	     "_exit",
					     "__assert_fail", "__cxa_throw", "__stack_chk_fail",
					     "_Unwind_Resume" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (same_string(name, names[i]))
			return true;
	return starts_with(name, "_ZSt") && strstr(name, "__throw_");
}

// Or a jump to another function, which is a call and a return.
static bool call(struct walk *walk, struct path *path, const struct instruction *instruction)
{
	struct module *module = walk->request->module;
	struct callee callee = x86_callee(module, instruction, path->at.vaddr);
	struct lock_call lock_call = walk->request->call_of(callee.name);
	bool is_jump =
		x86_flow(instruction) == FLOW_JUMP || x86_flow(instruction) == FLOW_JUMP_INDIRECT;
	if (never_returns(callee.name) || (lock_call.action && !use_lock(walk, path, lock_call)))
		return false;
	struct place entry = callee.vaddr && !lock_call.action && path->depth < MAX_DEPTH
				     ? place_of(module, callee.vaddr, false)
				     : (struct place){ 0 };
	if (!entry.function_end ||
	    entry.function_end - entry.function_start > SMALL_FUNCTION_BYTES) {
		machine_skip_call(&path->machine);
		return !is_jump || leave(walk, path);
	}
	if (!is_jump) {
		machine_enter(&path->machine);
		path->callers[path->depth++] = path->at;
	}
	path->at = entry;
	return true;
}

// How often a path like this one has been here before.
static uint64_t visit(struct walk *walk, const struct path *path)
{
	uint64_t chain = hash_bytes(path->callers, path->depth * sizeof(*path->callers)) +
			 (uint64_t)path->releases;
	uint64_t visits = map_get(&walk->visits, path->at.vaddr, chain);
	map_put(&walk->visits, path->at.vaddr, chain, visits + 1);
	return visits;
}

// The frame's own tests may be of what others will change, so both ways count. A function that it
// calls is believed once, as a guard tests whether it owns its lock.
static bool branch(struct walk *walk, struct path *path, const struct instruction *instruction)
{
	uint64_t visits = visit(walk, path);
	struct value is_taken = machine_takes(&path->machine, instruction);
	if (visits > (path->depth > 0))
		return false;
	if (path->depth && is_taken.is_known && !visits) {
		walk->outlook.is_unconcerned = false;
		path->at.vaddr += is_taken.bits ? (uint64_t)instruction->immediate : 0;
		return true;
	}
	vec_push(&walk->pending, *path);
	path->at.vaddr += (uint64_t)instruction->immediate;
	return true;
}

static bool is_inside(struct place place, uint64_t vaddr)
{
	return vaddr >= place.function_start && vaddr < place.function_end;
}

static bool step(struct walk *walk, struct path *path)
{
	const struct lookahead *request = walk->request;
	struct instruction instruction;
	// That is after a call that does not return, or in a part that the compiler has moved away.
	if (!is_inside(path->at, path->at.vaddr))
		return false;
	if (!x86_decode(image_at_vaddr(module_image(request->module), path->at.vaddr),
			&instruction))
		return end_path(walk, path, false);
	path->at.vaddr += instruction.length;
	uint64_t target = path->at.vaddr + (uint64_t)instruction.immediate;
	switch (x86_flow(&instruction)) {
	case FLOW_NEXT:
		machine_step(&path->machine, &instruction, path->at.vaddr + request->bias);
		return true;
	case FLOW_BRANCH:
		return branch(walk, path, &instruction);
	case FLOW_JUMP:
		if (!is_inside(path->at, target))
			return call(walk, path, &instruction);
		path->at.vaddr = target;
		return visit(walk, path) < 2;
	case FLOW_RETURN:
		return leave(walk, path);
	case FLOW_TRAP:
		return false;
	case FLOW_JUMP_INDIRECT: // a switch, unless it is to an import
		return instruction.base == X86_RIP ? call(walk, path, &instruction)
						   : end_path(walk, path, false);
	default:
		return call(walk, path, &instruction);
	}
}

static void add_constants(const struct lookahead *request, struct path *path)
{
	struct cursor function =
		image_at_vaddr(module_image(request->module), path->at.function_start);
	function.size = MIN(function.size, path->at.function_end - path->at.function_start);
	size_t cost = function.size / USUAL_INSTRUCTION_BYTES;
	if ((request->regs->known & CALLEE_SAVED_MASK) == CALLEE_SAVED_MASK ||
	    cost > MIN(*request->steps_left, MAX_STEPS))
		return;
	*request->steps_left -= cost;
	machine_add_constants(&path->machine, function, path->at.function_start + request->bias,
			      path->at.vaddr - path->at.function_start);
}

struct outlook x86_look_ahead(struct lookahead *request)
{
	struct walk walk = { request, .outlook = { MAX_RELEASES, .is_unconcerned = true } };
	struct path path = { .at = place_of(request->module, request->vaddr, true) };
	machine_init(&path.machine, request->memory, request->regs);
	machine_keep_stores(&path.machine, request->before);
	add_constants(request, &path);
	size_t steps = 0, limit = MIN(*request->steps_left, MAX_STEPS);
	for (; steps < limit; steps++) {
		if (step(&walk, &path))
			continue;
		if (!walk.pending.len)
			break;
		path = walk.pending.at[--walk.pending.len];
	}
	*request->steps_left -= steps;
	vec_fini(&walk.pending);
	map_fini(&walk.visits);
	if (walk.has_ended && !walk.last.has_lost_stores)
		*request->before = walk.last;
	if (steps == limit || !walk.has_ended)
		walk.outlook.releases = 0;
	walk.outlook.is_unconcerned &= steps < limit || limit == MAX_STEPS;
	return walk.outlook;
}
