#include "sampler/proc/shortage.h"

#include <errno.h>

#include "core/fd_budget.h"
#include "sampler/proc/endings.h"
#include "sampler/proc/threads.h"

// The counts of core/fd_budget.h, as last dealt with.
struct shortage {
	uint64_t for_proc, for_files;
	bool is_told;
};

static struct shortage *shortage_of(const struct targets *targets)
{
	static const struct part part = { .size = sizeof(struct shortage) };
	return targets_part(targets, &part);
}

bool shortage_in_tick(const struct targets *targets)
{
	return fd_shortages(FD_FOR_PROC) != shortage_of(targets)->for_proc;
}

bool shortage_hides(const struct thread *thread)
{
	// Signal 0 is not sent: it only asks whether the thread is there.
	return shortage_in_tick(thread->process->targets) &&
	       (syscall(SYS_tgkill, thread->process->pid, thread->tid, 0) == 0 || errno == EPERM);
}

void shortage_tell(struct targets *targets)
{
	if (shortage_of(targets)->is_told ||
	    !(fd_shortages(FD_FOR_PROC) + fd_shortages(FD_FOR_FILE)))
		return;
	struct error why;
	fd_explain_shortage(&why);
	notes_add(&targets->notes, "out-of-descriptors", "%s", why.text);
	shortage_of(targets)->is_told = true;
}

bool shortage_recover(struct targets *targets)
{
	struct shortage *known = shortage_of(targets);
	bool missed = shortage_in_tick(targets);
	if (!missed && fd_shortages(FD_FOR_FILE) == known->for_files)
		return false;
	known->for_proc = fd_shortages(FD_FOR_PROC);
	known->for_files = fd_shortages(FD_FOR_FILE);
	shortage_tell(targets);
	module_cache_give_back(targets->modules);
	vec_each(process, &targets->processes) {
		live_process(*process)->relist |= missed;
		ending_close_files(*process);
		vec_each(entry, &(*process)->threads) {
			struct thread *thread = *entry;
			thread_close_files(thread);
			// Its wait may have been decoded from files that could not be opened.
			if (missed)
				sighting_unsettle(thread);
			live_thread(thread)->may_have_forked |= missed;
		}
	}
	return missed;
}
