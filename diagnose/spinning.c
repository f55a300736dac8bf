#include "diagnose/spinning.h"

void find_spinning(const struct inquiry *inquiry)
{
	struct finding *finding = NULL;
	bool on_gpu = false;
	vec_each(process, &inquiry->snapshot->processes) {
		vec_each(thread, &process->threads) {
			if (!thread->spins || inquiry->snapshot->is_moving ||
			    process->is_bystander || wait_class(&thread->wait) == CLASS_IDLE ||
			    (process->gpu.has_work && thread->awaits_gpu))
				continue;
			on_gpu |= thread->awaits_gpu && thread->wait.kind;
			if (!finding)
				finding = finding_add(inquiry->findings, VERDICT_SPINNING,
						      "busy-wait", CERTAINTY_LIKELY);
			finding_add_thread(finding, thread);
		}
	}
	if (finding)
		text_printf(
			&finding->summary, "%zu thread%s burn%s CPU %s", finding->tids.len,
			plural((int64_t)finding->tids.len), finding->tids.len == 1 ? "s" : "",
			on_gpu ? "spinning on a GPU signal, with no work in any queue that psamp can see"
			       : "in a wait loop");
}
