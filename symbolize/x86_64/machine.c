#include "symbolize/x86_64/machine.h"

enum {
	WORD = 8,
	VECTOR_BYTES = 16,
	IF_EQUAL = 4, // a condition, as the low bits of an opcode
	IF_UNEQUAL = 5,
	// Extensions of the opcodes 0x80 to 0x83.
	ADD = 0,
	AND = 4,
	SUBTRACT = 5,
	XOR = 6,
	COMPARE_WITH = 7,
};

static const struct value unknown;

// The encoding's numbers for those of callee_saved[].
static const uint8_t preserved[CALLEE_SAVED_COUNT] = { X86_BP, 3, 12, 13, 14, 15 };

static struct value known(uint64_t bits)
{
	return (struct value){ bits, true };
}

static struct value plus(struct value value, int64_t offset)
{
	return (struct value){ value.bits + (uint64_t)offset, value.is_known };
}

static struct value cut_to(struct value value, size_t size)
{
	return (struct value){ size < WORD ? value.bits % ((uint64_t)1 << 8 * size) : value.bits,
			       value.is_known };
}

void machine_init(struct machine *machine, const struct memory_reader *memory,
		  const struct regs *regs)
{
	*machine = (struct machine){ .memory = memory };
	machine->regs[X86_SP] = (struct value){ regs->value[DWARF_SP], regs_has(regs, DWARF_SP) };
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++)
		machine->regs[preserved[i]] = (struct value){ regs->value[callee_saved[i]],
							      regs_has(regs, callee_saved[i]) };
}

void machine_keep_stores(struct machine *machine, const struct machine *earlier)
{
	// Half the room is left for new ones.
	size_t count = MIN(earlier->store_count, MAX_STORES / 2);
	memcpy(machine->stores, earlier->stores + earlier->store_count - count,
	       count * sizeof(*machine->stores));
	machine->store_count = count;
}

struct value machine_load(const struct machine *machine, struct value address, size_t size)
{
	if (!address.is_known || machine->has_lost_stores)
		return unknown;
	for (size_t i = machine->store_count; i--;) {
		const struct store *store = &machine->stores[i];
		if (store->address == address.bits && store->size >= size)
			return cut_to(store->value, size);
		if (store->address < address.bits + size &&
		    address.bits < store->address + store->size)
			return unknown;
	}
	uint64_t bits = 0;
	return memory_read(machine->memory, address.bits, &bits, size) ? known(bits) : unknown;
}

// One through an unknown pointer is taken to be to something else.
static void store(struct machine *machine, struct value address, struct value value, size_t size)
{
	if (!address.is_known)
		return;
	machine->has_lost_stores |= machine->store_count == MAX_STORES;
	if (!machine->has_lost_stores)
		machine->stores[machine->store_count++] =
			(struct store){ address.bits, value, size };
}

struct value machine_address(const struct machine *machine, const struct instruction *instruction,
			     uint64_t end)
{
	struct value base = instruction->base == X86_RIP ? known(end)
			    : instruction->base == X86_NO_REGISTER
				    ? known(0)
				    : machine->regs[instruction->base];
	return instruction->indexed ? unknown : plus(base, instruction->displacement);
}

// An instruction's r/m operand.
struct operand {
	struct machine *machine;
	bool is_register;
	uint8_t reg;
	struct value address;
	size_t size;
};

static struct value get(const struct operand *operand)
{
	return operand->is_register
		       ? cut_to(operand->machine->regs[operand->reg], operand->size)
		       : machine_load(operand->machine, operand->address, operand->size);
}

// A byte stands for its whole register, as compilers read no more than they wrote.
static void set(const struct operand *operand, struct value value)
{
	if (operand->is_register)
		operand->machine->regs[operand->reg] = cut_to(value, operand->size);
	else
		store(operand->machine, operand->address, value, operand->size);
}

static struct value are_equal(struct value a, struct value b)
{
	return (struct value){ a.bits == b.bits, a.is_known && b.is_known };
}

static struct value condition(const struct machine *machine, unsigned opcode)
{
	bool is_known = machine->is_equal.is_known &&
			(opcode % 16 == IF_EQUAL || opcode % 16 == IF_UNEQUAL);
	return (struct value){ machine->is_equal.bits == (opcode % 16 == IF_EQUAL), is_known };
}

struct value machine_takes(const struct machine *machine, const struct instruction *branch)
{
	return condition(machine, branch->opcode);
}

