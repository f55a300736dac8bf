#include "diagnose/finding.h"

struct finding *finding_add(struct findings *findings, enum verdict kind, const char *cause,
			    enum certainty certainty)
{
	vec_push(findings, { .kind = kind, .cause = cause, .certainty = certainty });
	return &vec_last(findings);
}

void finding_add_thread(struct finding *finding, const struct snapshot_thread *thread)
{
	if (ids_contain(&finding->tids, thread->tid))
		return;
	vec_push(&finding->tids, thread->tid);
	finding->since_ns = MAX(finding->since_ns, thread->since_ns);
}

void describe_party(const struct snapshot_thread *thread, struct text *out)
{
	if (thread->roams_as)
		text_add(out, thread->name ?: "");
	else if (thread->runner)
		text_printf(out, "task \"%s\"", thread->name ?: "");
	else
		text_printf(out, "thread %d", thread->own_tid ?: thread->tid);
	if (thread->process->host)
		text_printf(out, " on %s", thread->process->host);
}

void describe_process(const struct snapshot_process *process, struct text *out)
{
	text_printf(out, "process %d (%s)", process->own_pid ?: process->pid, process->name);
	if (process->host)
		text_printf(out, " on %s", process->host);
}

void describe_wait_briefly(const struct snapshot_thread *thread, struct text *out)
{
	describe_party(thread, out);
	text_printf(out, " %s ", thread->wait.kind->verb);
	wait_describe_object(&thread->wait, out);
}

void finding_say(struct finding *finding, const struct snapshot_thread *thread, const char *before,
		 const char *after)
{
	finding_add_thread(finding, thread);
	describe_party(thread, &finding->summary);
	text_printf(&finding->summary, " %s", before);
	wait_describe_object(&thread->wait, &finding->summary);
	text_add(&finding->summary, after);
}

void finding_blame(struct finding *finding, const struct snapshot_thread *thread,
		   const struct cause *cause)
{
	finding->cause = cause->word;
	finding->advice = cause->advice;
	finding_say(finding, thread, cause->before, cause->after);
}

void finding_blame_transfer(struct finding *finding, const struct snapshot_thread *thread,
			    const struct cause *cause)
{
	finding_blame(finding, thread, cause);
	if (thread->wait.fd == STDOUT_FILENO || thread->wait.fd == STDERR_FILENO)
		text_printf(&finding->summary, ", its standard %s",
			    thread->wait.fd == STDOUT_FILENO ? "output" : "error");
}

uint64_t finding_signature(const struct finding *finding)
{
	uint64_t signature = hash_bytes(finding->cause, strlen(finding->cause)) + finding->kind;
	vec_each(tid, &finding->tids)
		signature += hash_bytes(tid, sizeof(*tid)) * 31;
	return signature;
}

void finding_fini(struct finding *finding)
{
	vec_fini(&finding->tids);
	vec_fini(&finding->guesses);
	text_fini(&finding->summary);
}

void findings_clear(struct findings *findings)
{
	vec_each(finding, findings)
		finding_fini(finding);
	vec_fini(findings);
}
