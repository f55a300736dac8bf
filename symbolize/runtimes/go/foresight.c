#include "symbolize/runtimes/go/foresight.h"

#include "symbolize/runtimes/go/origin.h"
#include "symbolize/x86_64/machine.h"

enum {
	MAX_FRAMES_FOLLOWED = 48,
	MAX_DEPTH = 4,
	STEPS_IN_CALLEES = 6000, // for one goroutine
	MAX_STEPS = 30000,	 // for one function
	MAX_TAKEN = 6,
	MAX_DEFERS = 64,
	MAX_CASES = 64,
	DIRTY_BITS = 512,
	CASE_BYTES = 16,
	LOCK_PREFIX = 0xf0,
	TEST_BYTE = 0xf6,
	TEST_FIRST_BYTE = 0xa8,
	EXCHANGE_IF_EQUAL = 0x0fb1,
	EXCHANGE_AND_ADD = 0x0fc1,
};

// Go passes arguments in these, in this order, and a closure in X86_DX.
enum {
	FIRST_ARGUMENT = 0,
	SECOND_ARGUMENT = 3,
	FOURTH_ARGUMENT = X86_DI,
	FIFTH_ARGUMENT = 6,
};

enum callee_kind {
	CALLEE_OF_PROGRAM = 1,
	CALLEE_OF_LIBRARY,
	CALLEE_IGNORED,
	CALLEE_KEEPS_REGISTERS,
	CALLEE_NEVER_RETURNS,
	// From here on, it matters what its arguments are.
	CALLEE_RUNS_DEFERS,
	CALLEE_DEFERS,
	CALLEE_DEFERS_ON_STACK,
	CALLEE_LOCKS,
	CALLEE_UNLOCKS,
	CALLEE_READ_LOCKS,
	CALLEE_READ_UNLOCKS,
	CALLEE_ADDS,
	CALLEE_IS_DONE,
	CALLEE_SIGNALS,
	CALLEE_NOTIFIES,
	CALLEE_SENDS,
	CALLEE_CLOSES,
	CALLEE_RECEIVES,
	CALLEE_TRIES_TO_RECEIVE,
	CALLEE_SELECTS,
};

struct taken {
	uint64_t locks[MAX_TAKEN];
	size_t count;
};

struct path {
	struct machine machine;
	uint64_t vaddr;
	struct taken taken;
	// The machine has room for few stores. These bits are for the words of those that it has
	// dropped, which no longer are what memory says.
	uint64_t dirty[DIRTY_BITS / 64];
	struct value is_bit_clear; // that the last instruction has tested
	size_t unknown_defers;
};

struct walk {
	struct foresight *foresight;
	const struct goroutine *goroutine;
	struct memory_reader memory;
	const struct path *path; // that is being stepped
	uint64_t frame_sp;
	size_t steps_left;
};

// One call of one function.
struct visit {
	struct go_function function;
	int depth;
	VEC(struct path) pending;
	struct map seen;
	bool has_returned;
	struct taken taken; // the most that it returns with
};

// clang-format off
static const struct {
	enum callee_kind kind;
	const char *const *prefixes;
} known[] = {
	{ CALLEE_KEEPS_REGISTERS, NAMES("runtime.gcWriteBarrier", "gcWriteBarrier", "runtime.duff") },
	{ CALLEE_NEVER_RETURNS, NAMES("runtime.panic", "runtime.gopanic", "runtime.goPanic", "runtime.throw", "runtime.morestack", "runtime.block", "os.Exit") },
	{ CALLEE_RUNS_DEFERS, NAMES("runtime.deferreturn") },
	{ CALLEE_DEFERS_ON_STACK, NAMES("runtime.deferprocStack") },
	{ CALLEE_DEFERS, NAMES("runtime.deferproc") },
	{ CALLEE_LOCKS, NAMES("sync.(*Mutex).Lock", "sync.(*Mutex).TryLock", "sync.(*RWMutex).Lock", "sync.(*RWMutex).TryLock") },
	{ CALLEE_UNLOCKS, NAMES("sync.(*Mutex).Unlock", "sync.(*RWMutex).Unlock") },
	{ CALLEE_READ_LOCKS, NAMES("sync.(*RWMutex).RLock", "sync.(*RWMutex).TryRLock", "sync.(*rlocker).Lock") },
	{ CALLEE_READ_UNLOCKS, NAMES("sync.(*RWMutex).RUnlock", "sync.(*rlocker).Unlock") },
	{ CALLEE_ADDS, NAMES("sync.(*WaitGroup).Add") },
	{ CALLEE_IS_DONE, NAMES("sync.(*WaitGroup).Done") },
	{ CALLEE_SIGNALS, NAMES("sync.(*Cond).Signal", "sync.(*Cond).Broadcast") },
	{ CALLEE_NOTIFIES, NAMES("sync.runtime_notifyListNotify") },
	{ CALLEE_SENDS, NAMES("runtime.chansend", "runtime.selectnbsend") },
	{ CALLEE_CLOSES, NAMES("runtime.closechan") },
	{ CALLEE_RECEIVES, NAMES("runtime.chanrecv") },
	{ CALLEE_TRIES_TO_RECEIVE, NAMES("runtime.selectnbrecv") },
	{ CALLEE_SELECTS, NAMES("runtime.selectgo") },
	// A timer or a signal may cancel a context too, so who else would says nothing.
	{ CALLEE_IGNORED, NAMES("runtime.", "context.") },
};
// clang-format on

