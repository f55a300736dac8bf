#include "symbolize/runtimes/jvm/waits.h"

#include <inttypes.h>

#include "symbolize/runtimes/jvm/code.h"
#include "symbolize/runtimes/jvm/locks.h"
#include "symbolize/runtimes/jvm/objects.h"
#include "symbolize/runtimes/jvm/origin.h"
#include "symbolize/runtimes/jvm/places.h"
#include "symbolize/runtimes/jvm/pools.h"
#include "symbolize/runtimes/jvm/threads.h"

enum {
	MAX_NAMING_FRAMES = 8,
	MAX_SEARCHED_WORDS = 2048,
};

// clang-format off
static const struct wait_kind
	in_jvm = { "jvm", CLASS_OUTSIDE, "waits in", .noun = "the JVM" },
	notification = { "condition", CLASS_WAKE, "waits to be notified on", "the monitor", .waker = WAKER_THREAD, .before_name = "of " },
	parked = { "park", CLASS_WAKE, "is parked on", "an object", .waker = WAKER_THREAD },
	queue_take = { "queue", CLASS_WAKE, "waits for an item in", "a queue", .waker = WAKER_THREAD, .brings_work = true },
	queue_put = { "queue", CLASS_WAKE, "waits for room in", "a queue", .waker = WAKER_THREAD, .is_never_idle = true },
	for_work = { "pool", CLASS_WAKE, "waits for", "work", .waker = WAKER_THREAD, .brings_work = true },
	process_end = { "child", CLASS_EXIT, "waits for", .noun = "a child to exit" },
	last_threads = { "jvm-exit", CLASS_EXIT, "waits for", .noun = "the non-daemon threads" },
	class_init = { "once", CLASS_LOCK, "waits for", "the initialiser", .is_initialiser = true, .before_name = "of class " };
static const struct cause
	not_counted_down = { "missing-party", "waits for ", ", and no thread is left that would count it down",
		"count down in a finally block, on every path and in every task, and make its count match them" },
	not_arrived = { "missing-party", "waits at ", ", which not all of its parties have come to",
		"make its count match the threads, and let each arrive on every path, exceptions included" },
	not_completed = { "unfulfilled-promise", "waits for ", ", and no thread is left that would complete it",
		"complete it, exceptionally if need be, on every path; see that its task was not dropped or rejected; and give get() a timeout" },
	no_permits = { "permits-exhausted", "waits on ", ", whose permits no thread is left to give back",
		"release each permit in a finally block, and do not take a second while holding one" },
	full_queue = { "queue-full", "waits for room in ", ", which no thread empties",
		"see why its consumer has stopped or died, never let a consumer put into its own queue, and use offer() with a timeout" },
	pool_empty = { "pool-exhausted", "waits for an item of a pool, on ", ", and no thread is left that would give one back",
		"give each item back on every path, in a finally block or by try-with-resources, and take no second while holding one" },
	unanswered = { "lost-wakeup", "serves a request and waits on ", ", and no thread is at work that would wake it",
		"if that is a pool, as of connections, all its items are taken: give each back in a finally block; else see who should wake it, and give the wait a timeout" },
	in_initialiser = { "recursive-initialiser", "waits for ", ", and the thread that runs that is stuck too",
		"let no static initialiser wait for a thread that uses its class, or use a subclass or a class that uses it in turn" };

