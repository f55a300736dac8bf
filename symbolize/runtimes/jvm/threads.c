#include "symbolize/runtimes/jvm/threads.h"

#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/jvm/objects.h"

enum {
	MAX_THREADS = 1 << 17,
	MAX_HELD = 64,
	ANONYMOUS_OWNER = 1,
};

// For how long a thread that is not on the list is taken to be none of the JVM's.
#define LIST_KEPT_NS (250 * MILLISECOND)

struct listed {
	uint64_t record, stack_top, stack_bytes, owner_id;
};

struct roll {
	int64_t read_ns;
	uint64_t signature;
	VEC(struct listed) threads;
	struct map by_id, records;
};

static void roll_fini(void *state)
{
	struct roll *roll = state;
	vec_fini(&roll->threads);
	map_fini(&roll->by_id);
	map_fini(&roll->records);
}

int jvm_thread_id(struct jvm *jvm, uint64_t record)
{
	uint64_t id =
		jvm_number(jvm, jvm_word(jvm, record, jvm->at.thread_os), jvm->at.os_thread_id, 4);
	return id < MAX_TID ? (int)id : 0;
}

static struct listed read_listed(struct jvm *jvm, uint64_t record)
{
	return (struct listed){ record, jvm_word(jvm, record, jvm->at.thread_stack_base),
				jvm_word(jvm, record, jvm->at.thread_stack_bytes),
				jvm_word(jvm, record, jvm->at.thread_owner_id) };
}

static bool enrol(struct jvm *jvm, struct roll *roll, uint64_t record)
{
	bool is_new = false;
	if (record && roll->threads.len < MAX_THREADS)
		map_number(&roll->records, record, 0, &is_new);
	if (!is_new)
		return false;
	vec_push(&roll->threads, read_listed(jvm, record));
	map_put(&roll->by_id, (uint64_t)jvm_thread_id(jvm, record), 0, record);
	return true;
}

enum urgency {
	AS_IT_IS,
	IF_CHANGED,
	AFRESH, // unless it is of this tick
};

static const struct roll *roll_of(struct jvm *jvm, enum urgency urgency)
{
	static const struct part part = { sizeof(struct roll), roll_fini };
	const struct jvm_layout *at = &jvm->at;
	struct roll *roll = part_of(&jvm->process->parts, &part);
	if (roll->threads.len && (urgency == AS_IT_IS || roll->read_ns == jvm->cached_ns))
		return roll;
	uint64_t list = jvm_variable(jvm, at->thread_list, 8),
		 count = jvm_number(jvm, list, at->list_length, 4),
		 array = jvm_word(jvm, list, at->list_threads),
		 first = jvm_variable(jvm, at->first_thread, 8), signature = list + count + first;
	if (urgency == IF_CHANGED && roll->threads.len &&
	    (signature == roll->signature || jvm->cached_ns - roll->read_ns < LIST_KEPT_NS))
		return roll;
	roll_fini(roll);
	roll->read_ns = jvm->cached_ns;
	roll->signature = signature;
	for (uint64_t i = 0; i < count && enrol(jvm, roll, jvm_word(jvm, array + 8 * i, 0));)
		i++;
	while (enrol(jvm, roll, first))
		first = jvm_word(jvm, first, at->thread_next);
	return roll;
}

static uint64_t *known_record(const struct thread_view *thread)
{
	static const struct part part = { .size = sizeof(uint64_t) };
	return part_of(&thread->parts, &part);
}

uint64_t jvm_known_thread(const struct thread_view *thread)
{
	return *known_record(thread);
}

uint64_t jvm_thread_of(struct jvm *jvm, const struct thread_view *thread, bool runs_java)
{
	uint64_t *record = known_record(thread);
	// A thread that has left the JVM and joined it again has a new record.
	bool may_be_old = !runs_java && !map_get(&roll_of(jvm, IF_CHANGED)->records, *record, 0);
	if (!may_be_old && jvm_thread_id(jvm, *record) == thread->own_tid)
		return *record;
	for (enum urgency urgency = AS_IT_IS; urgency <= (runs_java ? AFRESH : AS_IT_IS);
	     urgency += AFRESH) {
		*record = map_get(&roll_of(jvm, urgency)->by_id, (uint64_t)thread->own_tid, 0);
		if (jvm_thread_id(jvm, *record) == thread->own_tid)
			return *record;
	}
	return *record = 0;
}

