#include "cli/options.h"
#include "cli/terminal.h"
#include "report/analysis/look.h"
#include "report/analysis/totals.h"
#include "report/formats/dump_json.h"
#include "report/output.h"
#include "report/store/zip.h"
#include "report/text/summary.h"
#include "report/text/table_text.h"
#include "symbolize/names/rename.h"

static const char *first_word(struct profile *profile, const char *command)
{
	if (!command)
		return NULL;
	size_t length = command[0] == '\'' ? 1 + strcspn(command + 1, "'") : 0;
	scoped_free char *word =
		must_format("%.*s", (int)(length + strcspn(command + length, " ")), command);
	return strings_intern(&profile->strings, word);
}

static void drop_arguments(struct profile *profile)
{
	profile_set_meta(profile, "command", first_word(profile, profile_meta(profile, "command")));
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		process->command = first_word(profile, process->command);
		process->title = NULL;
	}
}

static int print_table(const struct settings *settings, const struct profile *profile)
{
	struct spool spool = { .fd = STDOUT_FILENO };
	(settings->json ? write_table_json : write_table_text)(&spool,
							       &profile->tables[settings->table]);
	return check_printed(STDOUT_FILENO, spool_finish(&spool)) ? 0 : EXIT_FAILED;
}

int report_main(const struct settings *settings)
{
	struct error err;
	struct debug_options debug;
	if (!settings->operands[0] || settings->operands[1]) {
		say("give one zip, as in `psamp report app.zip`");
		return EXIT_USAGE;
	}
	if (!debug_options_from(settings, &debug, &err))
		return complain(&err, EXIT_USAGE);
	scoped(output_close) struct output output = { 0 };
	const char *path = settings->output			  ? settings->output
			   : settings->format != FORMAT_FROM_NAME ? "-"
								  : NULL;
	bool prints = settings->json || settings_has(settings, "table");
	bool is_zip_by_default = path && !settings->format && format_of_name(path) == FORMAT_ZIP &&
				 !ends_with(path, ".zip");
	if (prints && (same_string(path, "-") || is_zip_by_default)) {
		say("--table and --json print on stdout; to save that, put `> FILE` in place of -o or -f");
		return EXIT_USAGE;
	}
	if (path && !output_open_for(settings, &output, path, &err))
		return complain(&err, EXIT_FAILED);
	scoped_profile *profile = zip_load(settings->operands[0], say_skipped, &err);
	if (!profile)
		return complain(&err, EXIT_FAILED);
	if ((debug.dir_count || debug.debuginfod) && !profile_rename(profile, &debug, true))
		say("no debug file with the build id of a module in %s was found, so its names stay as they are",
		    settings->operands[0]);
	if (settings->no_args)
		drop_arguments(profile);
	if (!select_part(settings, profile, &err))
		return complain(&err, EXIT_USAGE);
	if (path && !output_write(&output, profile, view_from(settings), &err))
		return complain(&err, EXIT_FAILED);
	scoped_text text = { 0 };
	if (!path)
		profile_total(profile);
	if (settings_has(settings, "table"))
		return print_table(settings, profile);
	if (settings->json)
		write_dump_json(&text, profile);
	else if (!path)
		write_summary(
			&text, profile,
			(struct summary_options){
				.full = true, .colour = wants_colour(settings, STDOUT_FILENO) });
	return print_text(STDOUT_FILENO, &text) ? 0 : EXIT_FAILED;
}
