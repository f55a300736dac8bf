// Abseil's Mutex and CondVar, as in gRPC, protobuf and TensorFlow. A thread always sleeps on a word
// in a record of its own, which leads to what it waits for.
#include "symbolize/runtimes/futex.h"
#include "symbolize/runtimes/holding.h"

static const struct wait_kind absl_mutex = { "absl-mutex", CLASS_LOCK, "wants",
					     .noun = "the absl::Mutex" },
			      absl_condition = { "absl-condition",
						 CLASS_WAKE,
						 "waits on",
						 "an Abseil condition",
						 .waker = WAKER_THREAD,
						 .before_name = "with " };

enum {
	RECORD_ALIGNMENT = 256, // a mutex keeps its flags below the address of its last waiter's
	WORD_OFFSET = 64,
	REQUEST_OFFSET = 32,
	HAS_WAITERS = 4,
	OWN_FRAMES = 8,
	WALKED_WAITERS = 8,
};

// On the waiter's stack.
struct request {
	uint64_t how, condition, deadline, mutex_of_variable, record;
};

static uint64_t record_of(const struct thread_view *thread)
{
	return thread->call.args[0] - WORD_OFFSET;
}

static bool read_request(const struct thread_view *thread, uint64_t record, struct request *request)
{
	uint64_t address;
	return record % RECORD_ALIGNMENT == 0 &&
	       view_read(thread, record + REQUEST_OFFSET, &address, sizeof(address)) &&
	       view_read(thread, address, request, sizeof(*request)) && request->record == record;
}

// A mutex's waiters form a ring. A long one is taken on trust, or each of them would walk it all.
static bool has_in_queue(const struct thread_view *thread, uint64_t mutex)
{
	uint64_t word;
	if (mutex % 8 || !view_read(thread, mutex, &word, sizeof(word)) || !(word & HAS_WAITERS))
		return false;
	uint64_t last = word - word % RECORD_ALIGNMENT, at = last;
	if (!read_request(thread, last, &(struct request){ 0 }))
		return false;
	for (size_t i = 0; i < WALKED_WAITERS && at != record_of(thread); i++)
		if (!view_read(thread, at, &at, sizeof(at)) || at == last)
			return false;
	return true;
}

// `object.address` is the mutex that the thread will come back with, or 0 if that is not known.
static const struct wait_kind *decode_futex(struct futex *futex)
{
	struct thread_view *thread = futex->thread;
	struct request request;
	if (!futex->is_from_outside_libc || futex->value || !futex->is_private ||
	    !read_request(thread, record_of(thread), &request))
		return NULL;
	uint64_t mutex = thread->object.address =
		request.mutex_of_variable ?: frames_find_pointer(thread, OWN_FRAMES, has_in_queue);
	thread->wait.address = mutex;
	bool wants_mutex = !request.condition && !request.mutex_of_variable;
	return wants_mutex ? &absl_mutex : &absl_condition;
}

// Between "absl" and "Mutex" comes a namespace that each release names anew.
static struct lock_call call_of(const char *symbol)
{
	static const char class[] = "5Mutex";
	struct lock_call call = { .action = LOCK_UNTOUCHED };
	const char *method = starts_with(symbol, "_ZN4absl") ? strstr(symbol, class) : NULL;
	if (!method)
		return call;
	method += strlen(class);
	if (symbol_is_among(method, NAMES("6UnlockEv", "12ReaderUnlockEv", "6unlockEv",
					  "13unlock_sharedEv")))
		call.action = LOCK_RELEASED;
	else if (symbol_has_prefix_among(method + strspn(method, "0123456789"),
					 NAMES("Lock", "TryLock", "ReaderLock", "ReaderTryLock",
					       "lock", "try_lock")))
		call.action = LOCK_TAKEN;
	return call;
}

static bool is_taking(const struct thread_view *thread, uint64_t lock)
{
	return (thread->wait.kind == &absl_mutex || thread->wait.kind == &absl_condition) &&
	       (thread->object.address == lock || !thread->object.address);
}

static const struct lock_family family = { NAMES("libabsl_"), call_of, is_taking };

static void examine(struct thread_view *thread)
{
	if (thread->wait.kind != &absl_mutex)
		return;
	// A register that no inner frame has saved is not in sight.
	if (!thread->object.address) {
		uint64_t mutex = holding_next_release(thread, &family);
		thread->wait.address = thread->object.address =
			has_in_queue(thread, mutex) ? mutex : 0;
		futex_name_variable(thread);
	}
	if (thread->object.address)
		holding_find(thread, &family, thread->object.address);
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	bool is_library = starts_with(frame->module_name, "libabsl_") ||
			  symbol_has_prefix_among(function_without_type(frame->function),
						  NAMES("absl::", "AbslInternal"));
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime absl_runtime = { "absl", .decode_futex = decode_futex, .examine = examine,
				      .origin_of = origin_of };
