#include "cli/settings.h"

enum {
	WIDTH = 80,
	HELP_COLUMN = 28
};

void write_wrapped(struct text *out, const char *words, const char *indent)
{
	size_t margin = strlen(indent);
	for (size_t column = margin; *words; words += strspn(words, " ")) {
		size_t length = strcspn(words, " ");
		if (column > margin && column + 1 + length > WIDTH) {
			text_printf(out, "\n%s", indent);
			column = margin;
		}
		text_printf(out, "%s%.*s", column > margin ? " " : "", (int)length, words);
		column += length + (column > margin);
		words += length;
	}
	text_char(out, '\n');
}

void write_setting_help(struct text *out, const struct setting *setting)
{
	text_add(out, setting->help);
	for (const char *const *choice = setting->choices; choice && *choice; choice++)
		text_printf(out, "%s%s%s", choice == setting->choices ? " One of: " : " ", *choice,
			    choice[1] ? "," : ".");
	if (setting->initial)
		text_printf(out, " Default: %s.", setting->initial);
}

static void write_setting(struct text *out, const struct setting *setting)
{
	size_t start = out->len;
	text_add(out, "  ");
	for (const char *letter = setting->letters; *letter; letter++)
		text_printf(out, "-%c, ", *letter);
	text_printf(out, "--%s %s ", setting->name, setting->value_name ? setting->value_name : "");
	text_pad(out, start, HELP_COLUMN);
	scoped_text help = { 0 };
	write_setting_help(&help, setting);
	scoped_free char *indent = must_format("%*s", HELP_COLUMN, "");
	write_wrapped(out, help.at, indent);
}

void write_command_help(struct text *out, enum command_id command)
{
	const struct command_info *info = &command_table[command];
	text_printf(out, "Usage: psamp %s [OPTION...] %s\n\n%s.\n", info->name, info->operands,
		    info->summary);
	write_wrapped(out, info->details, "");
	text_add(out, "\nOptions:\n");
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (setting->help && setting_is_for(setting, command))
			write_setting(out, setting);
	text_add(out, "\nExamples:\n");
	for (const char *line = info->examples; *line; line += strcspn(line, "\n") + 1)
		text_printf(out, "  %.*s\n", (int)strcspn(line, "\n"), line);
}

void write_general_help(struct text *out)
{
	text_add(
		out,
		"Usage: psamp COMMAND [OPTION...] ...\n\nSays where a Linux process's time goes and why it is stuck, from outside it.\n\nCommands:\n");
	for (int id = 0; id < COMMAND_COUNT; id++)
		text_printf(out, "  %-9s %s\n", command_table[id].name, command_table[id].summary);
	text_add(
		out,
		"\nExamples:\n  psamp run -- ./app\n  psamp attach 1234\n  psamp dump 1234\n\n`psamp COMMAND --help` lists a command's options.\n");
}