// By the outermost of these that the JDK's innermost frames have.
static const struct call_of_jdk {
	const char *name_end;
	const struct wait_kind *kind;
	const struct cause *cause;
	enum wait_role role;
} calls[] = {
	{ "Unsafe.park", .kind = &parked },
	{ "Object.wait", .kind = &notification },
	{ "Thread.sleep", .kind = &wait_sleep },
	{ "Thread.join", .kind = &wait_join },
	{ "ProcessImpl.waitFor", .kind = &process_end },
	{ "ConditionObject.await", .kind = &wait_condition },
	{ "StampedLock.", .kind = &wait_rwlock },
	{ "CountDownLatch.await", &jvm_latch, .cause = &not_counted_down },
	{ "Semaphore.acquire", &wait_semaphore, .cause = &no_permits },
	{ "CyclicBarrier.await", &wait_barrier, .cause = &not_arrived },
	{ "Phaser.", &wait_barrier, .cause = &not_arrived },
	{ "FutureTask.get", &jvm_future, .cause = &not_completed },
	{ "CompletableFuture.waitingGet", &jvm_future, .cause = &not_completed },
	{ "CompletableFuture.timedGet", &jvm_future, .cause = &not_completed },
	{ "ForkJoinTask.", .kind = &jvm_future },
	{ "Queue.take", .kind = &queue_take },
	{ "Deque.take", .kind = &queue_take },
	{ "Queue.put", &queue_put, .cause = &full_queue },
	{ "Deque.put", &queue_put, .cause = &full_queue },
	{ "ThreadPoolExecutor.awaitTermination", .kind = &jvm_pool_end },
	{ "ThreadPoolExecutor.getTask", &for_work, .role = ROLE_WORKER },
	{ "ForkJoinPool.awaitWork", &for_work, .role = ROLE_WORKER },
	{ "ForkJoinPool.runWorker", &for_work, .role = ROLE_WORKER },
	{ "TimerThread.mainLoop", &for_work, .role = ROLE_WORKER },
	{ "Reference.waitForReferencePendingList", &in_jvm, .role = ROLE_HOUSEKEEPING },
	{ "Finalizer$FinalizerThread.run", &in_jvm, .role = ROLE_HOUSEKEEPING },
	{ "CleanerImpl.run", &in_jvm, .role = ROLE_HOUSEKEEPING },
	{ "VirtualThread.takeVirtualThreadListToUnblock", &in_jvm, .role = ROLE_HOUSEKEEPING },
};
// clang-format on

static const struct call_of_jdk *call_named(const struct process_view *process,
					    const char *function)
{
	static const struct part part = { sizeof(struct map), map_fini_part };
	struct map *known = part_of(&process->context->parts, &part);
	uint64_t number = map_get(known, (uintptr_t)function, 0);
	while (!number ||
	       (number <= ARRAY_SIZE(calls) && !strstr(function, calls[number - 1].name_end)))
		map_put(known, (uintptr_t)function, 0, ++number);
	return number <= ARRAY_SIZE(calls) ? &calls[number - 1] : NULL;
}

// The depth of the innermost Java frame; the number of frames if there is none.
static size_t first_java_frame(const struct thread_view *thread)
{
	size_t depth = 0;
	while (depth < thread->backtrace.frames.len &&
	       !frame_source_site(&thread->backtrace.frames.at[depth]))
		depth++;
	return depth;
}

// NULL if its innermost Java frame is no call that waits. A frame that runs a task ends the search.
static const struct call_of_jdk *find_call(const struct thread_view *thread, size_t depth)
{
	const struct call_of_jdk *found = NULL;
	for (const struct source_site *site;
	     depth < thread->backtrace.frames.len &&
	     (site = frame_source_site(&thread->backtrace.frames.at[depth++])) &&
	     jvm_is_in_jdk(site->function);) {
		const struct call_of_jdk *call = call_named(thread->process, site->function);
		if (!found && !call)
			break;
		if (found && (strstr(site->function, ".doExec") ||
			      (!call && ends_with(site->function, ".run"))))
			break;
		found = call ?: found;
	}
	return found;
}

static struct owner joined_thread(struct thread_view *waiter)
{
	struct jvm *jvm = jvm_of(waiter->process, true);
	uint64_t epoch = jvm_epoch(jvm);
	int tid = jvm_id_of_object(
		jvm, jvm_held_object(jvm, waiter->object.address, jvm->at.monitor_object));
	return (struct owner){ .tid = epoch && epoch == jvm_epoch(jvm) ? tid : 0 };
}

