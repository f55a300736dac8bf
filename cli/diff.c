#include "report/text/diff.h"

#include "cli/options.h"
#include "cli/terminal.h"
#include "report/analysis/idle.h"
#include "report/formats/flamegraph.h"
#include "report/store/zip.h"

enum {
	MAX_LISTED = 20
};

static struct profile *load(const struct settings *settings, const char *path, enum view view,
			    struct error *err)
{
	struct profile *profile = zip_load(path, say_skipped, err);
	if (profile && !select_part(settings, profile, err))
		profile_drop(&profile);
	if (profile && view == VIEW_ACTIVE)
		profile_mark_idle(profile);
	return profile;
}

static bool open_output(const struct settings *settings, struct output *output, struct error *err)
{
	const char *path = settings->output ?: "-";
	enum format format = settings->format	      ? (enum format)settings->format
			     : same_string(path, "-") ? FORMAT_TEXT
						      : format_of_name(path);
	if (format != FORMAT_SVG && format != FORMAT_FOLDED && format != FORMAT_TEXT)
		return fail(
			err, 0,
			"a diff is written as svg, folded or text; give -o a name such as diff.svg, or give -f");
	if (settings->json && same_string(path, "-") && (settings->output || format != FORMAT_TEXT))
		return fail(err, 0, "--json takes stdout, so give -o a file for the rest");
	return output_open(output, path, format, err);
}

static bool write_outputs(const struct settings *settings, struct output *output,
			  const struct diff *diff, const struct profile *new, struct error *err)
{
	scoped_text file = { 0 }, table = { 0 };
	size_t limit = settings->verbose ? SIZE_MAX : MAX_LISTED;
	if (settings->json)
		write_diff_json(&table, diff);
	else if (!settings->quiet && output->dir_fd >= 0)
		write_diff_text(&table, diff, limit);
	if (output->format == FORMAT_SVG)
		write_flamegraph(&file, &diff->tree, new, diff->view);
	else if (output->format == FORMAT_FOLDED)
		write_folded(&file, &diff->tree);
	else if (settings->output || !settings->json)
		write_diff_text(&file, diff, limit);
	return output_write_text(output, &file, err) &&
	       (print_text(STDOUT_FILENO, &table) || fail(err, 0, "the comparison is lost"));
}

// A run that was cut short is faster too.
static void compare_endings(const struct profile *old, const struct profile *new)
{
	static const char *const keys[] = { "verdict", "exit_status" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *before = profile_meta(old, keys[i]),
			   *after = profile_meta(new, keys[i]);
		if (!same_string(before, after))
			say("the two ended differently: the %s was %s, and is now %s", keys[i],
			    before ?: "unknown", after ?: "unknown");
	}
}

int diff_main(const struct settings *settings)
{
	struct error err;
	char *const *paths = settings->operands;
	if (!paths[0] || !paths[1] || paths[2]) {
		say("give two zips, as in `psamp diff old.zip new.zip`");
		return EXIT_USAGE;
	}
	scoped(output_close) struct output output = { 0 };
	if (!open_output(settings, &output, &err))
		return complain(&err, err.errnum ? EXIT_FAILED : EXIT_USAGE);
	enum view view = settings_has(settings, "view") ? (enum view)settings->view : VIEW_CPU;
	scoped_profile *old = load(settings, paths[0], view, &err),
		       *new = old ? load(settings, paths[1], view, &err) : NULL;
	if (!new)
		return complain(&err, EXIT_FAILED);
	scoped(diff_fini) struct diff diff;
	diff_init(&diff, old, new, view);
	bool compares_calls = diff.calls.len && output.format == FORMAT_TEXT &&
			      !settings_has(settings, "fail-above");
	if (!diff.has_samples && !compares_calls) {
		say("%s has no samples to compare; record it with a rate above 0",
		    paths[profile_meta_integer(old, "rate_hz") != 0]);
		return EXIT_FAILED;
	}
	if (!write_outputs(settings, &output, &diff, new, &err))
		return complain(&err, EXIT_FAILED);
	compare_endings(old, new);
	if (!settings_has(settings, "fail-above"))
		return 0;
	if (!diff.tree.whole.at[0].new_ns) {
		say("--fail-above has nothing to judge: %s has no time in the %s view; check --view and the filters",
		    paths[1], view_words[view]);
		return EXIT_FAILED;
	}
	if (diff_growth(&diff) <= settings->fail_above)
		return 0;
	say("%s grew by %.1f%%, which is more than --fail-above %g", view_titles[view],
	    diff_growth(&diff), settings->fail_above);
	return EXIT_FINDING;
}
