#include "symbolize/runtimes/openmp/team.h"

#include "symbolize/runtimes/futex.h"

// clang-format off
const struct wait_kind
	openmp_idle = { "openmp-idle", CLASS_WAKE, "waits for work in", .noun = "OpenMP's pool" },
	openmp_barrier = { "openmp-barrier", CLASS_WAKE, "waits at", "the OpenMP barrier", .waker = WAKER_THREAD },
	openmp_lock = { "openmp-lock", CLASS_LOCK, "wants", .noun = "the OpenMP lock" },
	openmp_critical = { "openmp-critical", CLASS_LOCK, "wants", .noun = "the critical section" };

static const struct {
	const char *const *names;
	struct lock_call call;
} calls[] = {
	{ NAMES("omp_set_lock", "omp_set_nest_lock", "omp_test_lock", "omp_test_nest_lock", "omp_set_lock_",
		"omp_set_nest_lock_", "omp_test_lock_", "omp_test_nest_lock_", "GOMP_critical_name_start"),
	  { LOCK_TAKEN, LOCK_IS_FIRST_ARGUMENT } },
	{ NAMES("omp_unset_lock", "omp_unset_nest_lock", "omp_unset_lock_", "omp_unset_nest_lock_",
		"GOMP_critical_name_end"),
	  { LOCK_RELEASED, LOCK_IS_FIRST_ARGUMENT } },
	{ NAMES("GOMP_critical_start"), { LOCK_TAKEN, LOCK_IS_IMPLIED } },
	{ NAMES("GOMP_critical_end"), { LOCK_RELEASED, LOCK_IS_IMPLIED } },
	{ NAMES("__kmpc_critical", "__kmpc_critical_with_hint"), { LOCK_TAKEN, LOCK_IS_THIRD_ARGUMENT } },
	{ NAMES("__kmpc_end_critical"), { LOCK_RELEASED, LOCK_IS_THIRD_ARGUMENT } },
};
// clang-format on

static struct lock_call call_of(const char *symbol)
{
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (symbol_is_among(symbol, calls[i].names))
			return calls[i].call;
	return (struct lock_call){ .action = LOCK_UNTOUCHED };
}

// `object.address` is the lock as the program passes it, or 0 if that is not known.
static bool is_taking(const struct thread_view *thread, uint64_t lock)
{
	return (thread->wait.kind == &openmp_lock || thread->wait.kind == &openmp_critical) &&
	       (thread->object.address == lock || !thread->object.address);
}

const struct lock_family openmp_locks = { NAMES(GOMP_FILES, KMP_FILES), call_of, is_taking };

bool team_may_have(const struct thread_view *thread, bool (*has_frame)(struct frame frame))
{
	vec_each(frame, &thread->backtrace.frames)
		if (has_frame(*frame))
			return true;
	return !thread->wait.kind || thread->backtrace.quality <= UNWIND_TRUNCATED;
}

void team_find_latecomers(struct thread_view *waiter, bool (*has_frame)(struct frame frame))
{
	waiter->wait.certainty = CERTAINTY_LIKELY;
	vec_each(entry, &waiter->process->threads) {
		const struct thread_view *other = *entry;
		bool is_there = other->wait.kind == &openmp_barrier &&
				other->wait.address == waiter->wait.address;
		if (!is_there && other->wait.kind != &openmp_idle &&
		    team_may_have(other, has_frame))
			view_add_holder(waiter, other);
	}
}

void team_name_critical(struct thread_view *waiter)
{
	static const char prefix[] = ".gomp_critical_user_", clangs_suffix[] = ".var";
	struct symbol symbol;
	if (!space_variable(waiter->process->space, waiter->wait.address, &symbol) ||
	    !starts_with(symbol.name, prefix))
		return;
	scoped_free char *name = must_strdup(symbol.name + strlen(prefix));
	char *suffix = strstr(name, clangs_suffix);
	if (suffix)
		*suffix = '\0';
	wait_set_name(&waiter->wait, *name ? name : "(unnamed)");
}
