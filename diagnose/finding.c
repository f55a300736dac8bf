#include "diagnose/finding.h"

struct finding *finding_add(struct findings *findings, enum verdict kind, const char *cause,
			    enum certainty certainty)
{
	vec_push(findings, { .kind = kind, .cause = cause, .certainty = certainty });
	return &vec_last(findings);
}

void finding_add_thread(struct finding *finding, const struct thread *thread)
{
	vec_push(&finding->tids, thread->tid);
	finding->since_ns =
		MAX(finding->since_ns,
		    thread->progress.spinning ? thread->progress.spin_start_ns : thread->seen_ns);
}

uint64_t finding_signature(const struct finding *finding)
{
	uint64_t signature = hash_bytes(finding->cause, strlen(finding->cause)) + finding->kind;
	vec_each(tid, &finding->tids)
		signature += hash_bytes(tid, sizeof(*tid)) * 31;
	return signature + finding->certainty;
}

void finding_fini(struct finding *finding)
{
	vec_fini(&finding->tids);
	text_fini(&finding->summary);
}

void findings_clear(struct findings *findings)
{
	vec_each(finding, findings)
		finding_fini(finding);
	vec_fini(findings);
}
