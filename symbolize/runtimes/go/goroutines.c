#include "symbolize/runtimes/go/goroutines.h"

#include "symbolize/runtimes/go/origin.h"
#include "symbolize/runtimes/sites.h"

enum status {
	STATUS_RUNNABLE = 1,
	STATUS_RUNNING,
	STATUS_SYSCALL,
	STATUS_WAITING,
	STATUS_MOVING_STACK = 8,
	STATUS_PREEMPTED,
	STATUS_LEAKED,
	STATUS_SCANNED_BIT = 0x1000,
};

enum {
	MAX_RECORDS = 1 << 22, // with those of goroutines that have ended
	MAX_CASES = 256,
	MAX_SEARCHED_WORDS = 96,
	MAX_REASONS = 64,
	MAX_REASON_BYTES = 48,
};

#define MAX_COPY_BYTES (16 * KIB)

struct reading {
	struct go *go;
	struct goroutines *all;
	const char *reasons[MAX_REASONS];
	struct backtrace backtrace;
	struct stack_copy stack;
	uint8_t bytes[MAX_COPY_BYTES];
};

struct go_channel go_channel_at(struct go *go, uint64_t address)
{
	return (struct go_channel){ go_word(go, address, go->at.channel_capacity),
				    go_word(go, address, go->at.channel_type),
				    go_word(go, address, go->at.channel_receivers) };
}

static const char *reason_numbered(struct reading *reading, uint64_t number)
{
	struct go *go = reading->go;
	if (number >= MAX_REASONS)
		return "waiting";
	if (reading->reasons[number])
		return reading->reasons[number];
	uint64_t table = go_variable(go, WAIT_REASONS),
		 length = go_word(go, table, 16 * (int64_t)number + 8);
	char text[MAX_REASON_BYTES] = "";
	if (length < sizeof(text))
		cached_read(&go->cache, go_word(go, table, 16 * (int64_t)number), text, length);
	return reading->reasons[number] = strings_intern(&source_sites_of(go->process)->strings,
							 *text ? text : "waiting");
}

// By the innermost of these that it is in. The reasons of older releases do not tell them apart.
static const struct {
	const char *function;
	enum go_wait wait;
} waiting_functions[] = {
	{ "runtime.chansend", GO_SEND },
	{ "runtime.chanrecv", GO_RECEIVE },
	{ "runtime.selectgo", GO_SELECT },
	{ "runtime.block", GO_SLEEP },
	{ "time.Sleep", GO_SLEEP },
	{ "internal/poll.runtime_pollWait", GO_NETWORK },
	{ "sync.(*RWMutex).RLock", GO_READ_LOCK },
	{ "sync.(*WaitGroup).Wait", GO_GROUP },
	{ "sync.(*Cond).Wait", GO_CONDITION },
	{ "sync.(*RWMutex).Lock", GO_WRITE_LOCK },
	{ "sync.(*Mutex).Lock", GO_MUTEX },
};

static void note_function(struct go_shape *shape, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(waiting_functions) && !shape->wait; i++)
		if (same_string(name, waiting_functions[i].function))
			shape->wait = waiting_functions[i].wait;
	shape->has_own_code |= !go_is_standard(name);
	if (!shape->has_own_code) {
		shape->called = name;
		shape->errand = shape->errand ?: go_errand_of(name);
	}
	shape->panics |= same_string(name, "runtime.gopanic");
	shape->is_main |= same_string(name, "runtime.main");
	shape->accepts |= shape->wait == GO_NETWORK &&
			  symbol_has_prefix_among(name, NAMES("internal/poll.(*FD).Accept",
							      "internal/poll.(*FD).ReadFrom"));
	shape->serves_request |= symbol_has_prefix_among(
		name, NAMES("net/http.serverHandler.ServeHTTP", "net/http.HandlerFunc.ServeHTTP",
			    "net/http.(*http2serverConn).runHandler", "net/rpc.(*service).call",
			    "google.golang.org/grpc.(*Server).handleStream"));
	shape->is_housekeeping &=
		!shape->is_main &&
		symbol_has_prefix_among(name, NAMES("runtime.", "os/signal.", "unique."));
}

