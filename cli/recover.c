#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "cli/journal_file.h"
#include "cli/kept.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "core/replay.h"
#include "instrument/arena_journal.h"
#include "report/analysis/period.h"
#include "report/output.h"
#include "report/store/zip.h"
#include "report/text/rank_findings.h"

// app.zip.partial gives app.zip, and so does app.zip.2.partial. It never replaces a file unasked.
static bool choose_name(const char *journal, struct text *name, struct error *err)
{
	scoped_free char *current = kept_path(journal, KEPT_CURRENT);
	text_add(name, current);
	if (!ends_with(journal, ".partial"))
		return fail(err, 0, "%s does not end in .partial, so say with -o where to write",
			    journal);
	text_truncate(name, name->len - strlen(".partial"));
	const char *dot = strrchr(path_base(name->at), '.');
	if (dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
		text_truncate(name, (size_t)(dot - name->at));
	return access(name->at, F_OK) < 0 ||
	       fail(err, 0, "%s exists; name it with -o to replace it, or give another name",
		    name->at);
}

static const char *describe_fate(int fd, const struct profile *profile)
{
	if (flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return "is still being written";
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS])
		if (same_string(row->code, DAMAGED_JOURNAL))
			return "is damaged, so the output is incomplete; keep it if its disk may be repaired";
	return "may now be removed";
}

// One of the journals that may have been left.
struct left {
	char *path;
	int fd;
	struct journal journal;
};

static void left_fini(struct left *left)
{
	free(left->path);
	fd_drop(&left->fd);
}

static bool open_left(struct left *left, const char *path, struct error *err)
{
	char *spare =
		access(path, F_OK) < 0 && errno == ENOENT ? journal_file_find_spare(path) : NULL;
	left_fini(left);
	left->path = spare ?: must_strdup(path);
	if (spare)
		say("%s was removed while psamp wrote it; reading its copy, %s", path, spare);
	left->fd = open_regular(AT_FDCWD, left->path);
	return left->fd >= 0 || fail(err, errno, "cannot read %s", left->path);
}

static bool open_journal(struct left *left, const char *given, enum kept_file which)
{
	struct error ignored;
	scoped_free char *path = kept_path(given, which);
	return open_left(left, path, &ignored) &&
	       journal_init_existing(&left->journal, left->fd, path, &ignored);
}

// With --keep there may be two journals. Either may be named, and one may be all that is there.
static bool open_kept(const char *given, struct left *earlier, struct left *current)
{
	if (!ends_with(given, ".partial") || !open_journal(earlier, given, KEPT_EARLIER))
		return false;
	if (!open_journal(current, given, KEPT_CURRENT))
		current->journal =
			(struct journal){ .fd = -1, .version = earlier->journal.version };
	return true;
}

int recover_main(const struct settings *settings)
{
	struct error err;
	struct debug_options debug;
	const char *given = settings->operands[0];
	if (!given || settings->operands[1]) {
		say("give one journal, as in `psamp recover app.zip.partial`");
		return EXIT_USAGE;
	}
	if (!debug_options_from(settings, &debug, &err))
		return complain(&err, EXIT_USAGE);
	scoped(left_fini) struct left current = { .fd = -1 }, earlier = { .fd = -1 };
	bool is_kept = open_kept(given, &earlier, &current);
	if (!is_kept && !open_left(&current, given, &err))
		return complain(&err, EXIT_FAILED);
	const char *path = current.fd < 0 ? earlier.path : current.path;
	scoped_text name = { 0 };
	scoped(output_close) struct output output = { 0 };
	scoped_profile *profile = is_kept ? NULL : arena_journal_read(current.fd);
	if ((!profile && !is_kept &&
	     !journal_init_existing(&current.journal, current.fd, path, &err)) ||
	    (!settings->output && !choose_name(given, &name, &err)) ||
	    !output_open_for(settings, &output, settings->output ?: name.at, &err))
		return complain(&err, EXIT_FAILED);
	scoped_free char *store = kept_path(given, KEPT_FINDINGS);
	scoped_profile *findings = is_kept ? zip_load(store, NULL, &err) : NULL;
	profile =
		profile
			?: kept_join(&(struct kept){
				   is_kept ? &earlier.journal : NULL, &current.journal, findings,
				   settings_has(settings, "max-stacks") ? settings->most_stacks : 0,
				   path, &debug });
	if (!is_kept)
		profile_start_with_period(profile);
	profile_compare_ranks(profile);
	profile->own_code = settings->own;
	if (!output_write(&output, profile, view_from(settings), &err))
		return complain(&err, EXIT_FAILED);
	say_harms(profile);
	scoped_text length = { 0 };
	text_duration(&length, profile_span(profile).end_ns - profile_span(profile).start_ns);
	if (!settings->quiet)
		say("wrote %s of recording to %s; %s%s %s", length.at, output.path, path,
		    is_kept ? ", with the .earlier.partial and any .findings beside it," : "",
		    describe_fate(current.fd, profile));
	return 0;
}
