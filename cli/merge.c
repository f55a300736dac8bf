#include "report/merge/merge.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "cli/options.h"
#include "cli/salvage.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "report/merge/rocprof_files.h"
#include "report/store/zip.h"
#include "report/text/summary.h"
#include "sampler/proc/procfs.h"
#include "symbolize/names/demangle.h"

// By its content where it has any, so that a damaged zip is still told as one.
static bool is_recording(const char *path)
{
	char magic[3] = "";
	scoped_fd fd = open_regular(AT_FDCWD, path);
	read_at(fd, magic, sizeof(magic) - 1, 0);
	return same_string(magic, "PK") || ends_with(path, ".zip") || ends_with(path, ".partial");
}

static bool is_folder(const char *path)
{
	struct stat st;
	return stat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

struct found_journal {
	int fd;
	char *name;
};

struct inputs {
	struct merge *merge;
	size_t recordings, traces;
	VEC(struct found_journal) journals;
	struct rocprof_files rocprof;
};

static void inputs_fini(struct inputs *inputs)
{
	vec_each(journal, &inputs->journals) {
		close(journal->fd);
		free(journal->name);
	}
	vec_fini(&inputs->journals);
	rocprof_files_fini(&inputs->rocprof);
}

static bool add_recording(struct archive *archive, void *context, struct error *err)
{
	struct inputs *inputs = context;
	scoped_profile *profile = zip_read_profile(archive, err);
	inputs->recordings++;
	return profile && merge_add_recording(inputs->merge, profile, archive_name(archive), err);
}

static void keep_journal(int fd, const char *name, void *inputs)
{
	vec_push(&((struct inputs *)inputs)->journals, { fd, must_strdup(name) });
}

// A launcher may kill a rank's psamp before it has made its zip, or even begun its journal. And
// `psamp recover` leaves a journal beside its zip.
static bool add_journal(struct inputs *inputs, const struct found_journal *found, struct error *err)
{
	struct journal journal;
	bool is_empty = lseek(found->fd, 0, SEEK_END) == 0;
	if (!is_empty && !journal_init_existing(&journal, found->fd, found->name, err))
		return false;
	scoped_profile *profile = is_empty ? NULL : salvage_journal(&journal, found->name, NULL, 0);
	if (!profile || !profile->tables[TABLE_PROCESSES].len)
		say("%s is left out: nothing was recorded in it", found->name);
	else if (merge_add_recording(inputs->merge, profile, found->name, err))
		inputs->recordings++;
	else if (err->errnum == EEXIST)
		say("%s is left out: another file holds its recording", found->name);
	else
		return false;
	return true;
}

static void add_trace(const struct profile *trace, const char *path, void *context)
{
	struct inputs *inputs = context;
	merge_add_trace(inputs->merge, trace, path_base(path));
	inputs->traces++;
}

// Returns false.
static bool explain_folder(const char *path, struct error *err)
{
	struct error cause = *err;
	return is_folder(path) && strstr(cause.text, "it has no meta.csv") &&
	       fail(err, 0,
		    "%s; if it holds rocprof's files with names of your own, give those one by one",
		    cause.text);
}

// Zips come before the journals that they may have been made from, and traces need the timeline.
static bool add_all(struct merge *merge, char *const *paths, struct error *err)
{
	scoped(inputs_fini) struct inputs inputs = { .merge = merge };
	struct archive_visitor visitor = { add_recording, keep_journal, &inputs,
					   .skipped = say_skipped };
	procfs_raise_file_limit();
	for (; *paths; paths++) {
		visitor.may_find_nothing =
			is_folder(*paths) && rocprof_files_find(&inputs.rocprof, *paths);
		if (!is_folder(*paths) && !is_recording(*paths))
			rocprof_files_add(&inputs.rocprof, *paths);
		else if (!archive_each(*paths, &visitor, err))
			return explain_folder(*paths, err);
	}
	vec_each(journal, &inputs.journals)
		if (!add_journal(&inputs, journal, err))
			return false;
	struct trace_visitor reader = { demangle_into, add_trace, &inputs, say_skipped };
	return rocprof_files_read(&inputs.rocprof, &reader, err) &&
	       (inputs.recordings || inputs.traces ||
		fail(err, 0,
		     "no file with a recording or with rocprofv3's events is left to merge"));
}

static void report(const struct settings *settings, const struct profile *profile,
		   const struct output *output)
{
	size_t warnings = 0;
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if ((same_string(row->code, "times-do-not-overlap") ||
		     same_string(row->code, "rocprof-event-left-out")) &&
		    warnings++ < 3)
			say("%s", row->message ?: "");
	if (settings->quiet || output->dir_fd < 0)
		return;
	scoped_text text = { 0 };
	write_summary(&text, profile,
		      (struct summary_options){ .full = settings->verbose,
						.colour = wants_colour(settings, STDOUT_FILENO) });
	write_where_saved(&text, output->path);
	print_text(STDOUT_FILENO, &text);
}

int merge_main(const struct settings *settings)
{
	struct error err;
	if (!settings->output || !settings->operands[0]) {
		say("give an output and the files to join, as in `psamp merge -o job.zip job-rank*.zip`");
		return EXIT_USAGE;
	}
	scoped(output_close) struct output output = { 0 };
	if (!output_open_for(settings, &output, settings->output, &err))
		return complain(&err, EXIT_FAILED);
	struct merge *merge = merge_new();
	bool added = add_all(merge, settings->operands, &err);
	scoped_profile *profile = merge_finish(merge);
	profile->own_code = settings->own;
	if (!added || !output_write(&output, profile, view_from(settings), &err))
		return complain(&err, EXIT_FAILED);
	report(settings, profile, &output);
	return 0;
}
