#include "cli/flight.h"

#include <fcntl.h>

#include "cli/saver.h"
#include "cli/shelf.h"
#include "cli/terminal.h"
#include "report/analysis/period.h"
#include "report/analysis/repeats.h"
#include "report/analysis/window.h"
#include "report/producer/producer.h"

#define RETRY_NS (10 * SECOND)

// A period that has ended.
struct past {
	struct journal *journal; // NULL if there is none
	struct journal_file file;
};

struct flight {
	struct recording *recording;
	const struct settings *settings;
	struct shelf shelf;
	int64_t next_turn_ns, sampling_end_ns;
	int64_t finding_ns;	       // when the last one was to be saved
	enum occasion wanted, serving; // the second is none while nothing is under way
	bool is_landing, has_shelved_last;
	int folder_fd; // of the output, for the shelf

	struct journal_file next_file; // while the sampler is asked to turn
	struct output output;	       // the next period's; then the one that is being written
	struct journal *so_far;
	int64_t so_far_ns;
	struct saving saving;
	bool is_saving;

	// With --keep alone. With --rotate, `earlier` lasts only until its zip is written.
	struct past earlier;
	bool must_retry; // that zip could not be written, and the journal is not all on disk either
	struct profile *findings;
	struct profile_list looks; // that have yet to be added to those
	struct output store;
	struct map known_findings; // in the way of report/analysis/repeats.h
};

static bool rotates(const struct flight *flight)
{
	return flight->settings->rotate_ns != FOREVER;
}

static int64_t period_ns(const struct flight *flight)
{
	return MIN(flight->settings->rotate_ns, flight->settings->keep_ns);
}

struct flight *flight_new(struct recording *recording, const char *name, int pid, struct text *path)
{
	struct flight *flight = must_calloc(1, sizeof(*flight));
	flight->recording = recording;
	flight->settings = recording->settings;
	flight->shelf = (struct shelf){ flight->settings, must_strdup(name), .target_pid = pid };
	int64_t first_ns = time_after(now_ns(), flight->settings->delay_ns),
		duration_ns = flight->settings->duration_ns;
	flight->next_turn_ns = time_after(first_ns, period_ns(flight));
	flight->sampling_end_ns = time_after(first_ns, duration_ns < 0 ? FOREVER : duration_ns);
	flight->earlier.file = flight->next_file = NO_JOURNAL_FILE;
	struct error ignored;
	if (rotates(flight))
		shelf_name(&flight->shelf, OCCASION_PERIOD, path);
	else
		output_name_from(flight->settings, name, pid, path, &ignored);
	flight->folder_fd = -1;
	return flight;
}

static void drop_earlier(struct flight *flight)
{
	journal_free(flight->earlier.journal);
	journal_file_close(&flight->earlier.file);
	flight->earlier = (struct past){ .file = NO_JOURNAL_FILE };
}

static void shelve(struct flight *flight, const struct output *output, enum occasion occasion,
		   int64_t end_ns)
{
	// The folder may have been made anew.
	if (flight->folder_fd < 0)
		flight->folder_fd = fcntl(output->dir_fd, F_DUPFD_CLOEXEC, 0);
	else
		dup3(output->dir_fd, flight->folder_fd, O_CLOEXEC);
	shelf_add(&flight->shelf, flight->folder_fd, path_base(output->path), occasion,
		  MIN(end_ns, flight->sampling_end_ns));
}

static void tell_written(const struct flight *flight)
{
	const char *path = flight->output.path;
	if (flight->serving == OCCASION_FINDING || flight->serving == OCCASION_STALL)
		say("wrote what led up to %s to %s",
		    flight->serving == OCCASION_STALL ? "a long stall" : "that finding", path);
	else if (flight->serving == OCCASION_SIGNAL || !flight->settings->quiet)
		say("wrote %s; the recording goes on", path);
}

static bool has_unwritten_period(const struct flight *flight)
{
	return rotates(flight) && flight->earlier.journal->pending.len;
}

static void tell_failure(struct flight *flight)
{
	scoped_text advice = { 0 };
	if (has_unwritten_period(flight)) {
		text_add(&advice,
			 "the end of that period is lost, since its journal is not whole either");
	} else if (rotates(flight)) {
		journal_file_advise(&flight->earlier.file, &advice);
		shelf_add(&flight->shelf, AT_FDCWD, flight->earlier.file.name, flight->serving,
			  MIN(flight->so_far_ns, flight->sampling_end_ns));
	}
	say("%s; %s", flight->saving.err.text, advice.at ?: "the recording goes on");
}

static void put_off_saving(struct flight *flight)
{
	if (!flight->must_retry)
		say("%s; psamp keeps that period in memory and tries again, and the current one goes on until then",
		    flight->saving.err.text);
	flight->must_retry = true;
	flight->next_turn_ns = now_ns() + MIN(period_ns(flight), RETRY_NS);
}