static enum callee_kind kind_of(const char *name)
{
	// A method's value is a closure, which has yet to fetch its object.
	for (size_t i = 0; i < ARRAY_SIZE(known) && !ends_with(name, "-fm"); i++)
		if (symbol_has_prefix_among(name, known[i].prefixes))
			return known[i].kind;
	return go_is_standard(name) ? CALLEE_OF_LIBRARY : CALLEE_OF_PROGRAM;
}

static enum callee_kind kind_at(struct foresight *foresight, uint64_t vaddr)
{
	struct go_function function;
	if (!map_get(&foresight->callees, vaddr, 0))
		map_put(&foresight->callees, vaddr, 0,
			go_function_at(foresight->go->tables, vaddr, &function)
				? kind_of(function.name)
				: CALLEE_IGNORED);
	return (enum callee_kind)map_get(&foresight->callees, vaddr, 0);
}

static size_t read_memory(void *context, uint64_t address, void *buffer, size_t size)
{
	const struct walk *walk = context;
	uint64_t bit = address / 8 % DIRTY_BITS;
	bool is_stale = (address >= walk->goroutine->low && address < walk->frame_sp) ||
			walk->path->dirty[bit / 64] >> bit % 64 & 1;
	return !is_stale && cached_read(&walk->foresight->go->cache, address, buffer, size) ? size
											    : 0;
}

static void make_room_for_store(struct path *path)
{
	struct machine *machine = &path->machine;
	if (machine->store_count < MAX_STORES)
		return;
	for (const struct store *store = machine->stores; store < machine->stores + MAX_STORES / 2;
	     store++) {
		for (uint64_t word = store->address / 8,
			      end = (store->address + store->size + 7) / 8;
		     word < end; word++)
			path->dirty[word % DIRTY_BITS / 64] |= (uint64_t)1 << word % 64;
	}
	memmove(machine->stores, machine->stores + MAX_STORES / 2, sizeof(machine->stores) / 2);
	machine->store_count = MAX_STORES / 2;
}

static struct value plus(struct value value, int64_t offset)
{
	return (struct value){ value.bits + (uint64_t)offset, value.is_known && value.bits };
}

static struct value word_at(const struct path *path, struct value address, int64_t offset)
{
	return machine_load(&path->machine, plus(address, offset), sizeof(uint64_t));
}

static void note(const struct walk *walk, enum go_act act, struct value object)
{
	if (object.is_known && object.bits)
		walk->foresight->note(act, object.bits, walk->foresight->context);
}

static void take(struct taken *taken, struct value lock)
{
	if (lock.is_known && taken->count < MAX_TAKEN)
		taken->locks[taken->count++] = lock.bits;
}

static void release(const struct walk *walk, struct taken *taken, struct value lock)
{
	for (size_t i = 0; i < taken->count && lock.is_known; i++) {
		if (taken->locks[i] == lock.bits) {
			taken->locks[i] = taken->locks[--taken->count];
			return;
		}
	}
	note(walk, ACT_RELEASE, lock);
}

// Where a lock's methods are inlined, one such instruction is all that they do for certain.
static void step_atomic(struct walk *walk, struct path *path, const struct instruction *instruction)
{
	struct value *regs = path->machine.regs,
		     word = machine_address(&path->machine, instruction,
					    path->vaddr + walk->foresight->go->bias),
		     operand = regs[instruction->reg];
	walk->foresight->was_concerned = true;
	bool adds = instruction->opcode == EXCHANGE_AND_ADD && operand.is_known;
	if (instruction->opcode == EXCHANGE_IF_EQUAL || (adds && operand.bits == 1))
		take(&path->taken, word);
	else if (adds && (int32_t)operand.bits == -1)
		release(walk, &path->taken, word);
	if (instruction->opcode == EXCHANGE_IF_EQUAL || instruction->opcode == EXCHANGE_AND_ADD)
		regs[instruction->opcode == EXCHANGE_AND_ADD ? instruction->reg : FIRST_ARGUMENT]
			.is_known = false;
}

