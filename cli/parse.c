// The command line. Options may not be abbreviated, so a new one never breaks a script.
#include "cli/settings.h"
#include "core/verdict.h"
#include "sampler/counters.h"

enum {
	MAX_RATE_HZ = 10000
};

static bool parse_time(const char *text, int64_t *time_ns)
{
	static const struct {
		const char *suffix;
		int64_t ns;
	} units[] = { { "", SECOND },
		      { "ms", MILLISECOND },
		      { "s", SECOND },
		      { "m", 60 * SECOND },
		      { "h", 3600 * SECOND } };
	*time_ns = FOREVER;
	if (strcmp(text, "forever") == 0)
		return true;
	char *end;
	size_t digits = strspn(text, "0123456789.");
	double number = strtod(text, &end);
	for (size_t i = 0; digits && end == text + digits && i < ARRAY_SIZE(units); i++) {
		if (strcmp(end, units[i].suffix) == 0) {
			double ns = number * (double)units[i].ns;
			*time_ns = ns < 1e18 ? (int64_t)ns : FOREVER;
			return true;
		}
	}
	return false;
}

static bool parse_findings(const char *text, uint32_t *kinds, struct error *why)
{
	for (const char *word = text;; word++) {
		size_t length = strcspn(word, ","), kind = 0;
		while (kind < VERDICT_COUNT && (strlen(verdict_words[kind]) != length ||
						strncmp(verdict_words[kind], word, length) != 0))
			kind++;
		if (kind == VERDICT_COUNT || (kind > VERDICT_WAITING && kind < FINDING_CRASH))
			return fail(
				why, 0,
				"the kinds are deadlock, abandoned-lock, gpu-stall, io-stall, stopped, spinning, waiting, crash and odd-rank");
		*kinds |= 1U << kind;
		word += length;
		if (!*word)
			return true;
	}
}

static bool parse_choice(const char *text, const char *const *choices, int *chosen,
			 struct error *why)
{
	scoped_text list = { 0 };
	for (*chosen = 0; choices[*chosen]; ++*chosen) {
		if (strcmp(choices[*chosen], text) == 0)
			return true;
		text_printf(&list, "%s%s", *chosen ? choices[*chosen + 1] ? ", " : " or " : "",
			    choices[*chosen]);
	}
	return fail(why, 0, "give %s", list.at);
}

static bool store(struct settings *settings, const struct setting *setting, const char *text,
		  struct error *why)
{
	void *field = (char *)settings + setting->offset;
	switch (setting->type) {
	case VALUE_NONE:
		return *(bool *)field = true;
	case VALUE_TEXT:
	case VALUE_PATTERN:
		*(const char **)field = text;
		return setting->type == VALUE_TEXT || filter_check_pattern(text, why);
	case VALUE_CPUS:
	case VALUE_GPUS:
		*(const char **)field = text;
		return counters_check_list(text, setting->type == VALUE_GPUS, why);
	case VALUE_LIST:
	case VALUE_ASSIGNMENT:
		vec_push((struct string_list *)field, text);
		return setting->type == VALUE_LIST || (*text != '=' && strchr(text, '=')) ||
		       fail(why, 0, "give NAME=VALUE");
	case VALUE_RATE:
		*(int *)field = *text && !text[strspn(text, "0123456789")] && strlen(text) < 9
					? (int)strtol(text, NULL, 10)
					: -1;
		return (*(int *)field >= 0 && *(int *)field <= MAX_RATE_HZ) ||
		       fail(why, 0, "give a whole number from 0 to %d", MAX_RATE_HZ);
	case VALUE_TIME:
		return parse_time(text, field) ||
		       fail(why, 0, "give a time such as 500ms, 30s, 5m, 2h or forever");
	case VALUE_CHOICE:
		return parse_choice(text, setting->choices, field, why);
	default:
		return parse_findings(text, field, why);
	}
}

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
		if (setting->help && setting->commands >> settings->command & 1 &&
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
	if (!(setting->commands >> settings->command & 1))
		return fail(err, 0, "%s is not an option of `psamp %s`; see `psamp %s --help`",
			    name, command, command);
	if (setting->type == VALUE_NONE && attached)
		return fail(err, 0, "%s takes no value", name);
	if (setting->type != VALUE_NONE && !attached && (!**next || strcmp(**next, "--") == 0))
		return fail(err, 0, "%s needs a value: %s %s", name, name, setting->value_name);
	const char *value = setting->type == VALUE_NONE || attached ? attached : *(*next)++;
	struct error why;
	return store(settings, setting, value ? value : "", &why) ||
	       fail(err, 0, "bad value \"%s\" for %s: %s", value, name, why.text);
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

bool settings_parse(struct settings *settings, enum command_id command, char **argv,
		    struct error *err)
{
	*settings = (struct settings){ .command = command, .argv = argv, .duration_ns = -1 };
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if (setting->initial)
			store(settings, setting, setting->initial, err);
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
	return good;
}

void settings_fini(struct settings *settings)
{
	free(settings->operands);
	vec_fini(&settings->pids);
	vec_fini(&settings->debug_dirs);
	vec_fini(&settings->environment);
}