static bool only_waits(const char *function)
{
	return symbol_has_prefix_among(
		function, NAMES("runtime.", "internal/sync.", "sync.runtime_", "sync.(*Mutex).",
				"sync.(*RWMutex).", "sync.(*WaitGroup).Wait", "sync.(*Cond).Wait"));
}

static struct go_shape *new_shape(const struct reading *reading, uint64_t high)
{
	struct go_shape *shape = must_calloc(1, sizeof(*shape));
	shape->is_housekeeping = reading->backtrace.frames.len;
	vec_each(frame, &reading->backtrace.frames) {
		struct go_place places[MAX_GO_PLACES];
		size_t count = frame->module == reading->go->module
				       ? go_places_at(reading->go->tables, frame->address, places)
				       : 0;
		for (size_t i = 0; i < count; i++)
			note_function(shape, places[i].function);
		bool is_first = shape->first_caller == shape->frames.len;
		shape->first_caller += is_first && only_waits(frame_function(*frame));
		shape->is_in_main_main |=
			is_first && count && same_string(places[0].function, "main.main");
		vec_push(&shape->frames, { frame->module, frame->address, high - frame->sp });
	}
	return shape;
}

// The saved address is where it will go on, which is after a call unless it has yet to start.
static void walk(struct reading *reading, struct goroutine *goroutine, uint64_t pc)
{
	struct go *go = reading->go;
	struct space *space = go->process->space;
	bool is_sane = goroutine->sp >= goroutine->low && goroutine->sp < goroutine->high;
	struct stack_range ranges[2] = { { goroutine->sp, 0, reading->bytes } };
	if (is_sane)
		ranges[0].size =
			memory_read_some(&space->source.memory, goroutine->sp, reading->bytes,
					 MIN(goroutine->high - goroutine->sp, MAX_COPY_BYTES));
	stack_copy_init(&reading->stack, ranges, space->source.memory);
	goroutine->identity = hash_bytes(reading->bytes, ranges[0].size) + goroutine->id + pc;
	struct go_function function;
	reading->backtrace.frames.len = 0;
	if (is_sane && go_function_at(go->tables, pc - go->bias, &function)) {
		struct regs regs = { 0 };
		regs_set(&regs, DWARF_SP, goroutine->sp);
		regs_set(&regs, DWARF_PC, pc - (pc - go->bias != function.start));
		unwind(&(struct unwind_request){ space, &reading->stack, &regs, .wait = true },
		       &reading->backtrace);
	}
	uint64_t hash = 0;
	vec_each(frame, &reading->backtrace.frames)
		hash = (hash ^ frame->address) * 0x100000001b3U;
	struct map *shapes = &reading->all->shapes;
	if (!map_get(shapes, hash, reading->backtrace.frames.len))
		map_put_pointer(shapes, hash, reading->backtrace.frames.len,
				new_shape(reading, goroutine->high));
	goroutine->shape = map_get_pointer(shapes, hash, reading->backtrace.frames.len);
}

// The first word of its innermost frames that points at something with `value` at that offset; or,
// if `value` is 0, with that field's own address.
static uint64_t find_on_stack(struct reading *reading, int64_t offset, uint64_t value)
{
	const struct stack_range *stack = &reading->stack.ranges[0];
	for (uint64_t i = 0, word;
	     i < MAX_SEARCHED_WORDS && stack_range_read(stack, stack->base + 8 * i, &word); i++) {
		bool may_point = word % 8 == 0 && word > PAGE_BYTES && !(word >> 47) && offset >= 0;
		if (may_point &&
		    go_word(reading->go, word, offset) == (value ?: word + (uint64_t)offset))
			return word;
	}
	return 0;
}