static void follow(struct walk *walk, struct path *path, int depth);

// Only the locks that it has taken come back from it.
static void enter(struct walk *walk, struct path *path, uint64_t vaddr, int depth)
{
	struct path callee = *path;
	callee.vaddr = vaddr;
	machine_enter(&callee.machine);
	follow(walk, &callee, depth + 1);
	path->taken = callee.taken;
	walk->path = path;
}

static void call(struct walk *walk, struct path *path, uint64_t vaddr, int depth, bool is_direct);

static void call_closure(struct walk *walk, struct path *path, struct value closure, int depth)
{
	struct value code = word_at(path, closure, 0);
	machine_skip_call(&path->machine);
	path->machine.regs[X86_DX] = closure;
	uint64_t vaddr = code.bits - walk->foresight->go->bias;
	if (code.is_known && kind_at(walk->foresight, vaddr) < CALLEE_RUNS_DEFERS)
		call(walk, path, vaddr, depth, false);
}

// Those that the compiler has not written into the function's own exits.
static void run_defers(struct walk *walk, struct path *path)
{
	struct go *go = walk->foresight->go;
	size_t left = MAX_DEFERS;
	// One that is yet to be made on the heap cannot be read, and most likely unlocks.
	path->taken.count -= MIN(path->taken.count, path->unknown_defers);
	for (uint64_t record = walk->goroutine->defers; record && left--;
	     record = go_word(go, record, go->at.defer_next))
		if (go_word(go, record, go->at.defer_sp) == walk->frame_sp)
			call_closure(
				walk, path,
				(struct value){ go_word(go, record, go->at.defer_function), true },
				0);
}

// Its cases are a channel and a pointer each, those that send first.
static void note_cases(const struct walk *walk, const struct path *path)
{
	const struct value *regs = path->machine.regs;
	uint64_t sends = regs[FOURTH_ARGUMENT].bits, count = sends + regs[FIFTH_ARGUMENT].bits;
	for (uint64_t i = 0; regs[FOURTH_ARGUMENT].is_known && regs[FIFTH_ARGUMENT].is_known &&
			     i < MIN(count, (uint64_t)MAX_CASES);
	     i++)
		note(walk, i < sends ? ACT_SEND : ACT_RECEIVE,
		     word_at(path, regs[FIRST_ARGUMENT], (int64_t)i * CASE_BYTES));
}

static void use_object(struct walk *walk, struct path *path, enum callee_kind kind)
{
	struct value object = path->machine.regs[FIRST_ARGUMENT],
		     second = path->machine.regs[SECOND_ARGUMENT];
	switch (kind) {
	case CALLEE_LOCKS:
	case CALLEE_READ_LOCKS:
		take(&path->taken, plus(object, kind == CALLEE_LOCKS ? 0 : RWMUTEX_READERS));
		break;
	case CALLEE_UNLOCKS:
	case CALLEE_READ_UNLOCKS:
		release(walk, &path->taken,
			plus(object, kind == CALLEE_UNLOCKS ? 0 : RWMUTEX_READERS));
		break;
	case CALLEE_ADDS:
	case CALLEE_IS_DONE:
		if (kind == CALLEE_IS_DONE || (second.is_known && (int64_t)second.bits < 0))
			note(walk, ACT_DONE, object);
		break;
	case CALLEE_SIGNALS:
	case CALLEE_NOTIFIES:
		note(walk, ACT_SIGNAL,
		     plus(object, kind == CALLEE_SIGNALS ? 0 : -CONDITION_WAITERS));
		break;
	case CALLEE_SENDS:
	case CALLEE_CLOSES:
		note(walk, kind == CALLEE_SENDS ? ACT_SEND : ACT_CLOSE, object);
		break;
	case CALLEE_RECEIVES:
	case CALLEE_TRIES_TO_RECEIVE:
		note(walk, ACT_RECEIVE, kind == CALLEE_RECEIVES ? object : second);
		break;
	default:
		note_cases(walk, path);
	}
}

