#include "symbolize/runtimes/jvm/locks.h"

#include "symbolize/runtimes/jvm/objects.h"
#include "symbolize/runtimes/jvm/threads.h"

// A Thread's field threadStatus.
enum {
	STATUS_ENDED = 0x2,
	STATUS_WANTS_MONITOR = 0x400,
};

enum {
	MAX_CONDITION_WAITERS = 4096
};

// clang-format off
static const struct wait_kind
	monitor_lock = { "monitor", CLASS_LOCK, "wants", "the monitor", .before_name = "of " },
	owned_lock = { "mutex", CLASS_LOCK, "wants", "the lock", .is_named_alone = true },
	unseen_monitor = { "monitor", CLASS_OUTSIDE, "wants", "the monitor", .before_name = "of " },
	unseen_lock = { "mutex", CLASS_OUTSIDE, "wants", "the lock", .is_named_alone = true };
static const struct cause
	upgrade = { "lock-taken-twice", "wants to write to ", ", whose read lock it holds itself",
		"release the read lock before taking the write lock, and test again what was read: it cannot be upgraded" };
// clang-format on

void jvm_set_wait(struct thread_view *thread, const struct wait_kind *kind, uint64_t address)
{
	int64_t timeout_ns = thread->wait.timeout_ns;
	view_set_wait(thread, kind);
	thread->wait.timeout_ns = timeout_ns;
	thread->wait.address = address;
}

uint64_t jvm_blocker(struct jvm *jvm, uint64_t record)
{
	return jvm_field(jvm, jvm_thread_object(jvm, record), "parkBlocker");
}

static uint64_t status_of(struct jvm *jvm, uint64_t object)
{
	return jvm_number_field(jvm, jvm_thread_fields(jvm, object), "threadStatus", 4);
}

// Java's locks can be taken again, so a thread that is their owner has only just become that.
static struct owner other_than(const struct thread_view *waiter, struct owner owner)
{
	return owner.tid == waiter->own_tid ? (struct owner){ 0 } : owner;
}

// Owners are read afresh, but once for all the waiters of a lock.
struct owners {
	int64_t search;
	struct map by_monitor;
};

static void owners_fini(void *owners)
{
	map_fini(&((struct owners *)owners)->by_monitor);
}

// A thread gives up its monitors as it ends, so there is no token.
static struct owner monitor_owner(struct thread_view *waiter)
{
	static const struct part part = { sizeof(struct owners), owners_fini };
	struct jvm *jvm = jvm_of(waiter->process, true);
	struct owners *owners = part_of(&waiter->process->parts, &part);
	int64_t search =
		2 * waiter->process->context->searches + (waiter->process->threads.len > 0);
	if (owners->search != search + jvm->cached_ns)
		map_fini(&owners->by_monitor);
	owners->search = search + jvm->cached_ns;
	uint64_t monitor = waiter->object.address;
	if (!map_get(&owners->by_monitor, monitor, 0)) {
		uint64_t epoch = jvm_epoch(jvm);
		int tid = jvm_monitor_owner(jvm, monitor);
		map_put(&owners->by_monitor, monitor, 0,
			1 + (uint64_t)(epoch && epoch == jvm_epoch(jvm) ? tid : 0));
	}
	return other_than(
		waiter, (struct owner){ .tid = (int)map_get(&owners->by_monitor, monitor, 0) - 1 });
}

// One that has been signalled has left the condition's list, and sleeps on until it has the lock.
static bool has_been_signalled(struct jvm *jvm, uint64_t condition, uint64_t thread)
{
	size_t left = MAX_CONDITION_WAITERS;
	for (uint64_t node = jvm_field(jvm, condition, "firstWaiter"); node;
	     node = jvm_field(jvm, node, "nextWaiter"))
		if (!left-- ||
		    jvm_field(jvm, node, jvm->version < 17 ? "thread" : "waiter") == thread)
			return false;
	return true;
}

uint64_t jvm_wanted_lock(struct jvm *jvm, uint64_t record)
{
	uint64_t blocker = jvm_blocker(jvm, record);
	if (jvm_is_a(jvm, blocker, "Synchronizer$ConditionObject")) {
		uint64_t lock = jvm_field(jvm, blocker, "this$0");
		return jvm_field(jvm, lock, "exclusiveOwnerThread") &&
				       has_been_signalled(jvm, blocker,
							  jvm_thread_object(jvm, record))
			       ? lock
			       : 0;
	}
	return jvm_is_a(jvm, blocker, ".ReentrantLock$Sync") ||
			       jvm_is_a(jvm, blocker, ".ReentrantReadWriteLock$Sync") ||
			       (jvm_is_a(jvm, blocker, ".AbstractOwnableSynchronizer") &&
				jvm_field(jvm, blocker, "exclusiveOwnerThread"))
		       ? blocker
		       : 0;
}

