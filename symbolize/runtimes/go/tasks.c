#include "symbolize/runtimes/go/tasks.h"

#include <inttypes.h>

#include "symbolize/runtimes/go/holders.h"

// clang-format off
static const struct wait_kind
	rwmutex = { "rwlock", CLASS_LOCK, "wants", "the RWMutex", .is_named_alone = true },
	group = { "wait-group", CLASS_WAKE, "waits for", "the WaitGroup", .waker = WAKER_THREAD },
	channel_send = { "channel", CLASS_WAKE, "sends on", "the channel", .waker = WAKER_THREAD },
	channel_receive = { "channel", CLASS_WAKE, "receives from", "the channel", .waker = WAKER_THREAD },
	channel_select = { "channel", CLASS_WAKE, "selects on", "the channel", .waker = WAKER_THREAD },
	in_library = { "channel", CLASS_WAKE, "waits for", "a channel", .waker = WAKER_THREAD, .is_named_alone = true },
	*const kinds[] = {
		[GO_SLEEP] = &wait_sleep, [GO_NETWORK] = &wait_poll, [GO_MUTEX] = &wait_mutex,
		[GO_READ_LOCK] = &rwmutex, [GO_WRITE_LOCK] = &rwmutex, [GO_GROUP] = &group,
		[GO_CONDITION] = &wait_condition, [GO_SEND] = &channel_send,
		[GO_RECEIVE] = &channel_receive, [GO_SELECT] = &channel_select
	};
// clang-format on

enum {
	MAX_NAMED_CHANNELS = 3
};

struct sighting {
	uint64_t id, identity;
	int64_t since_ns;
};

// What the last listing found. A study holds for as long as no waiting goroutine has moved, and no
// other has come or gone.
struct memory {
	uint64_t signature;
	enum task_study study;
	VEC(struct go_verdict) verdicts;
	VEC(struct sighting) sightings; // by id
};

static void forget_verdicts(struct memory *memory)
{
	vec_each(verdict, &memory->verdicts)
		vec_fini(&verdict->holders);
	vec_fini(&memory->verdicts);
}

static void memory_fini(void *state)
{
	forget_verdicts(state);
	vec_fini(&((struct memory *)state)->sightings);
}

static void renew_sightings(struct memory *memory, const struct goroutines *all, int64_t now_ns)
{
	struct memory old = { .sightings = memory->sightings };
	memory->sightings = (__typeof__(old.sightings)){ 0 };
	vec_each(goroutine, all) {
		size_t count = vec_count_up_to(&old.sightings, goroutine->id);
		const struct sighting *before = count ? vec_item(&old.sightings, count - 1) : NULL;
		bool is_same = before && before->identity == goroutine->identity && goroutine->sp;
		vec_push(&memory->sightings, { goroutine->id, goroutine->identity,
					       is_same ? before->since_ns : now_ns });
	}
	vec_fini(&old.sightings);
}

static void renew_verdicts(struct go *go, struct memory *memory, const struct goroutines *all,
			   enum task_study study)
{
	uint64_t signature = 0;
	vec_each(goroutine, all)
		signature = signature * 1000003 + goroutine->id +
			    (awaits_goroutine(goroutine) ? goroutine->identity : 0);
	if (signature == memory->signature && memory->verdicts.len == all->len &&
	    memory->study >= study)
		return;
	forget_verdicts(memory);
	vec_extend(&memory->verdicts, all->len);
	memory->signature = signature;
	memory->study = go_find_holders(go, all, study, memory->verdicts.at);
}

// "of error at 0xc000020060"
static void name_channel(struct go *go, uint64_t address, struct text *out)
{
	scoped_text type = { 0 };
	if (go_name_type(go, go_channel_at(go, address).type, &type))
		text_printf(out, "of %s ", type.at);
	text_printf(out, "at 0x%" PRIx64, address);
}

static void name_channels(struct go *go, const struct goroutines *all,
			  const struct goroutine *goroutine, struct text *out)
{
	size_t count = 0;
	each_target(target, all, goroutine) {
		if (count++ == MAX_NAMED_CHANNELS) {
			text_printf(out, " and %zu more",
				    goroutine->target_count - MAX_NAMED_CHANNELS);
			break;
		}
		text_add(out, count > 1 ? " and that " : "");
		name_channel(go, target->address, out);
	}
}

static void name_object(struct go *go, const struct goroutines *all,
			const struct goroutine *goroutine, struct wait *wait)
{
	scoped_text name = { 0 };
	struct symbol symbol;
	uint64_t vaddr = wait->address - go->bias;
	if (goroutine->wait < GO_MUTEX)
		return;
	if (errand_of(goroutine)) {
		wait->kind = &in_library;
		text_add(&name, errand_of(goroutine)->object);
	} else if (!wait->address) {
		text_add(&name, "a nil channel");
	} else if (goroutine->wait >= GO_SEND) {
		name_channels(go, all, goroutine, &name);
	} else if (vaddr < go->tables->image->high_vaddr &&
		   module_symbol(go->module, vaddr, &symbol) && symbol.is_variable) {
		text_add(&name, symbol.name);
		if (vaddr != symbol.start)
			text_printf(&name, "+0x%" PRIx64, vaddr - symbol.start);
	}
	wait_set_name(wait, name.at);
}

