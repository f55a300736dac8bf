// `psamp config`: prints the settings in force, as a file that gives the same.
#include "cli/config_file.h"
#include "cli/terminal.h"

static void write_line(struct text *out, const char *mark, const struct setting *setting,
		       const char *value)
{
	const char *quote = *value && (value[strcspn(value, " \t#;\"'")] || value[0] & 0x80)
				    ? strchr(value, '"') ? "'" : "\""
				    : "";
	text_printf(out, "%s%s =%s%s", mark, setting->name, *value ? " " : "", quote);
	text_printable(out, value);
	text_printf(out, "%s\n", quote);
}

// What is not given stays a comment, so that the file does not pin a default.
static void write_values(struct text *out, const struct settings *settings,
			 const struct setting *setting)
{
	const struct given *given = &settings->given[setting - setting_table];
	vec_each(value, &given->values)
		write_line(out, "", setting, *value);
	if (!given->values.len)
		write_line(out, "# ", setting,
			   setting->initial
				   ?: setting->type == VALUE_NONE ? "false"
								  : "");
}

static void write_description(struct text *out, const struct settings *settings,
			      const struct setting *setting)
{
	scoped_text words = { 0 };
	write_setting_help(&words, setting);
	text_add(out, "\n# ");
	write_wrapped(out, words.at, "# ");
	text_add(out, "# Variable: ");
	write_variable_name(out, setting);
	text_add(out, setting->initial		    ? "."
		      : setting->type == VALUE_NONE ? ". Default: false."
						    : ". Default: none.");
	text_add(out, " From: ");
	text_printable(out, settings->given[setting - setting_table].place ?: "the default");
	text_add(out, ".\n");
}

static bool is_for_a_start(const struct setting *setting)
{
	static const char *const names[] = { "output",	"rate",		 "duration",
					     "timeout", "stall-timeout", "fail-on",
					     "no-args", "gpu",		 "debug-dir" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (same_string(setting->name, names[i]))
			return true;
	return false;
}

int config_main(const struct settings *settings)
{
	if (settings->operands[0]) {
		say("`psamp config` takes no file; to read one, give `--config FILE`");
		return EXIT_USAGE;
	}
	scoped_text out = { 0 };
	text_add(
		&out,
		"# psamp's settings. Save this as ~/.psamp.cfg, or name it with --config.\n"
		"# A flag beats a PSAMP_* variable, which beats this file. A value may be\n# $env:NAME.");
	text_add(&out, settings->all ? "\n" : " `psamp config --all` describes every setting.\n\n");
	for (const struct setting *setting = setting_table; setting->name; setting++) {
		if (!setting_is_configurable(setting))
			continue;
		if (settings->all)
			write_description(&out, settings, setting);
		if (settings->all || is_for_a_start(setting) ||
		    settings->given[setting - setting_table].values.len)
			write_values(&out, settings, setting);
	}
	return print_text(STDOUT_FILENO, &out) ? 0 : EXIT_FAILED;
}
