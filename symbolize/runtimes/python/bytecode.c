#include "symbolize/runtimes/python/bytecode.h"

#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/python/objects.h"

enum {
	MAX_WORDS = 1 << 15,
	MAX_DEPTH = 16
};

static const struct opcodes {
	int minor;
	const char *letters, *caches;
} versions[] = {
#include "symbolize/runtimes/python/opcodes.inc"
};

// What the standard library calls the functions that only ask, or wait. A name proves nothing: the
// caller also looks at what runs inside.
static const struct {
	const char *name;
	enum retry_kind retry;
	bool if_it_raises;
} questions[] = {
	{ "sleep", RETRY_SLEEP, false },       { "sched_yield", RETRY_SLEEP, false },
	{ "len", RETRY_MEMORY, false },	       { "wait", RETRY_QUESTION, false },
	{ "is_set", RETRY_QUESTION, false },   { "empty", RETRY_QUESTION, false },
	{ "full", RETRY_QUESTION, false },     { "qsize", RETRY_QUESTION, false },
	{ "done", RETRY_QUESTION, false },     { "ready", RETRY_QUESTION, false },
	{ "is_alive", RETRY_QUESTION, false }, { "poll", RETRY_QUESTION, false },
	{ "select", RETRY_POLL, false },       { "exists", RETRY_FILE, false },
	{ "isfile", RETRY_FILE, false },       { "isdir", RETRY_FILE, false },
	{ "is_file", RETRY_FILE, false },      { "locked", RETRY_LOCK, false },
	{ "acquire", RETRY_LOCK, false },      { "flock", RETRY_LOCK, true },
	{ "lockf", RETRY_LOCK, true },	       { "get_nowait", RETRY_READ, true },
	{ "recv", RETRY_READ, true },	       { "recvfrom", RETRY_READ, true },
	{ "recv_into", RETRY_READ, true },     { "accept", RETRY_READ, true },
	{ "put_nowait", RETRY_WRITE, true },
};

// On the interpreter's stack, which is followed straight through the code.
struct value {
	uint64_t name;
	// Storing it could take a loop forward, as in `node = node.next`. A constant, an answer and
	// an exception could not.
	bool is_derived;
};

struct decoder {
	struct python *python;
	uint64_t names, locals; // tuples
	struct value stack[MAX_DEPTH];
	size_t depth;
};

static void push(struct decoder *decoder, struct value value)
{
	// What statements leave behind there is never used.
	if (decoder->depth == MAX_DEPTH)
		memmove(decoder->stack, decoder->stack + 1, --decoder->depth * sizeof(value));
	decoder->stack[decoder->depth++] = value;
}

// Returns the last of them.
static struct value pop(struct decoder *decoder, size_t count)
{
	bool is_there = count && count <= decoder->depth;
	decoder->depth -= MIN(count, decoder->depth);
	return is_there ? decoder->stack[decoder->depth] : (struct value){ 0 };
}

static void push_named(struct decoder *decoder, uint64_t tuple, uint32_t index)
{
	struct python *python = decoder->python;
	bool is_there = index < peek_content(python, tuple);
	int64_t offset = python->at.tuple_items + 8 * (int64_t)index;
	push(decoder, (struct value){ is_there ? peek_word(python, tuple, offset) : 0, true });
}

static void decode_call(struct decoder *decoder, uint32_t arguments, struct op *op)
{
	op->kind = OP_CALLS;
	op->name = pop(decoder, (size_t)arguments + 1).name;
	scoped_text name = { 0 };
	object_string(decoder->python, op->name, &name);
	for (size_t i = 0; name.len && i < ARRAY_SIZE(questions); i++) {
		if (same_string(name.at, questions[i].name)) {
			op->retry = questions[i].retry;
			op->waits_if_it_raises = questions[i].if_it_raises;
		}
	}
	op->reads_clock =
		name.len && symbol_is_among(name.at, NAMES("time", "monotonic", "perf_counter"));
	op->retry = op->reads_clock ? RETRY_SLEEP : op->retry;
	push(decoder, (struct value){ .is_derived = !op->retry });
}

// False for a letter that does not only move values.
static bool decode_values(struct decoder *decoder, char letter, uint32_t argument)
{
	switch (letter) {
	case 'k': // a constant
		push(decoder, (struct value){ 0 });
		return true;
	case 'd': // a copy, or a variable whose name is not known
		push(decoder, (struct value){ .is_derived = true });
		return true;
	case 'L': // two locals
		push_named(decoder, decoder->locals, argument >> 4);
		push_named(decoder, decoder->locals, argument & 15);
		return true;
	case 'l':
		push_named(decoder, decoder->locals, argument);
		return true;
	case 'a': // an attribute, or a global. In capitals, the argument's lowest bit is a flag.
	case 'A':
	case 'g':
	case 'G':
		pop(decoder, letter == 'a' || letter == 'A');
		push_named(decoder, decoder->names, argument >> (letter == 'A' || letter == 'G'));
		return true;
	case 'b': // a binary operator, which is known by its left side
		push(decoder, (struct value){ pop(decoder, 2).name, true });
		return true;
	case 'u': // a unary one
		push(decoder, (struct value){ pop(decoder, 1).name, true });
		return true;
	case 't': // a tuple
		pop(decoder, argument);
		push(decoder, (struct value){ .is_derived = true });
		return true;
	case 'p':
		pop(decoder, 1);
		return true;
	default:
		return strchr("nxP",
			      letter); // nothing, a longer argument, the first half of a call
	}
}

