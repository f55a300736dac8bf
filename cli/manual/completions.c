#include "cli/manual/manual.h"

enum value_kind {
	TAKES_NOTHING,
	TAKES_ANYTHING,
	TAKES_CHOICE,
	TAKES_FILE,
	TAKES_FOLDER,
	TAKES_PID,
	TAKES_COMMAND,
};

static enum value_kind value_of(const struct setting *setting)
{
	if (setting->type == VALUE_NONE || setting->choices)
		return setting->choices ? TAKES_CHOICE : TAKES_NOTHING;
	const char *name = setting->value_name;
	return same_string(name, "FILE")  ? TAKES_FILE
	       : same_string(name, "DIR") ? TAKES_FOLDER
	       : same_string(name, "PID") ? TAKES_PID
					  : TAKES_ANYTHING;
}

static enum value_kind operands_of(enum command_id id)
{
	const char *operands = command_table[id].operands;
	return id == RUN		 ? TAKES_COMMAND
	       : strstr(operands, "PID") ? TAKES_PID
	       : *operands		 ? TAKES_FILE
					 : TAKES_NOTHING;
}

static void write_choices(struct text *out, const struct setting *setting)
{
	for (const char *const *choice = setting->choices; *choice; choice++)
		text_printf(out, "%s%s", choice == setting->choices ? "" : " ", *choice);
}

// Its first clause, without what would need quoting.
static void write_hint(struct text *out, const char *help)
{
	for (const char *at = help; *at && !(strchr(".;:", *at) && strchr(" ", at[1])); at++)
		if (!strchr("'`[]:", *at))
			text_char(out, *at);
}

#define each_setting(setting, id)                                                                  \
	for (const struct setting *setting = setting_table; (setting)->name; (setting)++)          \
		if ((setting)->help && ((id) == COMMAND_COUNT || setting_is_for(setting, id)))

static const char *const bash_actions[] = { [TAKES_NOTHING] = "-W ''",
					    [TAKES_ANYTHING] = "-W ''",
					    [TAKES_FILE] = "-f",
					    [TAKES_FOLDER] = "-d",
					    [TAKES_PID] = "-W \"$(cd /proc && echo [0-9]*)\"",
					    [TAKES_COMMAND] = "-c" };

static void write_bash_value(struct text *out, const struct setting *setting)
{
	text_add(out, "\t\t");
	for (const char *letter = setting->letters; *letter; letter++)
		text_printf(out, "-%c | ", *letter);
	text_printf(out, "--%s) ((++i == COMP_CWORD)) && how=(", setting->name);
	if (setting->choices) {
		text_add(out, "-W '");
		write_choices(out, setting);
	}
	text_printf(out, "%s) ;;\n", setting->choices ? "'" : bash_actions[value_of(setting)]);
}

void write_bash_completion(struct text *out)
{
	text_add(
		out,
		"_psamp() {\n\tlocal word=${COMP_WORDS[COMP_CWORD]} how=() options i\n\tcase $COMP_CWORD,${COMP_WORDS[1]} in\n\t1,*) how=(-W '");
	for (int id = 0; id < COMMAND_COUNT; id++)
		text_printf(out, "%s ", command_table[id].name);
	text_add(out, "help') ;;\n");
	for (enum command_id id = 0; id < COMMAND_COUNT; id++) {
		text_printf(out, "\t*,%s) how=(%s) options='", command_table[id].name,
			    bash_actions[operands_of(id)]);
		each_setting(setting, id) text_printf(out, " --%s", setting->name);
		text_add(out, "' ;;\n");
	}
	text_add(
		out,
		"\tesac\n\t[[ $word == -* ]] && how=(-W \"$options\")\n\tfor ((i = 2; i < COMP_CWORD; i++)); do\n\t\tcase ${COMP_WORDS[i]} in\n");
	each_setting(setting, COMMAND_COUNT) if (value_of(setting) != TAKES_NOTHING)
		write_bash_value(out, setting);
	text_add(
		out,
		"\t\t-*) ;;\n\t\t*) how=(-f) && break ;;\n\t\tesac\n\tdone\n"
		"\t[[ ${how[0]} == -c && $word == */* ]] && how=(-f)\n"
		"\tmapfile -t COMPREPLY < <(compgen \"${how[@]}\" -- \"$word\")\n}\ncomplete -o filenames -F _psamp psamp\n");
}

