#include "cli/recording.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>

#include "cli/failure.h"
#include "cli/flight.h"
#include "cli/github.h"
#include "cli/linger.h"
#include "cli/printer.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "core/verdict.h"
#include "report/analysis/repeats.h"
#include "report/producer/producer.h"
#include "report/text/look_text.h"
#include "report/text/rank_findings.h"
#include "report/text/summary.h"

#define PROGRESS_PERIOD_NS (400 * MILLISECOND)
#define MAX_UNREAD_BYTES (64 * MIB)

static void start_producer(struct recording *recording)
{
	struct error trouble;
	if (recording->settings->perfetto_backend == PERFETTO_SYSTEM &&
	    !producer_start(recording->file.fd, &recording->producer, &trouble))
		say("%s", trouble.text);
	recording->is_followed = recording->producer;
	recording->journal.is_followed = &recording->is_followed;
}

bool recording_start(struct recording *recording, const struct settings *settings,
		     struct sampler *sampler, const char *name, int pid, struct error *err)
{
	*recording = (struct recording){
		.settings = settings,
		.text_fd = settings->command == RUN || settings->self_traced ||
					   (name && same_string(settings->output, "-"))
				   ? STDERR_FILENO
				   : STDOUT_FILENO,
		.sampler = sampler,
		.file = NO_JOURNAL_FILE,
		.start_ns = now_ns(),
		.next_progress_ns = now_ns() + PROGRESS_PERIOD_NS,
	};
	failure_guard_recording(recording);
	scoped_text named = { 0 };
	recording->flight = name ? flight_new(recording, name, pid, &named) : NULL;
	const char *path = named.at;
	bool good = (!path || output_open_for(settings, &recording->output, path, err)) &&
		    journal_file_create(&recording->file, path ? &recording->output : NULL, err);
	journal_init(&recording->journal, recording->file.fd);
	journal_flush(&recording->journal);
	if (good && recording->journal.write_errno)
		good = fail(err, recording->journal.write_errno, "cannot write %s", path);
	if (good)
		start_producer(recording);
	if (good && sampler_start(sampler, &recording->journal, err))
		return true;
	recording_discard(recording);
	recording_fini(recording);
	return false;
}

// Someone at a prompt, or who stopped a job, needs no telling while it goes on.
static bool is_urgent(const struct recording *recording, const struct finding_row *finding)
{
	enum verdict kind = verdict_named(finding->kind);
	return finding->certainty != CERTAINTY_POSSIBLE && recording->settings->command != DUMP &&
	       ((recording->settings->command != RUN && !recording->settings->self_traced) ||
		(kind != VERDICT_WAITING && kind != VERDICT_STOPPED));
}

static void print_findings(struct recording *recording, const struct profile *profile)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	recording->failed_on |= meets_fail_on(recording->settings, profile);
	repeats_drop(&recording->told, &look);
	size_t kept = 0;
	bool has_crash = false;
	vec_each(finding, &look.findings) {
		if (!is_urgent(recording, *finding))
			continue;
		repeats_add(&recording->told, profile, *finding);
		repeats_add(&recording->ever_told, profile, *finding);
		has_crash |= verdict_named((*finding)->kind) == FINDING_CRASH;
		look.findings.at[kept++] = *finding;
	}
	look.findings.len = kept;
	if (!kept)
		return;
	bool colour = wants_colour(recording->settings, recording->text_fd);
	scoped_text text = { 0 };
	write_findings(&text, &look, colour);
	if (has_crash)
		write_stacks(&text, &look,
			     (struct look_style){ colour, recording->settings->verbose });
	print_text(recording->text_fd, &text);
}

static void print_dump(struct recording *recording, struct profile *profile)
{
	bool drops = printer_backlog() > MAX_UNREAD_BYTES;
	if (drops && !recording->drops_dumps)
		say("dumps are left out here, since the earlier ones had not been read");
	recording->drops_dumps = drops;
	if (drops)
		return;
	scoped_text text = { 0 };
	profile_compare_ranks(profile);
	apply_filters(recording->settings, profile);
	write_dump_text(&text, profile,
			(struct look_style){ wants_colour(recording->settings, STDERR_FILENO),
					     recording->settings->verbose });
	print_text(STDERR_FILENO, &text);
}