// To a local; to one local, with a load of another; or to a variable of a module.
static void decode_store(struct decoder *decoder, char letter, uint32_t argument, struct op *op)
{
	op->kind = pop(decoder, 1).is_derived ? OP_WORKS : OP_READS;
	op->stores = true;
	push_named(decoder, letter == 'v' ? decoder->names : decoder->locals,
		   letter == 'S' ? argument >> 4 : argument);
	op->name = pop(decoder, 1).name;
	if (letter == 'S')
		push_named(decoder, decoder->locals, argument & 15);
}

// Leaves targets as offsets.
static void decode_op(struct decoder *decoder, char letter, uint32_t argument, uint32_t next,
		      struct op *op)
{
	uint32_t distance = decoder->python->at.minor < 10 ? argument / 2 : argument;
	op->kind = OP_READS;
	op->is_precall = letter == 'P';
	op->falls_through = !strchr("rjJo", letter);
	if (strchr("jJofFO", letter)) { // jumps, then branches: forward, backward and absolute
		op->target = 1 + (strchr("jf", letter)	 ? next + distance
				  : strchr("JF", letter) ? next - distance
							 : distance);
		op->name = pop(decoder, op->falls_through).name;
	} else if (letter == 'c' || letter == 'w') { // the second has its keywords on the stack
		decode_call(decoder, argument + (letter == 'w'), op);
	} else if (strchr("sSv", letter)) {
		decode_store(decoder, letter, argument, op);
	} else if (letter == 'y' || letter == 'e') { // until 3.10 a `try`; later, an `except`
		op->handler = 1 + (letter == 'y' ? next + distance : op->offset);
		decoder->depth = 0;
	} else if (!decode_values(decoder, letter, argument)) {
		op->kind = letter == 'r' ? OP_RETURNS : OP_WORKS;
		decoder->depth = 0;
	}
}

size_t ops_find(const struct ops *ops, uint32_t offset)
{
	size_t low = 0;
	for (size_t high = ops->len; high - low > 1;) {
		size_t middle = (low + high) / 2;
		*(ops->at[middle].offset <= offset ? &low : &high) = middle;
	}
	return low;
}

// A call is taken to raise into the next handler, which saves reading the table of exceptions.
static void link_ops(struct ops *ops)
{
	scoped_free bool *is_handler = must_calloc(ops->len + 1, sizeof(*is_handler));
	vec_each(op, ops) {
		op->target = op->target ? 1 + (uint32_t)ops_find(ops, op->target - 1) : 0;
		if (op->handler)
			is_handler[ops_find(ops, op->handler - 1)] = true;
	}
	for (uint32_t i = (uint32_t)ops->len, handler = 0; i; i--) {
		ops->at[i - 1].handler = ops->at[i - 1].kind == OP_CALLS ? handler : 0;
		handler = is_handler[i - 1] ? i : handler;
	}
}

// The fields that the layout lacks lie right beside those that it has. Their types are checked.
static size_t read_words(struct decoder *decoder, uint64_t code, struct text *out)
{
	struct python *python = decoder->python;
	const struct python_layout *at = &python->at;
	bool is_inline = at->minor >= 11;
	uint64_t holder = is_inline ? code : peek_word(python, code, at->code_local_names - 24);
	decoder->locals = peek_word(python, code, at->code_local_names);
	decoder->names = peek_word(python, code,
				   is_inline ? at->object_size + 16 : at->code_local_names - 8);
	uint64_t words = peek_content(python, holder) / (is_inline ? 1 : 2);
	if (words > MAX_WORDS || !object_is(python, holder, is_inline ? "code" : "bytes") ||
	    !object_is(python, decoder->names, "tuple") ||
	    !object_is(python, decoder->locals, "tuple"))
		return 0;
	uint64_t start = holder + (uint64_t)(is_inline ? at->code_bytecode : at->bytes_data);
	return peek(python, start, text_room(out, 2 * words), 2 * words) ? words : 0;
}

void python_decode(struct python *python, uint64_t code, struct ops *ops)
{
	const struct opcodes *opcodes = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		opcodes = versions[i].minor == python->at.minor ? &versions[i] : opcodes;
	struct decoder decoder = { .python = python };
	scoped_text words = { 0 };
	size_t count = opcodes ? read_words(&decoder, code, &words) : 0;
	const uint8_t *bytes = (const uint8_t *)words.at;
	for (uint32_t offset = 0, high = 0; offset < count;) {
		uint8_t opcode = bytes[2 * (size_t)offset];
		uint32_t argument = high << 8 | bytes[2 * (size_t)offset + 1];
		struct op op = { .offset = offset };
		offset += 1 + (uint32_t)(opcodes->caches[opcode] - '0');
		decode_op(&decoder, opcodes->letters[opcode], argument, offset, &op);
		high = opcodes->letters[opcode] == 'x' ? argument : 0;
		vec_push(ops, op);
	}
	link_ops(ops);
}