// What a frame itself calls through a pointer is followed at any cost, since its defers are that.
static void call(struct walk *walk, struct path *path, uint64_t vaddr, int depth, bool is_direct)
{
	enum callee_kind kind = kind_at(walk->foresight, vaddr);
	struct value first = path->machine.regs[FIRST_ARGUMENT];
	walk->foresight->was_concerned |= kind > CALLEE_NEVER_RETURNS;
	if (kind == CALLEE_OF_PROGRAM || (kind == CALLEE_OF_LIBRARY && !is_direct)) {
		if (depth < MAX_DEPTH && (walk->steps_left || (!depth && !is_direct)))
			enter(walk, path, vaddr, depth);
	} else if (kind == CALLEE_RUNS_DEFERS) {
		if (!depth)
			run_defers(walk, path);
	} else if (kind == CALLEE_DEFERS || kind == CALLEE_DEFERS_ON_STACK) {
		struct value closure =
			kind == CALLEE_DEFERS
				? first
				: word_at(path, first, walk->foresight->go->at.defer_function);
		path->unknown_defers += !closure.is_known;
		call_closure(walk, path, closure, depth);
	} else if (kind >= CALLEE_LOCKS) {
		use_object(walk, path, kind);
	}
	// Go's functions preserve nothing.
	for (int reg = 0; reg < X86_REGISTERS && kind != CALLEE_KEEPS_REGISTERS; reg++)
		path->machine.regs[reg].is_known &= reg == X86_SP;
}

static bool is_new_here(struct visit *visit, const struct path *path, uint64_t vaddr)
{
	uint64_t taken = 0;
	for (size_t i = 0; i < path->taken.count; i++)
		taken += path->taken.locks[i];
	bool is_new = false;
	if (vaddr >= visit->function.start && vaddr < visit->function.end)
		map_number(&visit->seen, vaddr, taken, &is_new);
	return is_new;
}

static void fork_to(struct visit *visit, const struct path *path, uint64_t vaddr)
{
	if (!is_new_here(visit, path, vaddr))
		return;
	vec_push(&visit->pending, *path);
	vec_last(&visit->pending).vaddr = vaddr;
}

// Each of these returns whether the path goes on.
static bool leave(struct visit *visit, const struct path *path)
{
	if (!visit->has_returned || path->taken.count > visit->taken.count)
		visit->taken = path->taken;
	visit->has_returned = true;
	return false;
}

static bool jump_by_table(const struct walk *walk, struct visit *visit, const struct path *path,
			  struct value table)
{
	for (int64_t i = 0; i < MAX_CASES; i++) {
		uint64_t vaddr = word_at(path, table, 8 * i).bits - walk->foresight->go->bias;
		if (vaddr < visit->function.start || vaddr >= visit->function.end)
			break;
		fork_to(visit, path, vaddr);
	}
	return false;
}

static bool call_through(struct walk *walk, struct visit *visit, struct path *path,
			 const struct instruction *instruction)
{
	uint64_t bias = walk->foresight->go->bias;
	struct value code =
		instruction->in_memory
			? word_at(path,
				  machine_address(&path->machine, instruction, path->vaddr + bias),
				  0)
			: path->machine.regs[instruction->base];
	walk->foresight->was_concerned = true;
	call(walk, path, code.is_known ? code.bits - bias : 0, visit->depth, false);
	return true;
}

// A function keeps a bit for each defer that it has come to. No other test is believed, since what
// it is about may have changed by then.
static bool test_bit(struct walk *walk, struct path *path, const struct instruction *instruction)
{
	bool is_first = instruction->opcode == TEST_FIRST_BYTE;
	if (!is_first && (instruction->opcode != TEST_BYTE || instruction->reg & 7))
		return false;
	struct value byte =
		instruction->in_memory
			? machine_load(&path->machine,
				       machine_address(&path->machine, instruction,
						       path->vaddr + walk->foresight->go->bias),
				       1)
			: path->machine.regs[is_first ? FIRST_ARGUMENT : instruction->base];
	path->is_bit_clear =
		(struct value){ !(byte.bits & (uint8_t)instruction->immediate), byte.is_known };
	return true;
}

static bool branch(struct visit *visit, struct path *path, const struct instruction *instruction,
		   struct value is_bit_clear)
{
	uint64_t target = path->vaddr + (uint64_t)instruction->immediate;
	path->machine.is_equal = is_bit_clear;
	struct value is_taken = machine_takes(&path->machine, instruction);
	if (!is_taken.is_known)
		fork_to(visit, path, target);
	else if (is_taken.bits)
		path->vaddr = target;
	return is_taken.is_known || is_new_here(visit, path, path->vaddr);
}

