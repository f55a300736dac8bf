#include <inttypes.h>

#include "cli/failure.h"
#include "cli/flight.h"
#include "cli/job.h"
#include "cli/list.h"
#include "cli/printer.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "cli/sudo.h"
#include "cli/terminal.h"
#include "core/verdict.h"
#include "report/analysis/functions.h"
#include "report/analysis/gpu.h"
#include "sampler/proc/processes.h"
#include "sampler/proc/procfs.h"
#include "sampler/proc/rank.h"

// After a TERM the zip is due within 2 s, so the command's status is waited for only this long.
#define TERM_PATIENCE_NS (500 * MILLISECOND)

// A launcher kills every rank once one has gone, and with them the zips that they are still
// writing.
#define RANK_GRACE_NS (2 * SECOND)

#define TEND_PERIOD_NS (20 * MILLISECOND)

enum ending {
	BY_ITSELF,
	BY_TERM,
	BY_TIMEOUT,
	BY_STALL,
	BY_FINDING,
	SAMPLER_STUCK
};

static enum ending supervise(struct job *job, struct recording *recording)
{
	for (;;) {
		struct sampler_event event;
		bool has_event = recording_wait(recording, job->fd, job->deadline_ns, &event);
		if (has_event)
			job_note_event(job, &event);
		enum job_request request = job_next_request(job, recording->sampler);
		if (job->exited)
			return BY_ITSELF;
		if (request == JOB_WANTS_DUMP)
			sampler_request_dump(recording->sampler);
		else if (request == JOB_WANTS_SAVE)
			flight_ask_to_save(recording->flight);
		else if (request == JOB_TERMINATED)
			return BY_TERM;
		if (recording->failed_on)
			return BY_FINDING;
		if (recording->stalled.stall)
			return BY_STALL;
		if (now_ns() >= job->deadline_ns)
			return BY_TIMEOUT;
		if (recording->stuck)
			return SAMPLER_STUCK;
	}
}

static void wait_for_sampler(struct job *job, struct recording *recording, const bool *until)
{
	for (struct sampler_event event; !*until && !recording->stuck;)
		if (recording_wait(recording, -1, FOREVER, &event))
			job_note_event(job, &event);
}

static void wait_for_job(struct job *job, struct recording *recording, int64_t deadline_ns)
{
	while (!job->exited && now_ns() < deadline_ns) {
		job_wait(job, MIN(deadline_ns, now_ns() + TEND_PERIOD_NS));
		recording_tend(recording);
	}
}

static void say_stalled(const struct recording *recording)
{
	scoped_text span = { 0 }, age = { 0 };
	text_duration(&span, recording->settings->stall_timeout_ns);
	text_duration(&age, now_ns() - recording->stalled.output_ns);
	if (recording->stalled.stall == STALL_DEADLOCKED)
		say("the command has made no progress for %s (--stall-timeout): its main thread can never go on; ending it",
		    span.at);
	else
		say("the command has made no progress for %s (--stall-timeout); ending it",
		    span.at);
	if (recording->stalled.stall == STALL_PRINTING)
		say("it was still printing, last %s ago; if that is its sign of life, give --progress output",
		    age.at);
}

static void announce(const struct job *job, const struct recording *recording, enum ending ending)
{
	if (ending == BY_TIMEOUT)
		job_say_timed_out(job);
	else if (ending == BY_STALL)
		say_stalled(recording);
	else
		say("this finding is in --fail-on; ending the command");
}

static void store_exit_status(const struct job *job, struct recording *recording)
{
	if (!job->exited)
		return;
	profile_set_meta_integer(recording->profile, "exit_status", job->exit_status);
	struct process_row *last = NULL;
	table_each(process_row, process, &recording->profile->tables[TABLE_PROCESSES])
		last = process->pid == job->pid ? process : last;
	if (last)
		last->exit_status = job->exit_status;
	if (recording->stuck)
		return;
	journal_add_meta(&recording->journal, "exit_status", "%d", job->exit_status);
	journal_flush(&recording->journal);
}

// Takes the last look and builds the profile. Returns when a TERM that was held back went on.
static int64_t collect(struct job *job, struct recording *recording, enum ending ending)
{
	recording_request_finish(recording, job->exited);
	wait_for_sampler(job, recording, &recording->looked);
	job_pass_term(job);
	int64_t term_ns = now_ns();
	if (ending == BY_ITSELF)
		recording_allow_interrupt(recording);
	wait_for_sampler(job, recording, &recording->finished);
	recording_collect(recording);
	if (ending == BY_TERM)
		wait_for_job(job, recording, term_ns + TERM_PATIENCE_NS);
	return term_ns;
}

static void save(struct job *job, struct recording *recording)
{
	store_exit_status(job, recording);
	recording_save(recording, true);
}

// Waits for the command's end, or brings it about.
static void see_out(struct job *job, struct recording *recording)
{
	if (!job->ending)
		wait_for_job(job, recording, job->deadline_ns);
	if (!job->ending && !job->exited) {
		job->ending = EXIT_TIMED_OUT;
		announce(job, recording, BY_TIMEOUT);
	}
	if (job->ending)
		job_end_tree(job);
}