static void push(struct machine *machine, struct value value)
{
	machine->regs[X86_SP] = plus(machine->regs[X86_SP], -WORD);
	store(machine, machine->regs[X86_SP], value, WORD);
}

static struct value pop(struct machine *machine)
{
	struct value value = machine_load(machine, machine->regs[X86_SP], WORD);
	machine->regs[X86_SP] = plus(machine->regs[X86_SP], WORD);
	return value;
}

// These leave the flags alone. False if the instruction is not among them.
static bool move(const struct instruction *instruction, struct operand *operand)
{
	struct machine *machine = operand->machine;
	struct value *reg = &machine->regs[instruction->reg];
	switch (instruction->opcode) {
	case 0x50 ... 0x57:
		push(machine, machine->regs[instruction->base]);
		return true;
	case 0x58 ... 0x5f:
		machine->regs[instruction->base] = pop(machine);
		return true;
	case 0xc9: // leave
		machine->regs[X86_SP] = machine->regs[X86_BP];
		machine->regs[X86_BP] = pop(machine);
		return true;
	case 0x88:
	case 0x89:
		set(operand, *reg);
		return true;
	case 0x8b:
	case 0x0fb6: // movzx
		*reg = get(operand);
		return true;
	case 0x8d: // lea
		*reg = cut_to(operand->address, operand->size);
		return true;
	case 0xb8 ... 0xbf:
	case 0xc6:
	case 0xc7:
		set(operand, known((uint64_t)instruction->immediate));
		return true;
	case 0x0f90 ... 0x0f9f: // setcc
		set(operand, condition(machine, instruction->opcode));
		return true;
	default: // nop, endbr
		return instruction->opcode == 0x90 || instruction->opcode == 0x0f1e ||
		       instruction->opcode == 0x0f1f;
	}
}

static void forget(const struct instruction *instruction, struct operand *operand)
{
	struct machine *machine = operand->machine;
	// With these, `reg` is a part of the opcode.
	unsigned opcode = instruction->opcode;
	bool is_group = (opcode >= 0x80 && opcode <= 0x83) || (opcode >= 0xc0 && opcode <= 0xff);
	// These work on vector registers, of which nothing is kept.
	bool is_vector = (opcode >= 0x0f10 && opcode <= 0x0f17) || opcode == 0x0f28 ||
			 opcode == 0x0f29 || (opcode >= 0x0f51 && opcode <= 0x0f76) ||
			 opcode == 0x0f7f || opcode == 0x0fd6 || opcode == 0x0fef;
	bool only_reads_operand = opcode < 0x40 && opcode % 8 / 2 == 1;
	operand->size = is_vector ? VECTOR_BYTES : operand->size;
	if (!only_reads_operand && !(is_vector && operand->is_register))
		set(operand, unknown);
	if (!is_group && !is_vector && !(opcode < 0x40 && opcode % 8 < 2))
		machine->regs[instruction->reg] = unknown;
	bool names_all_it_writes = is_vector || (opcode < 0x40 && opcode % 8 < 4) || opcode == 0xc1;
	if (!names_all_it_writes)
		machine->regs[0] = machine->regs[X86_DX] = unknown;
}

static struct value combine(struct value value, unsigned extension, int64_t constant)
{
	switch (extension) {
	case ADD:
		return plus(value, constant);
	case SUBTRACT:
		return plus(value, -constant);
	case AND:
		return (struct value){ value.bits & (uint64_t)constant, value.is_known };
	case XOR:
		return (struct value){ value.bits ^ (uint64_t)constant, value.is_known };
	default:
		return unknown;
	}
}

// Returns the zero flag.
static struct value compute(const struct instruction *instruction, struct operand *operand)
{
	unsigned opcode = instruction->opcode, extension = instruction->reg & 7;
	bool with_constant = opcode >= 0x80 && opcode <= 0x83,
	     with_itself = operand->is_register && instruction->base == instruction->reg;
	if (with_constant && extension == COMPARE_WITH)
		return are_equal(get(operand),
				 cut_to(known((uint64_t)instruction->immediate), operand->size));
	if (opcode == 0x84 || opcode == 0x85) // test
		return with_itself ? are_equal(get(operand), known(0)) : unknown;
	if (with_constant)
		set(operand, combine(get(operand), extension, instruction->immediate));
	else if (opcode == 0x05 && instruction->wide) // add to rax
		operand->machine->regs[0] = plus(operand->machine->regs[0], instruction->immediate);
	else if (opcode == 0x31 && with_itself) // xor
		set(operand, known(0));
	else if (opcode < 0x38 || opcode > 0x3d) // cmp
		forget(instruction, operand);
	return unknown;
}

