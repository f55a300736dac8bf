// Whether the command is lost to a hang that is proved, however much its other processes do.
#include <signal.h>

#include "sampler/watch_internal.h"

enum {
	MAX_CHAIN = 32
};

struct chain {
	const struct targets *targets;
	struct map stuck; // by tid
	struct map followed;
};

static bool is_stuck(struct chain *chain, const struct thread *thread, int depth);

// A process is lost with its main thread, even if another still logs.
static bool holder_is_stuck(struct chain *chain, const struct holder *holder, int depth)
{
	return is_stuck(chain, targets_thread(chain->targets, holder->tid ?: holder->pid), depth);
}

// That is how a shell without job control starts a command that ends in `&`.
static bool is_in_background(const struct thread *thread)
{
	uint64_t both = 1U << (SIGINT - 1) | 1U << (SIGQUIT - 1);
	return thread && (thread->stat.ignored_signals & both) == both;
}

static bool holders_are_stuck(struct chain *chain, const struct thread *waiter, int depth)
{
	const struct wait *wait = &waiter->seen.wait;
	bool any = false;
	vec_each(holder, &wait->holders) {
		// A shell waits for any child, but goes on only after the one in the foreground.
		if (wait->kind == &wait_child && !is_in_background(waiter) &&
		    is_in_background(targets_thread(chain->targets, holder->pid)))
			continue;
		if (!holder_is_stuck(chain, holder, depth))
			return false;
		any = true;
	}
	return any;
}

static bool is_stuck(struct chain *chain, const struct thread *thread, int depth)
{
	if (!thread || thread->ended)
		return false;
	bool is_new;
	map_number(&chain->followed, (uint64_t)thread->tid, 0, &is_new);
	const struct wait *wait = &thread->seen.wait;
	bool may_be_behind = thread->seen.state == STATE_SLEEPING && wait->timeout_ns == FOREVER;
	if (is_new && may_be_behind && depth < MAX_CHAIN &&
	    holders_are_stuck(chain, thread, depth + 1))
		map_put(&chain->stuck, (uint64_t)thread->tid, 0, 1);
	return map_get(&chain->stuck, (uint64_t)thread->tid, 0);
}

bool watch_command_is_deadlocked(const struct watch *watch)
{
	struct chain chain = { .targets = &watch->targets };
	vec_each(finding, &watch->collector.diagnosis.findings)
		if (finding->kind <= VERDICT_ABANDONED_LOCK &&
		    finding->certainty == CERTAINTY_PROVED)
			vec_each(tid, &finding->tids)
				map_put(&chain.stuck, (uint64_t)*tid, 0, 1);
	int pid = watch->targets.config->command_pid;
	bool is_deadlocked =
		chain.stuck.len && is_stuck(&chain, targets_thread(chain.targets, pid), 0);
	map_fini(&chain.stuck);
	map_fini(&chain.followed);
	return is_deadlocked;
}