static void decode_call(struct jvm *jvm, struct thread_view *thread, uint64_t record,
			const struct call_of_jdk *call)
{
	static const struct object_reader of_join = { .owner = joined_thread };
	uint64_t monitor = jvm_word(jvm, record, jvm->at.thread_waiting_monitor);
	bool has_object = call->kind->class == CLASS_WAKE && !call->role;
	jvm_set_wait(thread, call->kind, has_object ? monitor ?: jvm_blocker(jvm, record) : 0);
	thread->wait.role = call->role;
	if (call->kind != &wait_join)
		return;
	thread->object.reader = &of_join;
	thread->object.address = monitor;
	thread->object.is_interruptible = true;
	// That is how a thread says that it has nothing more to do.
	if (joined_thread(thread).tid == thread->own_tid)
		jvm_set_wait(thread, &wait_sleep, 0);
}

static bool is_jvms_own(const struct thread_view *thread, const struct module *jvm)
{
	vec_each(frame, &thread->backtrace.frames)
		if (frame->module != jvm && !frame_is_in_system(*frame))
			return false;
	return frames_find_start(thread).module == jvm &&
	       thread->backtrace.quality >= UNWIND_INFERRED;
}

// A JVM may be stripped, and the thread's name unreadable.
static bool ends_jvm(struct thread_view *thread)
{
	vec_each(frame, &thread->backtrace.frames)
		if (symbol_is(frame_function(*frame), "jni_DestroyJavaVM"))
			return true;
	scoped_text name = { 0 };
	return jvm_name_thread(thread, &name) && same_string(name.at, "DestroyJavaVM");
}

// For a thread that sleeps inside the JVM. False if nothing more is known.
static bool decode_java_wait(struct thread_view *thread)
{
	struct jvm *jvm = jvm_of(thread->process, false);
	size_t depth = first_java_frame(thread);
	const struct source_site *site =
		depth < thread->backtrace.frames.len
			? frame_source_site(&thread->backtrace.frames.at[depth])
			: NULL;
	uint64_t record = jvm ? jvm_thread_of(jvm, thread, site != NULL) : 0;
	if (!record)
		return false;
	// The record is read later than the stack was, and may be of the thread's next wait.
	const struct call_of_jdk *innermost =
		site ? call_named(thread->process, site->function) : NULL;
	bool parks = innermost && innermost->kind == &parked,
	     sleeps = innermost && innermost->kind == &wait_sleep;
	if ((!parks && !sleeps && jvm_decode_monitor(jvm, thread, record)) ||
	    ((parks || !site) && jvm_decode_lock(jvm, thread, record)))
		return true;
	const struct call_of_jdk *call = find_call(thread, depth);
	if (call)
		decode_call(jvm, thread, record, call);
	else if (!site && ends_jvm(thread))
		jvm_set_wait(thread, &last_threads, 0);
	else
		return false;
	return true;
}

void jvm_decode_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	if (thread->is_main && thread->wait.kind == &wait_join &&
	    frame_is_in_file(frame_at(thread, frames_leave_system(thread)), "libjli.so"))
		thread->wait.kind = &wait_launcher;
	const struct module *module = thread->wait.kind ? jvm_module(thread->process) : NULL;
	if (!module)
		return;
	bool is_in_jvm = thread->call.number == SYS_futex &&
			 frame_at(thread, frames_leave_system(thread)).module == module;
	if (is_jvms_own(thread, module)) {
		if (is_in_jvm)
			jvm_set_wait(thread, &in_jvm, 0);
		thread->wait.role = ROLE_HOUSEKEEPING;
		return;
	}
	if (is_in_jvm && !decode_java_wait(thread))
		jvm_set_wait(thread, &in_jvm, 0);
}

// What a search has found of the process's dealings with others, as each thread may ask.
struct outlook {
	int64_t search;
	bool has_listened, serves;
	bool has_virtual_threads; // which are not seen, and may hold or wake anything
	bool awaits_answer;	  // on one connection, after which that thread may wake any other
};

