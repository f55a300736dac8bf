#include "cli/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>

#include "cli/github.h"
#include "cli/options.h"
#include "cli/salvage.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "core/replay.h"
#include "core/verdict.h"
#include "report/look.h"
#include "report/ranks.h"
#include "report/summary.h"

#define PROGRESS_PERIOD_NS (400 * MILLISECOND)

// The journal of an earlier psamp, or of one that is running now, is never overwritten.
static bool create_journal(struct recording *recording, struct error *err)
{
	const struct output *output = &recording->output;
	if (output->dir_fd < 0) {
		recording->journal_fd = open_scratch();
		return true;
	}
	for (int attempt = 1; recording->journal_fd < 0; attempt++) {
		free(recording->journal_path);
		recording->journal_path =
			attempt == 1 ? must_format("%s.partial", output->path)
				     : must_format("%s.%d.partial", output->path, attempt);
		recording->journal_fd = openat(output->dir_fd, path_base(recording->journal_path),
					       O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		if (recording->journal_fd < 0 && errno != EEXIST)
			return fail(err, errno, "cannot write %s", recording->journal_path);
	}
	flock(recording->journal_fd,
	      LOCK_EX | LOCK_NB); // by which `recover` knows that it is in use
	return true;
}

bool recording_start(struct recording *recording, const struct settings *settings,
		     struct sampler *sampler, const char *path, struct error *err)
{
	*recording = (struct recording){
		.settings = settings,
		.text_fd = settings->command == RUN || same_string(path, "-") ? STDERR_FILENO
									      : STDOUT_FILENO,
		.sampler = sampler,
		.journal_fd = -1,
		.start_ns = now_ns(),
		.next_progress_ns = now_ns() + PROGRESS_PERIOD_NS,
	};
	bool good = !path || (output_open_for(settings, &recording->output, path, err) &&
			      create_journal(recording, err));
	journal_init(&recording->journal, recording->journal_fd);
	journal_flush(&recording->journal);
	if (good && recording->journal.write_errno)
		good = fail(err, recording->journal.write_errno, "cannot write %s", path);
	if (good && sampler_start(sampler, &recording->journal, err))
		return true;
	recording_discard(recording);
	recording_fini(recording);
	return false;
}

static bool meets_fail_on(const struct settings *settings, const struct profile *profile)
{
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS])
		if (settings->fail_on >> verdict_named(finding->kind) & 1)
			return true;
	return false;
}

static void print_findings(struct recording *recording, const struct profile *snapshot)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, snapshot);
	recording->failed_on |= meets_fail_on(recording->settings, snapshot);
	// Someone at a prompt, or who stopped a job, needs no telling while it goes on.
	const char *kind = look.findings.len ? look.findings.at[0]->kind : NULL;
	if (recording->settings->command == DUMP ||
	    (recording->settings->command == RUN &&
	     (same_string(kind, "waiting") || same_string(kind, "stopped"))))
		return;
	bool colour = wants_colour(recording->settings, recording->text_fd);
	scoped_text text = { 0 };
	write_findings(&text, &look, colour);
	text_add(&recording->printed_verdict, text_string(&text));
	if (same_string(kind, "crash"))
		write_stacks(&text, &look, colour);
	print_text(recording->text_fd, &text);
}

static void print_dump(const struct recording *recording, struct profile *snapshot)
{
	scoped_text text = { 0 };
	profile_find_odd_ranks(snapshot);
	profile_filter(snapshot, &recording->settings->filter);
	write_dump_text(&text, snapshot, wants_colour(recording->settings, STDERR_FILENO));
	print_text(STDERR_FILENO, &text);
}

static void update_progress(struct recording *recording)
{
	struct sampler_status status = sampler_status(recording->sampler);
	int64_t now = now_ns();
	recording->stuck |= status.stuck;
	if (recording->settings->quiet || now < recording->next_progress_ns)
		return;
	recording->next_progress_ns = now + PROGRESS_PERIOD_NS;
	if (recording->looked)
		show_progress(false, "psamp: looking up names");
	else
		show_progress(recording->settings->command == RUN,
			      "psamp: %" PRId64 " s, %" PRId64 " thread%s, %" PRId64 " stacks",
			      (now - recording->start_ns) / SECOND, status.threads,
			      plural(status.threads), status.samples);
}

bool recording_wait(struct recording *recording, int other_fd, int64_t deadline_ns,
		    struct sampler_event *event)
{
	if (!sampler_next_event(recording->sampler, event)) {
		struct pollfd fds[] = { { sampler_event_fd(recording->sampler), POLLIN, 0 },
					{ other_fd, POLLIN, 0 } };
		struct timespec timeout =
			timespec_of(MIN(deadline_ns - now_ns(), SAMPLER_POLL_MS * MILLISECOND));
		if (ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL) == 0)
			update_progress(recording);
		return false;
	}
	scoped_profile *snapshot = event->snapshot;
	if (event->kind == EVENT_FINDING)
		print_findings(recording, snapshot);
	else if (event->kind == EVENT_IDLE)
		recording->failed_on |= profile_find_odd_ranks(snapshot);
	else if (event->kind == EVENT_DUMP)
		print_dump(recording, snapshot);
	else if (event->kind == EVENT_JOURNAL_FAILED)
		say("cannot write the journal: %s; the target runs on, and psamp keeps what it can in memory",
		    strerror(event->errnum));
	recording->looked |= event->kind == EVENT_LOOKED;
	recording->finished |= event->kind == EVENT_FINISHED;
	return true;
}