static const char *const zsh_actions[] = { [TAKES_ANYTHING] = " ",
					   [TAKES_FILE] = "_files",
					   [TAKES_FOLDER] = "_files -/",
					   [TAKES_PID] = "_pids" };

static void write_zsh_option(struct text *out, const struct setting *setting, const char *flag)
{
	text_printf(out, " \\\n\t\t'*%s[", flag);
	write_hint(out, setting->help);
	text_char(out, ']');
	if (setting->choices) {
		text_printf(out, ":%s:(", setting->value_name);
		write_choices(out, setting);
		text_char(out, ')');
	} else if (setting->value_name) {
		text_printf(out, ":%s:%s", setting->value_name, zsh_actions[value_of(setting)]);
	}
	text_char(out, '\'');
}

void write_zsh_completion(struct text *out)
{
	text_add(out, "#compdef psamp\n\nif ((CURRENT == 2)); then\n\tlocal -a names=(\n");
	for (int id = 0; id < COMMAND_COUNT; id++) {
		text_printf(out, "\t\t'%s:", command_table[id].name);
		write_hint(out, command_table[id].summary);
		text_add(out, "'\n");
	}
	text_add(
		out,
		"\t)\n\t_describe command names\n\treturn\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n");
	for (enum command_id id = 0; id < COMMAND_COUNT; id++) {
		text_printf(out, "%s)\n\t_arguments -S", command_table[id].name);
		each_setting(setting, id)
		{
			scoped_free char *flag = must_format("--%s%s", setting->name,
							     setting->value_name ? "=" : "");
			write_zsh_option(out, setting, flag);
			for (const char *letter = setting->letters; *letter; letter++)
				write_zsh_option(out, setting, (char[]){ '-', *letter, 0 });
		}
		if (id == RUN)
			text_add(out, " '(-):command: _command_names -e' '*::argument:_files'");
		else if (operands_of(id) != TAKES_NOTHING)
			text_printf(out, " '*:operand:%s'", zsh_actions[operands_of(id)]);
		text_add(out, "\n\t;;\n");
	}
	text_add(out, "esac\n");
}

static const char *const fish_actions[] = { [TAKES_NOTHING] = "",
					    [TAKES_ANYTHING] = "",
					    [TAKES_FILE] = " -F",
					    [TAKES_FOLDER] = " -a '(__fish_complete_directories)'",
					    [TAKES_PID] = " -a '(__fish_complete_pids)'",
					    [TAKES_COMMAND] =
						    " -F -a '(__fish_complete_command)'" };

void write_fish_completion(struct text *out)
{
	text_add(out, "complete -c psamp -f\n");
	for (enum command_id id = 0; id < COMMAND_COUNT; id++) {
		const char *name = command_table[id].name;
		scoped_free char *within = must_format(
			"complete -c psamp -n 'contains -- %s (commandline -opc)[2]'", name);
		text_printf(out, "complete -c psamp -n __fish_use_subcommand -a %s -d '", name);
		write_hint(out, command_table[id].summary);
		text_printf(out, "'\n%s%s\n", within, fish_actions[operands_of(id)]);
		each_setting(setting, id)
		{
			text_printf(out, "%s -l %s%s", within, setting->name,
				    setting->value_name ? " -x" : "");
			for (const char *letter = setting->letters; *letter; letter++)
				text_printf(out, " -s %c", *letter);
			if (setting->choices) {
				text_add(out, " -a '");
				write_choices(out, setting);
			}
			text_printf(out, "%s -d '",
				    setting->choices ? "'" : fish_actions[value_of(setting)]);
			write_hint(out, setting->help);
			text_add(out, "'\n");
		}
	}
}