static const struct outlook *outlook_of(struct process_view *process)
{
	static const struct part part = { .size = sizeof(struct outlook) };
	struct outlook *outlook = part_of(&process->parts, &part);
	if (outlook->search == process->context->searches)
		return outlook;
	*outlook =
		(struct outlook){ process->context->searches, .has_listened = outlook->has_listened,
				  .has_virtual_threads = outlook->has_virtual_threads };
	vec_each(thread, &process->threads) {
		const struct wait *wait = &(*thread)->wait;
		outlook->has_listened |= wait->role == ROLE_SERVER;
		outlook->has_virtual_threads |=
			jvm_is_carrier(jvm_of(process, false), jvm_known_thread(*thread));
		// A poll that has only just begun is not yet known to be for clients.
		outlook->serves |=
			wait->role != ROLE_HOUSEKEEPING &&
			(wait->kind == &wait_accept || wait->kind == &wait_poll || !wait->kind);
		// A read with a timeout polls, and a selector uses epoll.
		outlook->awaits_answer |=
			!wait->role &&
			(wait->kind == &wait_socket_read || wait->kind == &wait_connect ||
			 (wait->kind == &wait_poll && (*thread)->call.number == SYS_poll));
	}
	outlook->serves &= outlook->has_listened;
	return outlook;
}

// A service's main method may return at once, and leave the rest to its threads and its timers.
static void find_last_threads(struct jvm *jvm, struct thread_view *thread)
{
	bool are_idle = true;
	vec_each(other, &thread->process->threads) {
		uint64_t fields =
			jvm_thread_fields(jvm, jvm_thread_object(jvm, jvm_known_thread(*other)));
		if (*other == thread || !fields || jvm_number_field(jvm, fields, "daemon", 1))
			continue;
		vec_push(&thread->wait.holders, { thread->process->pid, .tid = (*other)->tid });
		are_idle &=
			(*other)->wait.role == ROLE_WORKER && (*other)->wait.timeout_ns == FOREVER;
	}
	bool serves = outlook_of(thread->process)->serves;
	thread->wait.is_in_exit = are_idle && !serves && thread->wait.holders.len;
	thread->wait.role = serves ? ROLE_HOUSEKEEPING : ROLE_UNKNOWN;
	thread->wait.holders.len *= !serves;
	thread->wait.certainty = CERTAINTY_LIKELY;
}

// The JDK has a thread wait for each child.
static void find_reapers(struct thread_view *thread)
{
	vec_each(other, &thread->process->threads)
		if ((*other)->wait.kind == &wait_child)
			vec_each(child, &(*other)->wait.holders)
				wait_add_holder(&thread->wait, *child);
	thread->wait.certainty = CERTAINTY_LIKELY;
}

// The JVM does not export which class a thread waits for, but its frames have it.
static void find_initialiser(struct jvm *jvm, struct thread_view *thread)
{
	const struct jvm_layout *at = &jvm->at;
	uint64_t sp = frame_at(thread, 0).sp,
		 count = (frame_at(thread, first_java_frame(thread)).sp - sp) / 8;
	for (uint64_t i = 0; i < count && count < MAX_SEARCHED_WORDS; i++) {
		uint64_t class = jvm_word(jvm, sp + 8 * i, 0),
			 runner = class % 8 || class >> 47 || class < PAGE_BYTES
					  ? 0
					  : jvm_word(jvm, class, at->class_init_thread);
		scoped_text name = { 0 };
		if (runner == jvm_known_thread(thread) || !jvm_has_thread(jvm, runner) ||
		    (int64_t)jvm_number(jvm, class, at->class_init_state, 1) !=
			    at->being_initialised ||
		    jvm_word(jvm, jvm_word(jvm, class, at->class_pool), at->pool_class) != class ||
		    !jvm_class_name(jvm, class, &name))
			continue;
		jvm_set_wait(thread, &class_init, class);
		wait_set_name(&thread->wait, name.at);
		thread->wait.cause = &in_initialiser;
		thread->wait.certainty = CERTAINTY_LIKELY;
		vec_each(other, &thread->process->threads)
			if (jvm_known_thread(*other) == runner)
				view_add_holder(thread, *other);
		return;
	}
}