static uint64_t waiter_address(struct go *go, uint64_t waiter, int64_t field)
{
	return go_word(go, waiter, field + MAX(go->at.hidden_address, (int64_t)0));
}

static void add_target(struct goroutines *all, struct goroutine *goroutine, struct go_target target)
{
	vec_push(&all->targets, target);
	goroutine->target_count++;
}

static void read_channels(struct reading *reading, struct goroutine *goroutine)
{
	struct go *go = reading->go;
	for (uint64_t waiter = go_word(go, goroutine->address, go->at.g_waiting);
	     waiter && goroutine->target_count < MAX_CASES;
	     waiter = go_word(go, waiter, go->at.waiter_next)) {
		uint64_t channel = waiter_address(go, waiter, go->at.waiter_channel);
		bool sends = goroutine->wait == GO_SELECT
				     ? !go_channel_at(go, channel).has_receivers
				     : goroutine->wait == GO_SEND;
		add_target(reading->all, goroutine, (struct go_target){ channel, waiter, sends });
	}
	if (goroutine->target_count)
		return;
	// A select whose channels are all nil has a reason of the usual kind.
	if (strstr(goroutine->state, "(nil chan)") || same_string(goroutine->state, "select"))
		add_target(reading->all, goroutine,
			   (struct go_target){ .sends = goroutine->wait == GO_SEND });
	else
		goroutine->wait = GO_FREE;
}

static void read_semaphore(struct reading *reading, struct goroutine *goroutine)
{
	static const uint64_t offsets[] = { [GO_MUTEX] = MUTEX_SEMAPHORE,
					    [GO_READ_LOCK] = RWMUTEX_READER_SEMAPHORE,
					    [GO_WRITE_LOCK] = RWMUTEX_WRITER_SEMAPHORE,
					    [GO_GROUP] = GROUP_SEMAPHORE };
	struct go *go = reading->go;
	uint64_t waiter = go_word(go, goroutine->address, go->at.g_waiting)
				  ?: find_on_stack(reading, go->at.waiter_g, goroutine->address),
		 semaphore = waiter_address(go, waiter, go->at.waiter_element),
		 object = goroutine->wait == GO_CONDITION
				  ? find_on_stack(reading, CONDITION_SELF, 0)
			  : semaphore ? semaphore - offsets[goroutine->wait]
				      : 0;
	if (object)
		add_target(reading->all, goroutine, (struct go_target){ object, .waiter = waiter });
	else
		goroutine->wait = GO_FREE;
}

static void read_descriptor(struct reading *reading, struct goroutine *goroutine)
{
	const struct go_layout *at = &reading->go->at;
	uint64_t reader = find_on_stack(reading, at->poll_reader, goroutine->address),
		 poll = reader ?: find_on_stack(reading, at->poll_writer, goroutine->address);
	goroutine->writes = !reader;
	if (poll && go_word(reading->go, poll, at->poll_self) == poll)
		goroutine->fd = (int)go_number(reading->go, poll, at->poll_fd, 4);
}

// On its way to such a wait it may be parked for the runtime's own reasons, as for the collector.
static bool is_parked_by_program(const char *reason)
{
	return symbol_has_prefix_among(reason, NAMES("chan ", "select", "semacquire", "sync.",
						     "IO wait", "sleep", "waiting"));
}

static void read_wait(struct reading *reading, struct goroutine *goroutine)
{
	goroutine->state = reason_numbered(
		reading, go_number(reading->go, goroutine->address, reading->go->at.g_reason, 1));
	goroutine->wait = is_parked_by_program(goroutine->state) ? goroutine->shape->wait : GO_FREE;
	if (goroutine->wait >= GO_SEND)
		read_channels(reading, goroutine);
	else if (goroutine->wait >= GO_MUTEX)
		read_semaphore(reading, goroutine);
	else if (goroutine->wait == GO_NETWORK)
		read_descriptor(reading, goroutine);
}