static void update_progress(struct recording *recording)
{
	struct sampler_status status = sampler_status(recording->sampler);
	int64_t now = now_ns();
	recording->stuck |= status.stuck;
	if (recording->settings->quiet || recording->settings->self_traced ||
	    now < recording->next_progress_ns)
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

static const struct recording *interruptible;

static void on_interrupt(int signal)
{
	output_abandon(&interruptible->output);
	printer_settle();
	write_briefly(STDERR_FILENO, interruptible->interruption.at,
		      interruptible->interruption.len);
	raise(signal);
}

// Follows the journal to wherever it is now.
static void update_interruption(struct recording *recording)
{
	sigset_t before;
	signals_mask(SIG_BLOCK, SIGINT, &before);
	scoped_text advice = { 0 };
	journal_file_advise(&recording->file, &advice);
	text_truncate(&recording->interruption, 0);
	text_add(&recording->interruption, "\npsamp: interrupted; ");
	text_printable(&recording->interruption, advice.at);
	text_char(&recording->interruption, '\n');
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool recording_wait(struct recording *recording, int other_fd, int64_t deadline_ns,
		    struct sampler_event *event)
{
	journal_file_tend(&recording->file);
	flight_tend(recording->flight);
	if (recording->file.spare_fd >= 0)
		recording->is_followed = true;
	if (interruptible && recording->file.spare_fd >= 0)
		update_interruption(recording);
	if (!sampler_next_event(recording->sampler, event)) {
		struct pollfd fds[] = { { sampler_event_fd(recording->sampler), POLLIN, 0 },
					{ other_fd, POLLIN, 0 } };
		deadline_ns = MIN(deadline_ns, sampler_poll_until_ns(recording->sampler));
		// A copy of the journal is made a step at a time.
		if (recording->file.spare_fd >= 0 ||
		    flight_needs_tending(recording->flight, deadline_ns))
			deadline_ns = MIN(deadline_ns, now_ns() + SAMPLER_POLL_MS * MILLISECOND);
		struct timespec timeout = timespec_of(deadline_ns - now_ns());
		if (ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL) == 0)
			update_progress(recording);
		return false;
	}
	struct profile *profile = event->profile;
	if (event->kind == EVENT_FINDING)
		print_findings(recording, profile);
	else if (event->kind == EVENT_IDLE)
		recording->failed_on |= ((profile_compare_ranks(profile) |
					  (uint32_t)event->has_dead_rank << FINDING_DEAD_RANK) &
					 recording->settings->fail_on) != 0;
	else if (event->kind == EVENT_RECOVERED)
		map_fini(&recording->told);
	else if (event->kind == EVENT_STALLED)
		recording->stalled = *event;
	else if (event->kind == EVENT_DUMP)
		print_dump(recording, profile);
	else if (event->kind == EVENT_JOURNAL_FAILED)
		say("cannot write the journal: %s; the target runs on, and psamp keeps what it can in memory",
		    strerror(event->errnum));
	flight_note_event(recording->flight, event);
	profile_drop(&event->profile);
	recording->looked |= event->kind == EVENT_LOOKED;
	recording->finished |= event->kind == EVENT_FINISHED;
	return true;
}

// The sampling thread may yet wake and write, so only what is on disk is read.
static struct profile *salvage(struct recording *recording)
{
	struct journal on_disk = { .fd = -1 };
	struct error ignored;
	journal_init_existing(&on_disk, recording->file.fd, "", &ignored);
	struct profile *profile = flight_last_profile(recording->flight, &on_disk,
						      recording->output.path ?: "the dump");
	profile_diagnose(profile, "sampler-blocked", 1, SAMPLER_STUCK_MESSAGE);
	say(SAMPLER_STUCK_MESSAGE);
	return profile;
}

void recording_request_finish(struct recording *recording, bool command_has_exited)
{
	flight_land(recording->flight);
	sampler_request_finish(recording->sampler, command_has_exited);
}

void recording_collect(struct recording *recording)
{
	struct sampler_event event;
	while (!recording->finished && !recording->stuck)
		recording_wait(recording, -1, FOREVER, &event);
	producer_request_finish(recording->producer);
	if (recording->finished) {
		if (!recording->settings->self_traced) {
			sampler_free(recording->sampler);
			recording->sampler = NULL;
		}
		// What the sampler has freed is in a heap of its own, which this thread cannot use.
		if (recording->flight && recording->journal.written > MIB)
			malloc_trim(0);
		recording->profile =
			flight_last_profile(recording->flight, &recording->journal, NULL);
	} else {
		recording->profile = salvage(recording);
		recording->sampler = NULL;
	}
	producer_finish(&recording->producer, recording->profile);
	profile_compare_ranks(recording->profile);
	recording->failed_on |= meets_fail_on(recording->settings, recording->profile);
	apply_filters(recording->settings, recording->profile);
}

void recording_allow_interrupt(struct recording *recording)
{
	if (recording->output.dir_fd < 0)
		return;
	update_interruption(recording);
	interruptible = recording;
	sigaction(SIGINT,
		  &(struct sigaction){ .sa_handler = on_interrupt, .sa_flags = SA_RESETHAND },
		  NULL);
	// One that came before this is the reason for finishing, not a second thought.
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigtimedwait(&set, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

void recording_discard(struct recording *recording)
{
	journal_file_remove(&recording->file);
	flight_discard(recording->flight);
}

// `err` is NULL if the output is whole.
static void conclude(struct recording *recording, const struct error *err)
{
	recording->saved = !err;
	if (recording->saved) {
		recording_discard(recording);
		return;
	}
	scoped_text advice = { 0 };
	journal_file_advise(&recording->file, &advice);
	say("%s; %s", err->text, advice.at);
}

static void advance_delivery(struct recording *recording, void (*send)(struct delivery *))
{
	struct delivery *delivery = &recording->delivery;
	if (!delivery->pending)
		return;
	send(delivery);
	struct error err;
	error_set(&err, delivery->errnum, "cannot write %s", recording->output.path);
	if (!delivery->pending)
		conclude(recording, delivery->errnum ? &err : NULL);
}

void recording_save(struct recording *recording, bool may_create_folder)
{
	struct error err;
	struct output *output = &recording->output;
	enum view view = view_from(recording->settings);
	if (!recording->settings->quiet && now_ns() >= recording->start_ns + PROGRESS_PERIOD_NS)
		show_progress(false, "psamp: writing %s", output->path);
	bool is_stream = output->dir_fd < 0;
	if (!is_stream)
		output_find_folder(output, may_create_folder);
	bool good = is_stream ? delivery_start(&recording->delivery, output, recording->profile,
					       view, &err)
			      : output_write(output, recording->profile, view, &err);
	signals_mask(SIG_BLOCK, SIGINT, NULL);
	clear_progress();
	// The output may go to the same place as the text before it.
	if (is_stream)
		printer_settle();
	if (is_stream && good)
		advance_delivery(recording, delivery_continue);
	else if (!good && recording->saved && !output_is_missing(output))
		say("%s; it stays as it was first written, without the command's status", err.text);
	else
		conclude(recording, good ? NULL : &err);
}

void recording_tend(struct recording *recording)
{
	// A command that outlives a TERM can still clean the folder.
	if (recording->saved && output_is_missing(&recording->output)) {
		struct error err;
		error_set(&err, 0, "%s is gone, and is written again when the command ends",
			  recording->output.path);
		conclude(recording, &err);
	}
	journal_file_tend(&recording->file);
	advance_delivery(recording, delivery_continue);
}

void recording_deliver(struct recording *recording)
{
	advance_delivery(recording, delivery_wait);
	if (!recording->delivery.pending)
		return;
	scoped_text advice = { 0 };
	journal_file_advise(&recording->file, &advice);
	const char *name = recording->file.name;
	bool goes_on = delivery_leave(&recording->delivery, *name ? name : NULL);
	say("%s is not being read%s %s", recording->output.path,
	    goes_on ? ", so the rest is sent in the background; until that is through," : ";",
	    advice.at);
}

void recording_print_place(struct recording *recording)
{
	if (!recording->saved || same_string(recording->output.path, "-"))
		return;
	scoped_text place = { 0 }, line = { 0 };
	output_current_path(&recording->output, &place);
	if (same_string(place.at, recording->printed_place.at))
		return;
	text_truncate(&recording->printed_place, 0);
	text_add(&recording->printed_place, place.at);
	write_where_saved(&line, place.at);
	if (!recording->settings->quiet)
		print_text(recording->text_fd, &line);
	else if (!same_string(place.at, recording->output.path))
		say("the folder of %s has changed; wrote %s", recording->output.path, place.at);
}

void recording_print_summary(struct recording *recording, const char *cut_short_by)
{
	bool with_stacks = cut_short_by;
	const struct settings *settings = recording->settings;
	struct summary_options options = { .full = settings->verbose,
					   .with_stacks = with_stacks,
					   .told = &recording->told,
					   .ever_told = &recording->ever_told,
					   .colour = wants_colour(settings, recording->text_fd) };
	scoped_text text = { 0 };
	// A rewritten program has ended by now, and its user is back at the prompt.
	bool has_summary =
		(!settings->quiet && (!settings->self_traced || settings->verbose)) || with_stacks;
	if (has_summary) {
		write_summary(&text, recording->profile, options);
	} else {
		scoped(look_fini) struct look look;
		look_init_last(&look, recording->profile);
		repeats_drop(&recording->told, &look);
		if (look.findings.len)
			write_findings(&text, &look, options.colour);
	}
	print_text(recording->text_fd, &text);
	if (!has_summary)
		say_harms(recording->profile);
	recording_print_place(recording);
	github_report(recording->profile, cut_short_by);
}

void recording_fini(struct recording *recording)
{
	producer_finish(&recording->producer, NULL);
	map_fini(&recording->told);
	map_fini(&recording->ever_told);
	text_fini(&recording->printed_place);
	text_fini(&recording->interruption);
	profile_drop(&recording->profile);
	if (!recording->stuck) {
		flight_free(recording->flight);
		recording->flight = NULL;
		sampler_free(recording->sampler);
		recording->sampler = NULL;
		journal_fini(&recording->journal);
		journal_file_close(&recording->file);
	}
	failure_guard_recording(NULL);
	output_close(&recording->output);
}
