#include "cli/keeper.h"

#include <sys/prctl.h>

#include "cli/printer.h"
#include "cli/terminal.h"

#define TEND_PERIOD_NS (100 * MILLISECOND)

static const char digits[] = "0123456789abcdef";

void handover_encode(const struct handover *handover, char variable[HANDOVER_VARIABLE_BYTES])
{
	char *out = stpcpy(variable, HANDOVER_VARIABLE "=");
	for (const uint8_t *byte = (const void *)handover; byte < (const uint8_t *)(handover + 1);
	     byte++) {
		*out++ = digits[*byte >> 4];
		*out++ = digits[*byte & 15];
	}
	*out = '\0';
}

static bool decode(const char *hex, struct handover *handover)
{
	if (!hex || strlen(hex) != 2 * sizeof(*handover) || hex[strspn(hex, digits)])
		return false;
	for (uint8_t *byte = (void *)handover; *hex; hex += 2)
		*byte++ = (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16);
	return handover->pid == getpid() && handover->spared_count <= ARRAY_SIZE(handover->spared);
}

void keeper_describe(const struct job *job, struct text *out)
{
	const struct settings *settings = job->settings;
	if (!job->started)
		text_add(out, "; the command was not run");
	else if (job->ending && !job->tree_ended)
		text_printf(out, "; ending the command, for %s",
			    job->ending == EXIT_FINDING	   ? "a finding in --fail-on"
			    : now_ns() >= job->deadline_ns ? "--timeout"
							   : "--stall-timeout");
	if (!job->started || job->ending || job->exited)
		return;
	text_add(out, "; the command runs on");
	text_add(out, settings->timeout_ns != FOREVER ? "; --timeout still holds" : "");
	text_add(out,
		 settings->stall_timeout_ns != FOREVER ? "; --stall-timeout no longer holds" : "");
	text_add(out, settings->fail_on ? "; --fail-on no longer holds" : "");
	text_add(out, settings->catch_crash ? "; --catch-crash no longer holds" : "");
}

int keeper_see_out(struct job *job, struct journal_file *journal, bool saved)
{
	if (!job->started)
		return EXIT_RUN_FAILED;
	job_pass_term(job);
	while (!job->ending && !job->exited && now_ns() < job->deadline_ns) {
		job_wait(job, MIN(job->deadline_ns, now_ns() + TEND_PERIOD_NS));
		if (journal)
			journal_file_tend(journal);
	}
	if (!job->ending && !job->exited) {
		job_say_timed_out(job);
		job->ending = EXIT_TIMED_OUT;
	}
	if (job->ending)
		job_end_tree(job);
	if (journal) {
		journal->next_check_ns = 0;
		journal_file_tend(journal);
	}
	return job->ending ?: saved || job->exit_status ? job->exit_status : EXIT_RUN_FAILED;
}

static void report(struct handover *handover, const struct job *job)
{
	scoped_text message = { 0 };
	text_printf(&message, "failed (%s), and records no more", handover->reason);
	if (job)
		keeper_describe(job, &message);
	if (handover->saved || (job && !job->started)) {
		journal_file_remove(&handover->journal);
		text_add(&message, handover->saved ? "; the output is written" : "");
	} else if (journal_file_has_records(&handover->journal)) {
		text_add(&message, "; ");
		journal_file_advise(&handover->journal, &message);
	} else if (handover->journal.fd >= 0) {
		text_add(&message, "; nothing had been recorded yet");
		journal_file_remove(&handover->journal);
	}
	say("%s", message.at);
}

static int keep_job(struct handover *handover)
{
	const struct settings settings = { .timeout_ns = handover->timeout_ns,
					   .stall_timeout_ns = handover->stall_timeout_ns,
					   .kill_after_ns = handover->kill_after_ns,
					   .fail_on = handover->fail_on,
					   .catch_crash = handover->catch_crash };
	struct job *job = &handover->job;
	job_resume(
		job, &settings,
		(struct ids){ handover->spared, handover->spared_count, handover->spared_count });
	if (handover->failed_on && !job->ending) {
		job->ending = EXIT_FINDING;
		job->tree_ended = job->exited;
	}
	if (job->remote)
		job_tell_failure(job, handover->saved);
	report(handover, job);
	int status = job->remote ? EXIT_RUN_FAILED
				 : keeper_see_out(job, &handover->journal, handover->saved);
	return job_exit(job, status);
}

bool keeper_main(int *status)
{
	static struct handover handover;
	if (!decode(getenv(HANDOVER_VARIABLE), &handover))
		return false;
	// Every signal is still blocked, as the failing psamp left them.
	prctl(PR_SET_NAME, handover.name);
	printer_defer();
	printer_start();
	if (handover.command == RUN) {
		*status = keep_job(&handover);
		return true;
	}
	report(&handover, NULL);
	finish_printing();
	*status = !handover.saved ? EXIT_FAILED : handover.failed_on ? EXIT_FINDING : 0;
	return true;
}
