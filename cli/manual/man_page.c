#include "cli/config_file.h"
#include "cli/manual/manual.h"

static void add_words(struct text *out, const char *words)
{
	for (const char *at = words; *at; at++) {
		if ((*at == '.' || *at == '\'') && (!out->len || out->at[out->len - 1] == '\n'))
			text_add(out, "\\&");
		if (*at == '-')
			text_char(out, '\\');
		if (*at == '`')
			text_add(out, "\\(dq");
		else
			text_char(out, *at);
	}
}

static void add_line(struct text *out, const char *before, const char *words)
{
	text_add(out, before);
	add_words(out, words);
	text_char(out, '\n');
}

static void write_commands(struct text *out)
{
	text_add(out, ".SH COMMANDS\n");
	for (const struct command_info *info = command_table; info < command_table + COMMAND_COUNT;
	     info++) {
		scoped_free char *words = must_format("%s. %s", info->summary, info->details);
		text_printf(out, ".TP\n\\fBpsamp %s\\fR [OPTION...]%s", info->name,
			    *info->operands ? " " : "");
		add_line(out, "", info->operands);
		add_line(out, "", words);
		text_add(out, ".IP\n.EX\n");
		add_words(out, info->examples);
		text_add(out, ".EE\n");
	}
}

static void write_option(struct text *out, const struct setting *setting)
{
	text_add(out, ".TP\n");
	for (const char *letter = setting->letters; *letter; letter++)
		text_printf(out, "\\fB\\-%c\\fR, ", *letter);
	text_add(out, "\\fB\\-\\-");
	add_words(out, setting->name);
	text_printf(out, "\\fR%s%s\n", setting->value_name ? " " : "", setting->value_name ?: "");
	scoped_text help = { 0 };
	write_setting_help(&help, setting);
	const char *before = " For ";
	for (int id = 0; id < COMMAND_COUNT && setting->commands != (1U << COMMAND_COUNT) - 1;
	     id++) {
		if (setting_is_for(setting, (enum command_id)id)) {
			text_printf(&help, "%s%s%s", before, command_table[id].name,
				    setting->commands >> id == 1 ? "." : "");
			before = ", ";
		}
	}
	add_line(out, "", help.at);
}

void write_man_page(struct text *out)
{
	text_add(out, ".TH PSAMP 1 \"\" \"psamp " PSAMP_VERSION "\" \"User Commands\"\n");
	add_line(out, ".SH NAME\n", "psamp - sampling profiler and hang diagnoser");
	add_line(out, ".SH SYNOPSIS\n", "psamp COMMAND [OPTION...] ...");
	add_line(
		out, ".SH DESCRIPTION\n",
		"psamp says where a Linux process's time goes and why it is stuck, from outside it. A recording is a zip of CSV tables, with a summary, flamegraphs and a report that a browser opens.");
	write_commands(out);
	text_add(out, ".SH OPTIONS\n");
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (setting->help)
			write_option(out, setting);
	add_line(
		out, ".SH ENVIRONMENT\n",
		"Each option is also a variable, such as PSAMP_STALL_TIMEOUT. A flag beats a variable, which beats the file that --config or PSAMP_CONFIG_FILE names, or else \\(ti/.psamp.cfg.");
	add_line(
		out, ".SH EXIT STATUS\n",
		"run has the statuses given above. The others exit 0 when they did their job, whatever the verdict; 1 on failure; 2 on bad usage; and 3 if --fail-on or --fail-above was met.");
	add_line(out, ".SH SEE ALSO\n",
		 "The manual, in share/doc/psamp under the prefix that psamp is installed in.");
}
