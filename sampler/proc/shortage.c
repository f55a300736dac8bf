#include "sampler/proc/shortage.h"

#include <errno.h>

#include "core/fd_budget.h"
#include "sampler/target.h"

bool shortage_in_tick(const struct targets *targets)
{
	return fd_shortages(FD_FOR_PROC) != targets->shortage.for_proc;
}

bool shortage_hides(const struct thread *thread)
{
	// Signal 0 is not sent: it only asks whether the thread is there.
	return shortage_in_tick(thread->process->targets) &&
	       (syscall(SYS_tgkill, thread->process->pid, thread->tid, 0) == 0 || errno == EPERM);
}

void shortage_tell(struct targets *targets)
{
	if (targets->shortage.is_told || !(fd_shortages(FD_FOR_PROC) + fd_shortages(FD_FOR_FILE)))
		return;
	struct error why;
	fd_explain_shortage(&why);
	notes_add(&targets->notes, "out-of-descriptors", "%s", why.text);
	targets->shortage.is_told = true;
}

bool shortage_recover(struct targets *targets)
{
	struct shortage *known = &targets->shortage;
	bool missed = shortage_in_tick(targets);
	if (!missed && fd_shortages(FD_FOR_FILE) == known->for_files)
		return false;
	known->for_proc = fd_shortages(FD_FOR_PROC);
	known->for_files = fd_shortages(FD_FOR_FILE);
	shortage_tell(targets);
	module_cache_give_back(targets->modules);
	vec_each(process, &targets->processes) {
		(*process)->relist |= missed;
		vec_each(entry, &(*process)->threads) {
			struct thread *thread = *entry;
			proc_file_close(&thread->schedstat_file);
			proc_file_close(&thread->stat_file);
			proc_file_close(&thread->syscall_file);
			sleeper_close_files(thread);
			// Its wait may have been decoded from files that could not be opened.
			thread->settled &= !missed;
			thread->may_have_forked |= missed;
		}
	}
	return missed;
}