// A read-write lock knows its first reader, and its latest by a number.
static uint64_t known_reader(struct jvm *jvm, uint64_t lock, uint64_t waiter)
{
	uint64_t latest = jvm_field(jvm, lock, "cachedHoldCounter");
	return jvm_number_field(jvm, latest, "count", 4) &&
			       jvm_number_field(jvm, latest, "tid", 8) ==
				       jvm_number_field(jvm, waiter, "tid", 8)
		       ? waiter
		       : jvm_field(jvm, lock, "firstReader");
}

static struct owner lock_owner(struct thread_view *waiter)
{
	struct jvm *jvm = jvm_of(waiter->process, true);
	uint64_t epoch = jvm_epoch(jvm), record = waiter->object.address,
		 lock = jvm_wanted_lock(jvm, record), self = jvm_thread_object(jvm, record),
		 writer = jvm_field(jvm, lock, "exclusiveOwnerThread"),
		 holder = writer || waiter->wait.to_read ? writer : known_reader(jvm, lock, self);
	struct owner owner = { jvm_id_of_object(jvm, holder),
			       status_of(jvm, holder) == STATUS_ENDED };
	// A class of the program's own may mean anything by its owner.
	waiter->object.is_guessed = !writer || lock != jvm_blocker(jvm, record) ||
				    (!jvm_is_a(jvm, lock, ".ReentrantLock$Sync") &&
				     !jvm_is_a(jvm, lock, ".ReentrantReadWriteLock$Sync"));
	if (!epoch || epoch != jvm_epoch(jvm))
		return (struct owner){ 0 };
	waiter->wait.cause = holder && !writer && holder == self ? &upgrade : NULL;
	return writer ? other_than(waiter, owner) : owner;
}

static void describe_ended_owner(struct thread_view *waiter, struct text *out)
{
	struct jvm *jvm = jvm_of(waiter->process, true);
	uint64_t lock = jvm_wanted_lock(jvm, waiter->object.address),
		 holder = jvm_field(jvm, lock, "exclusiveOwnerThread")
				  ?: jvm_field(jvm, lock, "firstReader");
	scoped_text name = { 0 };
	if (waiter->wait.owner_fate == OWNER_EXITED &&
	    jvm_string(jvm, jvm_field(jvm, holder, "name"), &name))
		text_printf(out, ", which thread \"%s\" took", name.at);
}

// Such as "java.util.concurrent.locks.ReentrantLock.lock", or "".
static const char *locking_method(const struct thread_view *thread)
{
	vec_each(frame, &thread->backtrace.frames)
		if (frame_source_site(frame) &&
		    strstr(frame_source_site(frame)->function, "Lock.lock"))
			return frame_source_site(frame)->function;
	return "";
}

bool jvm_decode_monitor(struct jvm *jvm, struct thread_view *thread, uint64_t record)
{
	static const struct object_reader of_monitor = { .owner = monitor_owner };
	uint64_t monitor = jvm_word(jvm, record, jvm->at.thread_wanted_monitor);
	// One that has been notified sleeps on until the monitor is free.
	if (!monitor && status_of(jvm, jvm_thread_object(jvm, record)) & STATUS_WANTS_MONITOR)
		monitor = jvm_word(jvm, record, jvm->at.thread_waiting_monitor);
	if (!monitor)
		return false;
	view_set_wait(thread, &monitor_lock);
	thread->wait.is_retried = true;
	thread->object.reader = &of_monitor;
	thread->wait.address = thread->object.address = monitor;
	return true;
}

bool jvm_decode_lock(struct jvm *jvm, struct thread_view *thread, uint64_t record)
{
	static const struct object_reader of_lock = { lock_owner,
						      .describe = describe_ended_owner };
	uint64_t lock = jvm_wanted_lock(jvm, record);
	if (!lock)
		return false;
	bool has_readers = jvm_is_a(jvm, lock, ".ReentrantReadWriteLock$Sync");
	jvm_set_wait(thread, has_readers ? &wait_rwlock : &owned_lock, lock);
	thread->wait.to_read = has_readers && strstr(locking_method(thread), "$ReadLock.");
	thread->object.reader = &of_lock;
	thread->object.address = record;
	thread->object.is_interruptible = !ends_with(locking_method(thread), ".lock");
	return true;
}

void jvm_find_queued_writers(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if (wait->kind != &wait_rwlock || !wait->to_read || wait->owner || wait->owner_fate)
		return;
	vec_each(other, &thread->process->threads) {
		const struct wait *its = &(*other)->wait;
		if (its->kind == wait->kind && its->address == wait->address && !its->to_read &&
		    !wait->holders.len)
			view_add_holder(thread, *other);
	}
	wait->certainty = CERTAINTY_LIKELY;
}

void jvm_allow_for_unseen_owner(struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if ((wait->kind != &monitor_lock && wait->kind != &owned_lock) || wait->owner_fate ||
	    thread->object.reader->owner(thread).tid)
		return;
	wait->kind = wait->kind == &monitor_lock ? &unseen_monitor : &unseen_lock;
	wait->remark = "whose owner psamp cannot see";
}