static int finish(struct job *job, struct recording *recording, enum ending ending)
{
	job->ending = ending == BY_TIMEOUT || ending == BY_STALL ? EXIT_TIMED_OUT
		      : ending == BY_FINDING			 ? EXIT_FINDING
								 : 0;
	int64_t term_ns = collect(job, recording, ending);
	// A command that has removed the output's folder may be about to make it again.
	bool had_status = job->exited,
	     can_save = had_status || output_find_folder(&recording->output, false);
	if (can_save) {
		save(job, recording);
	} else {
		profile_total_functions(recording->profile);
		profile_total_kernels(recording->profile);
		journal_file_keep(&recording->file);
	}
	if (job->ending)
		announce(job, recording, ending);
	recording_print_summary(recording, ending == BY_TERM	  ? "terminated"
					   : ending == BY_FINDING ? "finding"
					   : job->ending	  ? "timeout"
								  : NULL);
	if (ending != BY_ITSELF && ending != SAMPLER_STUCK && rank_self_is_one_of_several()) {
		struct timespec rest =
			timespec_of(term_ns + RANK_GRACE_NS / (job->ending ? 1 : 2) - now_ns());
		nanosleep(&rest, NULL);
	}
	see_out(job, recording);
	if (!can_save || (!had_status && job->exited && recording->output.dir_fd >= 0))
		save(job, recording);
	recording_deliver(recording);
	recording_print_place(recording);
	if (job->ending)
		return job->ending;
	if (recording->failed_on)
		return EXIT_FINDING;
	return recording->saved || job->exit_status ? job->exit_status : EXIT_RUN_FAILED;
}

static void describe_command(const struct settings *settings, struct text *out)
{
	for (char **word = settings->operands;
	     *word && (word == settings->operands || !settings->no_args); word++) {
		text_add(out, out->len ? " " : "");
		text_shell_word(out, *word);
	}
}

// In the folder that the outputs of all ranks have in common. NULL if there is no need for it.
static char *name_fellows_file(const struct settings *settings)
{
	if (settings->stall_timeout_ns == FOREVER || !rank_self_is_one_of_several())
		return NULL;
	const char *pattern = settings->output ?: "";
	const char *slash = memrchr(pattern, '/', strcspn(pattern, "%"));
	return must_format("%.*s.psamp-progress-%016" PRIx64,
			   slash ? (int)(slash + 1 - pattern) : 0, pattern, rank_job_of_self());
}

static int record(struct job *job, struct sampler_config *config)
{
	const struct settings *settings = job->settings;
	struct error err;
	scoped_text command = { 0 };
	describe_command(settings, &command);
	config->command = command.at;
	config->command_pid = job->pid;
	config->shim_channel = job->shim.channel[0] ? job->shim.channel : NULL;
	config->has_shim = job->shim.has_shim;
	config->has_layer = job->shim.has_layer;
	scoped_free char *fellows_path = name_fellows_file(settings);
	config->fellows_path = fellows_path;
	config->adopter_pid = job->parent_pid;
	config->inherited_cpu_ns = reaped_cpu_ns();
	vec_each(pid, &job->spared)
		vec_push(&config->not_adopted, *pid);
	scoped(recording_fini) struct recording recording;
	if (!recording_start(&recording, settings, sampler_new(config, &err),
			     path_base(settings->operands[0]), job->pid, &err)) {
		error_advise(&err, "the command was not run");
		return complain(&err, EXIT_RUN_FAILED);
	}
	int64_t start_ns = now_ns();
	int status = job_start(job);
	if (status) {
		recording_request_finish(&recording, true);
		recording_collect(&recording);
		recording_discard(&recording);
		return status;
	}
	sampler_command_started(recording.sampler, start_ns);
	status = finish(job, &recording, supervise(job, &recording));
	if (fellows_path)
		unlink(fellows_path);
	return status;
}

static bool check_usage(const struct settings *settings, struct error *err)
{
	scoped_text path = { 0 };
	if (!settings->operands[0])
		return fail(err, 0, "give a command to run, as in `psamp run -- ./app`");
	if (same_string(settings->output, "-"))
		return fail(
			err, 0,
			"`psamp run` cannot write to stdout, which is the command's; give -o a file");
	if (settings->catch_crash && settings->no_stop)
		return fail(err, 0, "--catch-crash stops threads, so it cannot go with --no-stop");
	if (settings->fail_on >> FINDING_CRASH & 1 && !settings->catch_crash)
		return fail(
			err, 0,
			"--fail-on crash needs --catch-crash, without which psamp sees no crash");
	if (settings->no_children && settings->stall_timeout_ns != FOREVER)
		return fail(
			err, 0,
			"--stall-timeout must see the children's progress, so it cannot go with --no-children");
	if (!settings->timeout_ns || !settings->stall_timeout_ns)
		return fail(
			err, 0,
			"a timeout of 0 would end the command at once; for none, give `forever`");
	return output_name_from(settings, "", 0, &path, err);
}

int run_main(const struct settings *settings)
{
	struct error err;
	scoped(sampler_config_fini) struct sampler_config config = { 0 };
	if (!check_usage(settings, &err) || !sampler_config_from(settings, &config, &err) ||
	    !sudo_prepare(settings, &err))
		return complain(&err, EXIT_RUN_FAILED);
	if (settings->list)
		return list_command(settings);
	scoped(job_fini) struct job job;
	if (!job_init(&job, settings, &err))
		return complain(&err, EXIT_RUN_FAILED);
	failure_guard(&job);
	procfs_raise_file_limit();
	printer_start();
	int status = sudo_is_wanted(settings) ? sudo_record_job(&job) : record(&job, &config);
	failure_unguard();
	if (!job.remote)
		sudo_hint_if_to_blame(settings,
				      job.exited && !job.exit_signal ? job.exit_status : 0);
	return job_exit(&job, status);
}
