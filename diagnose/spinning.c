#include "diagnose/spinning.h"

// The sentence is `before`, the retry's subject, and `after`.
static const struct {
	const char *before, *after, *advice;
} words[RETRY_KIND_COUNT] = {
	[RETRY_NONE] = { .advice = "find out why whoever should end the loop does not" },
	[RETRY_SLEEP] = { .advice = "wait on a condition variable or an event, with a timeout" },
	[RETRY_MEMORY] = { "testing ", ", which does not change",
			   "check who should change it; if that is another thread, wait for an event with a timeout instead" },
	[RETRY_QUESTION] = { "calling ", ", whose answer does not change",
			     "check who should change the answer; use a call that blocks, with a "
			     "timeout" },
	[RETRY_POLL] = { "calling ", ", which returns at once",
			 "give it a timeout above 0, and handle what it reports, hang-ups too" },
	[RETRY_FILE] = { "calling ", " on a file that does not change",
			 "check who should make or remove the file, and give up after a while" },
	[RETRY_CHILD] = { "calling ", ", but no child exits",
			  "leave out WNOHANG, and check why the child does not exit" },
	[RETRY_LOCK] = { "calling ", " on a lock that stays taken",
			 "check who holds it, perhaps this very thread; use the call that blocks" },
	[RETRY_WRITE] = { "calling ", ", which takes nothing",
			  "check why nobody reads; wait for room, and give up on other errors" },
	[RETRY_READ] = { "calling ", ", which has nothing",
			 "check why nobody sends; wait for data, and give up on other errors" },
	[RETRY_END_OF_FILE] = { "calling ", ", which is at its end",
				"leave the loop when a read returns nothing: that is end of file" },
};

static bool burns_cpu(const struct snapshot *snapshot, const struct snapshot_thread *thread)
{
	return thread->spins && !snapshot->is_moving && !thread->process->is_bystander &&
	       wait_class(&thread->wait) != CLASS_IDLE &&
	       (thread->wait.kind != &wait_rank_call || snapshot->asks_for_spinning) &&
	       !(thread->process->gpu.has_work && thread->awaits_gpu);
}

static void say_retry(struct finding *finding, const struct snapshot_thread *thread)
{
	const struct retry *retry = &thread->retry;
	finding->advice = words[retry->kind].advice;
	if (!words[retry->kind].before)
		return;
	if (finding->tids.len == 1)
		text_add(&finding->summary, ": it");
	else
		text_printf(&finding->summary, ": thread %d", thread->tid);
	text_printf(&finding->summary, " keeps %s%s%s", words[retry->kind].before,
		    retry->subject[0]		  ? retry->subject
		    : retry->kind == RETRY_MEMORY ? "a variable"
						  : "a function",
		    words[retry->kind].after);
}

void find_spinning(const struct inquiry *inquiry)
{
	struct finding *finding = NULL;
	const struct snapshot_thread *most_telling = NULL;
	bool on_gpu = false;
	vec_each(process, &inquiry->snapshot->processes) {
		vec_each(thread, &process->threads) {
			if (!burns_cpu(inquiry->snapshot, thread))
				continue;
			on_gpu |= thread->awaits_gpu && thread->wait.kind;
			if (!finding)
				finding = finding_add(inquiry->findings, VERDICT_SPINNING,
						      "busy-wait", CERTAINTY_LIKELY);
			finding_add_thread(finding, thread);
			if (!most_telling || thread->retry.kind > most_telling->retry.kind)
				most_telling = thread;
		}
	}
	if (!finding)
		return;
	text_printf(
		&finding->summary, "%zu thread%s burn%s CPU %s", finding->tids.len,
		plural((int64_t)finding->tids.len), finding->tids.len == 1 ? "s" : "",
		on_gpu ? "spinning on a GPU signal, with no work in any queue that psamp can see"
		       : "in a wait loop");
	if (on_gpu)
		finding->advice = "check that the work which should set the signal was submitted";
	else
		say_retry(finding, most_telling);
}