// NULL for a record that no goroutine has now.
static const char *word_for(uint64_t status)
{
	static const char *const words[] = {
		[STATUS_RUNNABLE] = "runnable",	     [STATUS_RUNNING] = "running",
		[STATUS_SYSCALL] = "syscall",	     [STATUS_WAITING] = "waiting",
		[STATUS_MOVING_STACK] = "copystack", [STATUS_PREEMPTED] = "preempted",
		[STATUS_LEAKED] = "waiting"
	};
	return status < ARRAY_SIZE(words) ? words[status] : NULL;
}

static void read_goroutine(struct reading *reading, uint64_t g)
{
	struct go *go = reading->go;
	const struct go_layout *at = &go->at;
	uint64_t status = go_number(go, g, at->g_status, 4) & ~(uint64_t)STATUS_SCANNED_BIT;
	if (!word_for(status))
		return;
	bool runs = status == STATUS_RUNNING || status == STATUS_MOVING_STACK,
	     calls = status == STATUS_SYSCALL;
	struct goroutine goroutine = {
		.address = g,
		.id = go_word(go, g, at->g_id),
		.creator = go_word(go, g, at->g_creator),
		.defers = go_word(go, g, at->g_defer),
		.closure = go_word(go, g, at->g_sched + at->saved_closure),
		.sp = runs ? 0
			   : go_word(go, g, calls ? at->g_syscall_sp : at->g_sched + at->saved_sp),
		.low = go_word(go, g, at->g_stack),
		.high = go_word(go, g, at->g_stack + 8),
		.thread = runs || calls
				  ? (int)go_number(go, go_word(go, g, at->g_m), at->m_thread, 4)
				  : 0,
		.state = word_for(status),
		.first_target = reading->all->targets.len,
		.fd = -1,
	};
	walk(reading, &goroutine,
	     go_word(go, g, calls ? at->g_syscall_pc : at->g_sched + at->saved_pc));
	if (status == STATUS_WAITING || status == STATUS_LEAKED)
		read_wait(reading, &goroutine);
	reading->all->has_running |= runs;
	bool is_parked = status == STATUS_WAITING || status == STATUS_LEAKED;
	reading->all->has_busy |= !goroutine.shape->is_housekeeping && !calls &&
				  !(is_parked && is_parked_by_program(goroutine.state));
	reading->all->has_server |= goroutine.wait == GO_NETWORK && goroutine.shape->accepts;
	vec_push(reading->all, goroutine);
}

static int compare_ids(const void *a, const void *b)
{
	return COMPARE(((const struct goroutine *)a)->id, ((const struct goroutine *)b)->id);
}

bool goroutines_read(struct go *go, size_t most, struct goroutines *out)
{
	*out = (struct goroutines){ 0 };
	memory_cache_forget(&go->cache);
	uint64_t slice = go_variable(go, ALL_GOROUTINES), array = go_word(go, slice, 0),
		 count = go_word(go, slice, 8);
	if (count > most)
		return false;
	scoped_free struct reading *reading = must_calloc(1, sizeof(*reading));
	reading->go = go;
	reading->all = out;
	uint64_t next = 0;
	for (uint64_t g; next < MIN(count, (uint64_t)MAX_RECORDS) && out->len < MAX_GOROUTINES &&
			 (g = go_word(go, array, 8 * (int64_t)next));
	     next++)
		read_goroutine(reading, g);
	out->is_cut_short = next < count;
	vec_fini(&reading->backtrace.frames);
	vec_sort(out, compare_ids);
	return true;
}

void goroutines_fini(struct goroutines *all)
{
	size_t position = 0;
	for (struct go_shape *shape; (shape = map_next_pointer(&all->shapes, &position));)
		vec_fini(&shape->frames);
	map_fini_freeing(&all->shapes);
	vec_fini(&all->targets);
	vec_fini(all);
}
