// The command line. Options may not be abbreviated, so a new one never breaks a script.
#include "cli/config_file.h"

static bool refuse_unknown(const struct settings *settings, const char *name, struct error *err)
{
	const char *command = command_table[settings->command].name,
		   *bare = name + strspn(name, "-");
	const struct setting *nearest = NULL;
	size_t best = 3;
	for (const struct setting *setting = setting_table; strlen(bare) > 1 && setting->name;
	     setting++) {
		size_t distance =
			starts_with(setting->name, bare) ? 1 : edit_distance(bare, setting->name);
		if (setting->help && setting_is_for(setting, settings->command) &&
		    distance < best) {
			best = distance;
			nearest = setting;
		}
	}
	if (nearest)
		return fail(err, 0, "unknown option %s; did you mean --%s?", name, nearest->name);
	return fail(err, 0, "unknown option %s; see `psamp %s --help`", name, command);
}

// `attached` is the value within the same word, or NULL. *next is advanced if it takes the next
// word.
static bool apply(struct settings *settings, const char *name, const char *attached, char ***next,
		  struct error *err)
{
	const struct setting *setting = setting_table;
	while (setting->name && !(name[1] == '-' ? strcmp(setting->name, name + 2) == 0
						 : strchr(setting->letters, name[1]) != NULL))
		setting++;
	if (!setting->name)
		return refuse_unknown(settings, name, err);
	const char *command = command_table[settings->command].name;
	if (!setting_is_for(setting, settings->command))
		return fail(err, 0, "%s is not an option of `psamp %s`; see `psamp %s --help`",
			    name, command, command);
	if (setting->type == VALUE_NONE && attached)
		return fail(err, 0, "%s takes no value", name);
	if (setting->type != VALUE_NONE && !attached && (!**next || strcmp(**next, "--") == 0))
		return fail(err, 0, "%s needs a value: %s %s", name, name, setting->value_name);
	const char *value = setting->type == VALUE_NONE || attached ? attached : *(*next)++;
	return settings_give(settings, setting, value ?: "true", SOURCE_FLAG, name, err);
}

static bool letter_takes_value(char letter)
{
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (strchr(setting->letters, letter))
			return setting->type != VALUE_NONE;
	return false;
}

static bool parse_word(struct settings *settings, const char *word, char ***next, struct error *err)
{
	const char *equals = strchr(word, '=');
	scoped_free char *name = must_format("%.*s", (int)strcspn(word, "="), word);
	if (word[1] == '-')
		return apply(settings, name, equals ? equals + 1 : NULL, next, err);
	// -rate would otherwise be -r with the value "ate".
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (strcmp(setting->name, name + 1) == 0)
			return refuse_unknown(settings, name, err);
	for (const char *letter = word + 1; *letter; letter++) {
		bool has_value = letter_takes_value(*letter) && letter[1];
		if (!apply(settings, (char[]){ '-', *letter, 0 },
			   has_value ? letter + 1 + (letter[1] == '=') : NULL, next, err))
			return false;
		if (has_value)
			break;
	}
	return true;
}

static size_t count_settings(void)
{
	size_t count = 0;
	while (setting_table[count].name)
		count++;
	return count;
}

void settings_init(struct settings *settings, enum command_id command)
{
	*settings = (struct settings){ .command = command, .duration_ns = -1 };
	settings->given = must_calloc(count_settings(), sizeof(*settings->given));
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (setting->initial)
			settings_give(settings, setting, setting->initial, SOURCE_DEFAULT, NULL,
				      &(struct error){ 0 });
}

bool settings_parse(struct settings *settings, enum command_id command, char **argv,
		    struct error *err)
{
	settings_init(settings, command);
	settings->argv = argv;
	VEC(char *) operands = { 0 };
	bool good = true, options_over = false;
	for (char **next = argv + 2; good && *next;) {
		char *word = *next++;
		if (options_over || word[0] != '-' || !word[1]) {
			vec_push(&operands, word);
			options_over |= command == RUN;
		} else if (strcmp(word, "--") == 0) {
			options_over = true;
		} else {
			good = parse_word(settings, word, &next, err);
		}
	}
	vec_push(&operands, NULL);
	settings->operands = operands.at;
	// The copy that --sudo starts is given all its settings as flags.
	return good && (settings->help || settings->version || settings->elevated ||
			settings_load(settings, err));
}

void settings_fini(struct settings *settings)
{
	for (size_t i = count_settings(); settings->given && i--;)
		vec_fini(&settings->given[i].values);
	free(settings->given);
	strings_fini(&settings->strings);
	free(settings->operands);
	vec_fini(&settings->pids);
	vec_fini(&settings->debug_dirs);
	vec_fini(&settings->environment);
	vec_fini(&settings->trace.functions);
	vec_fini(&settings->trace.excluded);
	vec_fini(&settings->trace.modules);
	vec_fini(&settings->trace.excluded_modules);
}