static void describe_wait(struct go *go, const struct goroutine *goroutine, const struct wait *wait,
			  struct text *out)
{
	if (goroutine->wait == GO_NETWORK && errand_of(goroutine))
		text_printf(out, "%s%s", errand_of(goroutine)->object,
			    goroutine->fd >= 0 ? ", at " : "");
	if (goroutine->wait == GO_NETWORK && goroutine->fd >= 0)
		text_printf(out, "fd %d, %s", goroutine->fd,
			    goroutine->shape->accepts ? "for a client"
			    : goroutine->writes	      ? "to write"
						      : "to read");
	if (goroutine->wait < GO_MUTEX)
		return;
	wait_describe_object(wait, out);
	struct go_channel channel = goroutine->wait == GO_SEND ? go_channel_at(go, wait->address)
							       : (struct go_channel){ 0 };
	// The upper half of a group's first word counts its members.
	uint64_t members = goroutine->wait == GO_GROUP ? go_number(go, wait->address, 4, 4) : 0;
	if (channel.capacity)
		text_printf(out, ", which is full at %" PRIu64, channel.capacity);
	if (members)
		text_printf(out, ", whose count is %" PRIu64, members);
	if (wait->kind == &rwmutex)
		text_add(out, wait->to_read ? " to read" : " to write");
}

static void fill_wait(struct go *go, const struct goroutines *all,
		      const struct goroutine *goroutine, struct wait *wait)
{
	wait->kind = kinds[goroutine->wait];
	wait->address = target_of(all, goroutine).address;
	wait->in_memory = goroutine->wait >= GO_MUTEX;
	wait->role = goroutine->shape->is_housekeeping ? ROLE_HOUSEKEEPING
		     : goroutine->wait == GO_NETWORK && goroutine->shape->accepts ? ROLE_SERVER
										  : ROLE_UNKNOWN;
	wait->to_read = goroutine->wait == GO_READ_LOCK;
	if (wait->kind == &rwmutex)
		wait->readers = (uint32_t)MAX(
			(int32_t)go_number(go, wait->address, RWMUTEX_DEPARTING, 4), 0);
	name_object(go, all, goroutine, wait);
}

static void fill_holders(const struct goroutines *all, const struct go_verdict *verdict,
			 struct task *task)
{
	task->wait.cause = verdict->cause;
	task->wait.certainty = verdict->certainty;
	vec_each(index, &verdict->holders)
		vec_push(&task->awaited, all->at[*index].address);
	if (verdict->holders.len && !verdict->is_alone)
		text_printf(&task->holder, "goroutine %" PRIu64,
			    all->at[verdict->holders.at[0]].id);
}

static void visit(struct go *go, const struct goroutines *all, const struct memory *memory,
		  size_t index, const struct task_visitor *visitor)
{
	const struct goroutine *goroutine = &all->at[index];
	struct go_function creator;
	bool has_creator = goroutine->id != 1 &&
			   go_function_at(go->tables, goroutine->creator - 1 - go->bias, &creator);
	struct task task = {
		"goroutine",
		.state = goroutine->state,
		.frames = { goroutine->shape->frames.at, .len = goroutine->shape->frames.len },
		.start = { has_creator ? go->module : NULL,
			   .address = has_creator ? goroutine->creator - 1 - go->bias : 0 },
		.address = goroutine->address,
		.roams = true,
		.thread = goroutine->thread,
		.since_ns = vec_item(&memory->sightings, index)->since_ns,
		.leads = goroutine->id == 1 && !goroutine->shape->is_housekeeping &&
			 image_is_program(go->tables->image),
	};
	text_printf(&task.name, "goroutine %" PRIu64, goroutine->id);
	wait_clear(&task.wait);
	fill_wait(go, all, goroutine, &task.wait);
	describe_wait(go, goroutine, &task.wait, &task.awaits);
	const struct go_verdict *verdict = vec_item(&memory->verdicts, index);
	fill_holders(all, verdict, &task);
	if (goroutine->shape->panics && task.awaits.len)
		text_add(&task.awaits, ", in a deferred call during a panic");
	if (verdict->is_leaked)
		text_add(&task.awaits, ", for good: no goroutine that can run has it any more");
	if (!task.wait.role && go_is_bystander(go, all, goroutine, verdict))
		task.wait.role = ROLE_WORKER;
	visitor->visit(&task, visitor->context);
	wait_clear(&task.wait);
	text_fini(&task.name);
	text_fini(&task.awaits);
	text_fini(&task.holder);
	vec_fini(&task.awaited);
}

void go_list_tasks(struct process_view *process, const struct task_visitor *visitor)
{
	static const struct part part = { sizeof(struct memory), memory_fini };
	struct go *go = go_of(process);
	struct goroutines all;
	if (!go || !goroutines_read(go, visitor->most, &all))
		return;
	if (all.is_cut_short && all.len >= MAX_GOROUTINES)
		notes_add(process->context->notes, "too-many-tasks",
			  "process %d has more than 200,000 goroutines; the rest are left out",
			  process->pid);
	struct memory *memory = part_of(&process->parts, &part);
	renew_sightings(memory, &all, process->context->now->ns);
	renew_verdicts(go, memory, &all, visitor->study);
	for (size_t i = 0; i < all.len; i++)
		visit(go, &all, memory, i, visitor);
	goroutines_fini(&all);
}