static bool name_by_static(struct jvm *jvm, const struct thread_view *thread, uint64_t object,
			   struct text *name)
{
	size_t left = MAX_NAMING_FRAMES;
	vec_each(frame, &thread->backtrace.frames) {
		const struct source_site *site = frame_source_site(frame);
		if (site && !jvm_is_in_jdk(site->function) && left && left-- &&
		    jvm_name_static(jvm, jvm_class_of_site(jvm, site), object, name))
			return true;
	}
	return false;
}

static void name_object(struct jvm *jvm, struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	if (!wait->address || wait->kind == &class_init)
		return;
	uint64_t record = jvm_known_thread(thread);
	bool is_monitor = wait->kind == &notification || same_string(wait->kind->word, "monitor");
	uint64_t object = is_monitor ? jvm_held_object(jvm, wait->address, jvm->at.monitor_object)
				     : jvm_wanted_lock(jvm, record) ?: jvm_blocker(jvm, record);
	scoped_text name = { 0 };
	if (!object)
		return;
	if (is_monitor && jvm_is_a(jvm, object, "java.lang.Class")) {
		if (jvm_class_name(jvm,
				   jvm_word(jvm, object,
					    (int64_t)jvm_variable(jvm, jvm->at.mirror_class, 4)),
				   &name))
			text_add(&name, ".class");
	} else if (!name_by_static(jvm, thread, object, &name) && is_monitor &&
		   jvm_class_name(jvm, jvm_class_of(jvm, object), &name)) {
		text_printf(&name, " at 0x%" PRIx64, wait->address);
	}
	wait_set_name(wait, name.at);
}

// What it means if nobody ends the wait, or NULL. A server's threads wait in the same ways for its
// clients, and its main thread for the end, so there only a request's waits count.
static const struct cause *cause_if_alone(const struct thread_view *thread)
{
	const struct wait *wait = &thread->wait;
	const struct call_of_jdk *call = find_call(thread, first_java_frame(thread));
	if (!call || call->kind != wait->kind || outlook_of(thread->process)->awaits_answer ||
	    outlook_of(thread->process)->has_virtual_threads)
		return NULL;
	bool is_woken = wait_class(wait) == CLASS_WAKE;
	if (is_woken && jvm_is_in(thread, PLACE_BORROWING))
		return &pool_empty;
	if (wait->timeout_ns != FOREVER && !wait->kind->is_never_idle)
		return NULL;
	if (is_woken && jvm_is_in(thread, PLACE_REQUEST))
		return call->cause ?: &unanswered;
	return call->cause && (wait->kind == &queue_put || !outlook_of(thread->process)->serves)
		       ? call->cause
		       : NULL;
}

void jvm_examine(struct thread_view *thread)
{
	struct jvm *jvm = jvm_of(thread->process, false);
	struct wait *wait = &thread->wait;
	if (!jvm || (wait->role && wait->kind != &last_threads) || !jvm_known_thread(thread) ||
	    thread->call.number != SYS_futex ||
	    frame_at(thread, frames_leave_system(thread)).module != jvm_module(thread->process))
		return;
	// A thread that has been notified waits for a lock from then on, without waking.
	if (!thread->object.reader->owner || wait_class(wait) == CLASS_OUTSIDE) {
		jvm_decode_wait(thread, NULL);
		wait->cause = cause_if_alone(thread);
		if (wait_class(wait) != CLASS_LOCK && jvm_is_in(thread, PLACE_REST))
			wait->role = ROLE_WORKER;
	}
	if (wait->kind == &jvm_future || wait->kind == &jvm_latch || wait->kind == &jvm_pool_end)
		jvm_find_workers(jvm, thread);
	else if (wait->kind == &last_threads)
		find_last_threads(jvm, thread);
	else if (wait->kind == &process_end)
		find_reapers(thread);
	else if (wait->kind == &in_jvm)
		find_initialiser(jvm, thread);
	jvm_find_queued_writers(thread);
	name_object(jvm, thread);
	if (!jvm->has_readable_heap || outlook_of(thread->process)->has_virtual_threads)
		jvm_allow_for_unseen_owner(thread);
}