// The sampling thread may yet wake and write, so only what is on disk is read.
static struct profile *salvage(struct recording *recording)
{
	struct journal on_disk = { .fd = -1 };
	struct error ignored;
	journal_init_existing(&on_disk, recording->journal_fd, "", &ignored);
	struct profile *profile =
		salvage_journal(&on_disk, recording->output.path ?: "the dump", NULL);
	profile_diagnose(profile, "sampler-blocked", 1, SAMPLER_STUCK_MESSAGE);
	say(SAMPLER_STUCK_MESSAGE);
	return profile;
}

void recording_collect(struct recording *recording)
{
	struct sampler_event event;
	while (!recording->finished && !recording->stuck)
		recording_wait(recording, -1, FOREVER, &event);
	if (recording->finished) {
		sampler_free(recording->sampler);
		recording->profile = journal_replay(&recording->journal);
	} else {
		recording->profile = salvage(recording);
	}
	recording->sampler = NULL;
	profile_find_odd_ranks(recording->profile);
	recording->failed_on |= meets_fail_on(recording->settings, recording->profile);
	profile_filter(recording->profile, &recording->settings->filter);
}

static void add_recovery_advice(struct text *out, const struct recording *recording)
{
	text_add(out, "the recording is kept; finish with `psamp recover ");
	text_shell_word(out, recording->journal_path);
	text_char(out, '`');
}

static struct {
	struct text message;
	const struct output *output;
} interruption;

static void on_interrupt(int signal)
{
	unlinkat(interruption.output->dir_fd, interruption.output->temporary, 0);
	if (write(STDERR_FILENO, interruption.message.at, interruption.message.len) < 0)
		_exit(128 + signal);
	raise(signal);
}

static void set_interrupt_blocked(int how)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	// One that came before this is the reason for finishing, not a second thought.
	if (how == SIG_UNBLOCK)
		sigtimedwait(&set, NULL, &(struct timespec){ 0 });
	pthread_sigmask(how, &set, NULL);
}

void recording_allow_interrupt(struct recording *recording)
{
	if (!recording->journal_path)
		return;
	scoped_text advice = { 0 };
	add_recovery_advice(&advice, recording);
	interruption.output = &recording->output;
	text_truncate(&interruption.message, 0);
	text_add(&interruption.message, "\npsamp: interrupted; ");
	text_printable(&interruption.message, advice.at);
	text_char(&interruption.message, '\n');
	sigaction(SIGINT,
		  &(struct sigaction){ .sa_handler = on_interrupt, .sa_flags = SA_RESETHAND },
		  NULL);
	set_interrupt_blocked(SIG_UNBLOCK);
}

void recording_discard(struct recording *recording)
{
	if (recording->journal_path && recording->journal_fd >= 0)
		unlinkat(recording->output.dir_fd, path_base(recording->journal_path), 0);
	free(recording->journal_path);
	recording->journal_path = NULL;
}

bool recording_save(struct recording *recording)
{
	struct error err;
	if (!recording->settings->quiet && now_ns() >= recording->start_ns + PROGRESS_PERIOD_NS)
		show_progress(false, "psamp: writing %s", recording->output.path);
	bool saved = output_write(&recording->output, recording->profile,
				  (enum view)recording->settings->view, &err);
	set_interrupt_blocked(SIG_BLOCK);
	clear_progress();
	if (saved) {
		recording_discard(recording);
		return true;
	}
	scoped_text advice = { 0 };
	if (recording->journal_path)
		add_recovery_advice(&advice, recording);
	say("%s%s%s", err.text, advice.len ? "; " : "", text_string(&advice));
	return false;
}

void recording_print_summary(struct recording *recording, bool saved, const char *cut_short_by)
{
	bool with_stacks = cut_short_by;
	const struct settings *settings = recording->settings;
	scoped(look_fini) struct look look;
	look_init_last(&look, recording->profile);
	struct summary_options options = { .full = settings->verbose,
					   .with_stacks = with_stacks,
					   .colour = wants_colour(settings, recording->text_fd) };
	scoped_text text = { 0 }, verdict = { 0 };
	write_verdict(&verdict, &look, options.colour);
	// A finding is told once. The headline is enough to know it by.
	text_truncate(&verdict, strcspn(verdict.at, "\n"));
	options.without_verdict = strstr(text_string(&recording->printed_verdict), verdict.at) &&
				  look.findings.len == 1;
	if (!settings->quiet || with_stacks)
		write_summary(&text, recording->profile, options);
	else if (!options.without_verdict)
		write_findings(&text, &look, options.colour);
	if (saved && !settings->quiet && !same_string(recording->output.path, "-"))
		write_where_saved(&text, recording->output.path);
	print_text(recording->text_fd, &text);
	github_report(recording->profile, cut_short_by);
}

void recording_fini(struct recording *recording)
{
	text_fini(&recording->printed_verdict);
	text_fini(&interruption.message);
	profile_drop(&recording->profile);
	output_close(&recording->output);
	free(recording->journal_path);
	recording->journal_path = NULL;
	if (recording->stuck)
		return;
	sampler_free(recording->sampler);
	recording->sampler = NULL;
	journal_fini(&recording->journal);
	fd_drop(&recording->journal_fd);
}