static size_t operand_size(const struct instruction *instruction)
{
	switch (instruction->opcode) {
	case 0x80:
	case 0x84:
	case 0x88:
	case 0xc6:
	case 0x0f90 ... 0x0f9f:
	case 0x0fb6:
		return 1;
	default:
		return instruction->wide ? WORD : WORD / 2;
	}
}

void machine_step(struct machine *machine, const struct instruction *instruction, uint64_t end)
{
	struct operand operand = { machine, !instruction->in_memory, instruction->base,
				   machine_address(machine, instruction, end),
				   operand_size(instruction) };
	if (!move(instruction, &operand))
		machine->is_equal = compute(instruction, &operand);
}

// Of one register, in a function's code from top to bottom.
struct writes {
	struct value first, last; // the last one before the place in question
	size_t last_end;
	bool any, differ;
};

static void note_writes(const struct instruction *instruction, uint64_t start, size_t end,
			size_t place, struct writes writes[CALLEE_SAVED_COUNT])
{
	static const struct memory_reader no_memory;
	static const uint64_t untouched = 0x5eed5eed5eed5eed;
	struct machine scratch = { .memory = &no_memory };
	for (size_t reg = 0; reg < X86_REGISTERS; reg++)
		scratch.regs[reg] = (struct value){ untouched + reg, false };
	machine_step(&scratch, instruction, start + end);
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++) {
		struct value value = scratch.regs[preserved[i]];
		if (value.bits == untouched + preserved[i])
			continue;
		struct writes *its = &writes[i];
		its->first = its->any ? its->first : value;
		its->differ |= !value.is_known || value.bits != its->first.bits;
		its->any = true;
		its->last = end <= place ? value : its->last;
		its->last_end = end <= place ? end : its->last_end;
	}
}

// Whether a jump from elsewhere lands between the two offsets.
static bool is_entered(struct cursor function, size_t from, size_t to)
{
	for (struct instruction each; x86_decode(function, &each);) {
		size_t end = function.offset += each.length, target = end + (size_t)each.immediate;
		enum flow flow = x86_flow(&each);
		if ((flow == FLOW_JUMP || flow == FLOW_BRANCH) && target >= from && target < to &&
		    (end <= from || end > to))
			return true;
	}
	return false;
}

void machine_add_constants(struct machine *machine, struct cursor function, uint64_t start,
			   size_t place)
{
	struct writes writes[CALLEE_SAVED_COUNT] = { 0 };
	struct cursor code = function;
	for (struct instruction each; x86_decode(code, &each);) {
		code.offset += each.length;
		bool restores = each.opcode >= 0x58 && each.opcode <= 0x5f;
		if (!restores && x86_flow(&each) == FLOW_NEXT)
			note_writes(&each, start, code.offset, place, writes);
	}
	for (size_t i = 0; i < CALLEE_SAVED_COUNT && !cursor_left(&code); i++) {
		struct value *reg = &machine->regs[preserved[i]];
		if (!reg->is_known && !writes[i].differ)
			*reg = writes[i].first;
		else if (!reg->is_known && writes[i].last.is_known &&
			 !is_entered(function, writes[i].last_end, place))
			*reg = writes[i].last;
	}
}

void machine_enter(struct machine *machine)
{
	machine->regs[X86_SP] = plus(machine->regs[X86_SP], -WORD);
}

void machine_leave(struct machine *machine)
{
	enum {
		FRAME_REACH_BYTES = 4096
	};
	struct value sp = machine->regs[X86_SP] = plus(machine->regs[X86_SP], WORD);
	size_t kept = 0;
	for (size_t i = 0; i < machine->store_count; i++)
		if (!sp.is_known || sp.bits - machine->stores[i].address - 1 > FRAME_REACH_BYTES)
			machine->stores[kept++] = machine->stores[i];
	machine->store_count = kept;
}

void machine_skip_call(struct machine *machine)
{
	for (int reg = 0; reg < X86_REGISTERS; reg++)
		if (reg != X86_SP && !memchr(preserved, reg, sizeof(preserved)))
			machine->regs[reg] = unknown;
	machine->is_equal = unknown;
}