static bool step(struct walk *walk, struct visit *visit, struct path *path, struct cursor code)
{
	struct instruction instruction;
	code.offset = path->vaddr - visit->function.start;
	if (!x86_decode(code, &instruction))
		return false;
	path->vaddr += instruction.length;
	uint64_t target = path->vaddr + (uint64_t)instruction.immediate;
	struct value is_bit_clear = path->is_bit_clear;
	path->is_bit_clear.is_known = false;
	switch (x86_flow(&instruction)) {
	case FLOW_NEXT:
		make_room_for_store(path);
		if (code.bytes[code.offset] == LOCK_PREFIX)
			step_atomic(walk, path, &instruction);
		else if (!test_bit(walk, path, &instruction))
			machine_step(&path->machine, &instruction,
				     path->vaddr + walk->foresight->go->bias);
		return true;
	case FLOW_BRANCH:
		return branch(visit, path, &instruction, is_bit_clear);
	case FLOW_JUMP:
		if (target >= visit->function.start && target < visit->function.end)
			return is_new_here(visit, path, path->vaddr = target);
		machine_leave(&path->machine);
		call(walk, path, target, MAX(visit->depth, 1), true);
		return leave(visit, path);
	case FLOW_JUMP_INDIRECT:
		return instruction.base < X86_REGISTERS &&
		       jump_by_table(walk, visit, path, path->machine.regs[instruction.base]);
	case FLOW_CALL:
		call(walk, path, target, visit->depth, true);
		return kind_at(walk->foresight, target) != CALLEE_NEVER_RETURNS;
	case FLOW_CALL_INDIRECT:
		return call_through(walk, visit, path, &instruction);
	case FLOW_RETURN:
		return leave(visit, path);
	default:
		return false;
	}
}

// Leaves in `path` the locks that the function returns with.
static void follow(struct walk *walk, struct path *path, int depth)
{
	const struct go_tables *tables = walk->foresight->go->tables;
	struct visit visit = { .depth = depth, .taken = path->taken };
	if (!go_function_at(tables, path->vaddr, &visit.function))
		return;
	struct cursor code = image_at_vaddr(tables->image, visit.function.start);
	code.size = MIN(code.size, visit.function.end - visit.function.start);
	walk->path = path;
	for (size_t steps = 0; steps < MAX_STEPS; steps++) {
		walk->foresight->steps++;
		walk->steps_left -= depth && walk->steps_left;
		if (step(walk, &visit, path, code))
			continue;
		if (!visit.pending.len)
			break;
		*path = visit.pending.at[--visit.pending.len];
	}
	path->taken = visit.taken;
	vec_fini(&visit.pending);
	map_fini(&visit.seen);
}

// It comes out of its wait with these.
static struct taken locks_awaited(const struct foresight *foresight,
				  const struct goroutine *goroutine)
{
	uint64_t object = target_of(foresight->all, goroutine).address;
	if (goroutine->wait == GO_CONDITION) {
		uint64_t lock = go_word(foresight->go, object, CONDITION_LOCK);
		return (struct taken){ { lock, lock + RWMUTEX_READERS }, 2 };
	}
	return (struct taken){ { object + (goroutine->wait == GO_READ_LOCK ? RWMUTEX_READERS : 0) },
			       wants_lock(goroutine) };
}

void foresight_follow(struct foresight *foresight, const struct goroutine *goroutine)
{
	struct walk walk = { foresight, goroutine, .memory = { read_memory, &walk },
			     .steps_left = STEPS_IN_CALLEES };
	const struct go_shape *shape = goroutine->shape;
	struct taken taken = locks_awaited(foresight, goroutine);
	foresight->was_concerned = false;
	size_t end = MIN(shape->frames.len, shape->first_caller + MAX_FRAMES_FOLLOWED);
	for (size_t depth = shape->first_caller; depth < end; depth++) {
		const struct frame *frame = &shape->frames.at[depth];
		struct go_function function;
		if (frame->module != foresight->go->module ||
		    !go_function_at(foresight->go->tables, frame->address, &function) ||
		    starts_with(function.name, "runtime."))
			continue;
		// One that has yet to start is at its first byte, and one that was preempted at no
		// call.
		bool is_at_call =
			frame->address != function.start &&
			!(depth && symbol_is(frame_function(frame[-1]), "runtime.asyncPreempt"));
		walk.frame_sp = goroutine->high - frame->sp;
		struct path path = { { .memory = &walk.memory },
				     frame->address + is_at_call,
				     .taken = taken };
		path.machine.regs[X86_SP] = (struct value){ walk.frame_sp, true };
		path.machine.regs[X86_DX] =
			(struct value){ goroutine->closure, frame->address == function.start };
		follow(&walk, &path, 0);
		taken = path.taken;
	}
}

void foresight_fini(struct foresight *foresight)
{
	map_fini(&foresight->callees);
}