static void end_saving(struct flight *flight)
{
	saving_wait(&flight->saving);
	flight->is_saving = false;
	if (!flight->saving.is_written && !flight->is_landing && has_unwritten_period(flight)) {
		put_off_saving(flight);
		return;
	}
	if (flight->saving.is_written) {
		tell_written(flight);
		shelve(flight, &flight->output, flight->serving, flight->so_far_ns);
	} else if (flight->saving.kept.current) {
		tell_failure(flight);
	}
	if (rotates(flight) && flight->saving.is_written)
		journal_file_remove(&flight->earlier.file);
	if (rotates(flight))
		drop_earlier(flight);
	journal_free(flight->so_far);
	output_close(&flight->output);
	flight->so_far = NULL;
	flight->must_retry = false;
	flight->serving = OCCASION_NONE;
}

static void open_store(struct flight *flight)
{
	const struct recording *recording = flight->recording;
	if (flight->store.path || !flight->looks.len || !*recording->file.wanted)
		return;
	scoped_free char *path = kept_path(recording->file.wanted, KEPT_FINDINGS);
	output_open_beside(&flight->store, &recording->output, path_base(path));
	flight->store.format = FORMAT_ZIP;
}

// `current` may be NULL, if there are only findings to store or a producer to finish.
static void begin_saving(struct flight *flight, const struct journal *current,
			 struct producer *producer)
{
	open_store(flight);
	flight->saving = (struct saving){
		flight->settings,
		{ rotates(flight) ? NULL : flight->earlier.journal, current,
		  .most_stacks = flight->settings->most_stacks },
		&flight->output,
		rotates(flight),
		producer,
		flight->looks,
		&flight->findings,
		.store = flight->store.path ? &flight->store : NULL,
	};
	flight->looks = (struct profile_list){ 0 };
	flight->is_saving = true;
	saving_start(&flight->saving);
}

static void open_output(struct flight *flight, enum occasion occasion)
{
	scoped_text path = { 0 };
	shelf_name(&flight->shelf, occasion, &path);
	output_open_beside(&flight->output, &flight->recording->output, path_base(path.at));
}

static void ask_to_turn(struct flight *flight)
{
	struct recording *recording = flight->recording;
	bool is_on_time = flight->serving == OCCASION_PERIOD &&
			  now_ns() - flight->next_turn_ns < period_ns(flight) / 10;
	// With --keep alone, no period may be shorter than what is promised.
	flight->next_turn_ns = (is_on_time && rotates(flight) ? flight->next_turn_ns : now_ns()) +
			       period_ns(flight);
	output_find_folder(&recording->output, false);
	if (rotates(flight)) {
		open_output(flight, OCCASION_PERIOD);
		journal_file_create_next(&flight->next_file, &flight->output);
	} else {
		journal_file_succeed(&recording->file, &flight->earlier.file, &flight->next_file,
				     &recording->output);
		drop_earlier(flight);
	}
	sampler_request_journal(recording->sampler, flight->next_file.fd);
}

static void turn(struct flight *flight, struct journal *past)
{
	struct recording *recording = flight->recording;
	flight->earlier = (struct past){ past, recording->file };
	recording->file = flight->next_file;
	flight->next_file = NO_JOURNAL_FILE;
	struct producer *producer = recording->producer;
	producer_request_finish(producer);
	struct error ignored;
	recording->is_followed = producer;
	if (producer)
		producer_start(recording->file.fd, &recording->producer, &ignored);
	if (rotates(flight)) {
		struct output next = flight->output;
		flight->output = recording->output;
		recording->output = next;
	} else {
		flight->next_turn_ns = now_ns() + period_ns(flight);
	}
	begin_saving(flight, rotates(flight) ? past : NULL, producer);
}

static void retry(struct flight *flight)
{
	journal_flush(flight->earlier.journal);
	begin_saving(flight, flight->earlier.journal, NULL);
}

// Once -d is over, later periods would only push out those with samples.
static void begin_next(struct flight *flight)
{
	bool is_due = now_ns() >= flight->next_turn_ns && now_ns() < flight->sampling_end_ns;
	if (!flight->wanted && !is_due)
		return;
	flight->serving = flight->wanted ?: OCCASION_PERIOD;
	flight->wanted = OCCASION_NONE;
	if (rotates(flight) || flight->serving == OCCASION_PERIOD)
		ask_to_turn(flight);
	else
		sampler_request_journal(flight->recording->sampler, -1);
}

void flight_tend(struct flight *flight)
{
	if (!flight)
		return;
	if (flight->is_saving && flight->saving.is_done)
		end_saving(flight);
	if (flight->earlier.journal)
		journal_file_tend(&flight->earlier.file);
	if (flight->must_retry && !flight->is_saving && now_ns() >= flight->next_turn_ns)
		retry(flight);
	if (!flight->serving && !flight->is_landing)
		begin_next(flight);
}