bool jvm_has_thread(struct jvm *jvm, uint64_t record)
{
	return record && map_get(&roll_of(jvm, IF_CHANGED)->records, record, 0);
}

uint64_t jvm_thread_object(struct jvm *jvm, uint64_t record)
{
	return jvm_held_object(jvm, record, jvm->at.thread_object);
}

uint64_t jvm_thread_fields(struct jvm *jvm, uint64_t object)
{
	return jvm->version < 19 ? object : jvm_field(jvm, object, "holder");
}

int jvm_id_of_object(struct jvm *jvm, uint64_t object)
{
	uint64_t record = jvm_number_field(jvm, object, "eetop", 8);
	return record && jvm_thread_object(jvm, record) == object ? jvm_thread_id(jvm, record) : 0;
}

static bool has_on_lock_stack(struct jvm *jvm, uint64_t record, uint64_t object)
{
	const struct jvm_layout *at = &jvm->at;
	// Its top is an offset in the thread's record.
	int64_t first = at->thread_lock_stack + at->lock_stack_base,
		end = (int64_t)jvm_number(jvm, record, at->thread_lock_stack + at->lock_stack_top,
					  4);
	for (int64_t offset = first; offset < MIN(end, first + 8 * (int64_t)MAX_HELD); offset += 8)
		if (jvm_word(jvm, record, offset) == object)
			return true;
	return false;
}

// An owner is a thread's id or its record, or the place in its stack where it took the lock.
static bool stands_for(struct listed thread, uint64_t owner)
{
	return owner == (thread.owner_id ?: thread.record) ||
	       (owner < thread.stack_top && thread.stack_top - owner <= thread.stack_bytes);
}

static int find_owner(struct jvm *jvm, const struct roll *roll, uint64_t owner, uint64_t object)
{
	vec_each(thread, &roll->threads)
		if (object ? has_on_lock_stack(jvm, thread->record, object)
			   : stands_for(*thread, owner) &&
				     stands_for(read_listed(jvm, thread->record), owner))
			return jvm_thread_id(jvm, thread->record);
	return 0;
}

int jvm_monitor_owner(struct jvm *jvm, uint64_t monitor)
{
	uint64_t owner = jvm_word(jvm, monitor, jvm->at.monitor_owner), object = 0;
	// Whoever made the monitor, for a lock that it found taken, did not know by whom.
	if (owner == ANONYMOUS_OWNER) {
		owner = jvm_word(jvm, monitor, jvm->at.monitor_stack_locker);
		object = owner || jvm->at.thread_lock_stack < 0
				 ? 0
				 : jvm_held_object(jvm, monitor, jvm->at.monitor_object);
	}
	if (!owner && !object)
		return 0;
	return find_owner(jvm, roll_of(jvm, IF_CHANGED), owner, object)
		       ?: find_owner(jvm, roll_of(jvm, AFRESH), owner, object);
}

bool jvm_is_carrier(struct jvm *jvm, uint64_t record)
{
	return jvm->version >= 19 &&
	       jvm_is_a(jvm, jvm_thread_object(jvm, record), "jdk.internal.misc.CarrierThread");
}

static void note_virtual_threads(const struct process_view *process)
{
	static const struct part part = { .size = sizeof(bool) };
	bool *is_noted = part_of(&process->parts, &part);
	if (!*is_noted)
		notes_add(
			process->context->notes, "virtual-threads",
			"process %d has virtual threads, which are seen only while they run; `jcmd %d Thread.dump_to_file FILE` lists them all",
			process->pid, process->pid);
	*is_noted = true;
}

bool jvm_name_thread(struct thread_view *thread, struct text *name)
{
	struct jvm *jvm = jvm_of(thread->process, false);
	uint64_t object = jvm && jvm->has_readable_heap
				  ? jvm_thread_object(jvm, jvm_thread_of(jvm, thread, false))
				  : 0;
	if (!object)
		return false;
	if (jvm_is_carrier(jvm, jvm_known_thread(thread)))
		note_virtual_threads(jvm->process);
	uint64_t string = jvm_field(jvm, object, "name");
	return jvm_is_a(jvm, string, "java.lang.String") && jvm_string(jvm, string, name);
}
