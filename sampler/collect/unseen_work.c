#include "sampler/collect/unseen_work.h"

#include "diagnose/thresholds.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/loops.h"

struct balance {
	bool is_begun;
	int64_t total_lead_ns;	// of user time over system time, as last read
	int64_t recent_lead_ns; // the same, but bounded, so that it forgets
};

static struct balance *balance_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct balance) };
	return thread_part(thread, &part);
}

void unseen_work_note_sighting(const struct thread *thread)
{
	struct balance *balance = balance_of(thread);
	int64_t total_ns = thread->stat.user_ns - thread->stat.system_ns;
	int64_t recent_ns =
		balance->is_begun ? balance->recent_lead_ns + total_ns - balance->total_lead_ns : 0;
	*balance = (struct balance){ true, total_ns,
				     MAX(MIN(recent_ns, MAX_USER_LEAD_NS), -MAX_USER_LEAD_NS) };
}

bool works_between_calls(const struct thread *thread)
{
	int64_t lead_ns = balance_of(thread)->recent_lead_ns;
	if (lead_ns < USER_LEAD_NS)
		return false;
	if (lead_ns >= SURE_USER_LEAD_NS)
		return true;
	// Chance gives such a lead too, so the code that makes the call must have room for work.
	struct cursor code = frame_code(frame_at(&thread->seen, 1));
	return !x86_is_in_bare_loop(code, code.offset + 1);
}