bool flight_needs_tending(const struct flight *flight, int64_t before_ns)
{
	return flight && (flight->serving || flight->is_saving || flight->next_turn_ns < before_ns);
}

// A finding is what the shelf keeps longest with --rotate, where one zip serves all that ask.
static void want(struct flight *flight, enum occasion occasion)
{
	bool keeps_finding = rotates(flight) && MIN(flight->wanted, occasion) == OCCASION_FINDING;
	flight->wanted = keeps_finding ? OCCASION_FINDING : MAX(flight->wanted, occasion);
}

void flight_ask_to_save(struct flight *flight)
{
	if (flight)
		want(flight, OCCASION_SIGNAL);
}

// Each period finds again what lasts.
static void note_findings(struct flight *flight, struct profile **look)
{
	bool is_new = false, counts = false;
	table_each(finding_row, finding, &(*look)->tables[TABLE_FINDINGS]) {
		if (repeats_has(&flight->known_findings, *look, finding))
			continue;
		is_new = true;
		if (finding->certainty == CERTAINTY_POSSIBLE)
			continue;
		counts = true;
		repeats_add(&flight->known_findings, *look, finding);
	}
	if (counts) {
		want(flight, OCCASION_FINDING);
		flight->finding_ns = now_ns();
	}
	if (is_new && !rotates(flight)) {
		vec_push(&flight->looks, *look);
		*look = NULL;
	}
}

static void take_journal(struct flight *flight, struct journal *journal)
{
	flight->so_far_ns = now_ns();
	if (flight->next_file.fd >= 0) {
		turn(flight, journal);
		return;
	}
	flight->so_far = journal;
	open_output(flight, flight->serving);
	begin_saving(flight, journal, NULL);
}

void flight_note_event(struct flight *flight, struct sampler_event *event)
{
	if (flight && event->kind == EVENT_JOURNAL_SO_FAR) {
		take_journal(flight, event->journal);
		event->journal = NULL;
	}
	if (!flight || period_ns(flight) == FOREVER)
		return;
	if (event->kind == EVENT_FINDING) {
		note_findings(flight, &event->profile);
	} else if (event->kind == EVENT_RECOVERED) {
		map_fini(&flight->known_findings);
	} else if (event->kind == EVENT_LONG_STALL && flight->finding_ns < event->since_ns) {
		want(flight, OCCASION_STALL);
	}
}

void flight_land(struct flight *flight)
{
	if (flight)
		flight->is_landing = true;
}

struct profile *flight_last_profile(struct flight *flight, const struct journal *journal,
				    const char *salvaged)
{
	if (!flight)
		return kept_join(&(struct kept){ .current = journal, .salvaged = salvaged });
	flight->is_landing = true;
	if (flight->must_retry && !flight->is_saving)
		retry(flight);
	if (flight->is_saving)
		end_saving(flight);
	vec_each(look, &flight->looks)
		kept_add_finding(&flight->findings, *look);
	flight->looks.len = 0;
	struct profile *profile =
		kept_join(&(struct kept){ flight->earlier.journal, journal, flight->findings,
					  flight->settings->most_stacks, .salvaged = salvaged });
	struct span span = profile_span(profile);
	int64_t keep_ns = flight->settings->keep_ns;
	span.end_ns -= MAX(now_ns() - flight->sampling_end_ns, 0);
	if (rotates(flight))
		profile_start_with_period(profile);
	else if ((span.end_ns - span.start_ns) / 2 > keep_ns)
		profile_keep_window(profile, span.end_ns - 2 * keep_ns, FOREVER);
	return profile;
}

void flight_discard(struct flight *flight)
{
	if (!flight)
		return;
	journal_file_remove(&flight->earlier.file);
	if (flight->store.path)
		unlinkat(flight->store.dir_fd, path_base(flight->store.path), 0);
	if (rotates(flight) && flight->recording->saved && !flight->has_shelved_last)
		shelve(flight, &flight->recording->output, OCCASION_PERIOD, now_ns());
	flight->has_shelved_last = true;
}

void flight_free(struct flight *flight)
{
	if (!flight)
		return;
	if (flight->is_saving)
		end_saving(flight);
	drop_earlier(flight);
	journal_file_close(&flight->next_file);
	output_close(&flight->output);
	output_close(&flight->store);
	vec_each(look, &flight->looks)
		profile_free(*look);
	vec_fini(&flight->looks);
	profile_free(flight->findings);
	map_fini(&flight->known_findings);
	shelf_fini(&flight->shelf);
	fd_drop(&flight->folder_fd);
	free(flight);
}
