// From the text of a setting to its value, wherever it was given.
#include <strings.h>

#include "cli/instant.h"
#include "cli/settings.h"
#include "core/verdict.h"
#include "sampler/record/counters.h"

enum {
	MAX_RATE_HZ = 10000,
	FEWEST_STACKS = 100
};

static bool parse_count(const char *text, int64_t *count, struct error *why)
{
	bool is_number = *text && !text[strspn(text, "0123456789")] && strlen(text) < 10;
	*count = is_number ? strtoll(text, NULL, 10) : strcasecmp(text, "all") == 0 ? INT32_MAX : 0;
	return *count >= FEWEST_STACKS ||
	       fail(why, 0, "give a whole number from %d up, or all", FEWEST_STACKS);
}

// Sets the bit of each word in a list with commas or spaces. False if one is not among them.
static bool parse_set(const char *text, const char *const *words, size_t count, uint32_t *bits)
{
	for (const char *word = text;; word++) {
		word += strspn(word, " ");
		size_t length = strcspn(word, ", "), index = 0;
		while (index < count && (strlen(words[index]) != length ||
					 strncasecmp(words[index], word, length) != 0))
			index++;
		if (index == count)
			return false;
		*bits |= 1U << index;
		word += length + strspn(word + length, " ");
		word -= *word && *word != ',';
		if (!*word)
			return true;
	}
}

static bool parse_findings(const char *text, uint32_t *kinds, struct error *why)
{
	uint32_t verdicts_alone = (1U << FINDING_CRASH) - (2U << VERDICT_WAITING);
	return (parse_set(text, verdict_words, VERDICT_COUNT, kinds) &&
		!(*kinds & verdicts_alone)) ||
	       fail(why, 0,
		    "the kinds are deadlock, abandoned-lock, gpu-stall, io-stall, stopped, spinning, waiting, crash, dead-rank and odd-rank");
}

static bool parse_apis(const char *text, uint32_t *apis, struct error *why)
{
	static const char *const words[] = { "hip", "opencl", "mpi" }; // in the order of their bits
	return parse_set(text, words, ARRAY_SIZE(words), apis) ||
	       fail(why, 0, "give hip, opencl or mpi, or several with commas between");
}

static bool parse_choice(const char *text, const char *const *choices, int *chosen,
			 struct error *why)
{
	scoped_text list = { 0 };
	for (*chosen = 0; choices[*chosen]; ++*chosen) {
		if (strcasecmp(choices[*chosen], text) == 0)
			return true;
		text_printf(&list, "%s%s", *chosen ? choices[*chosen + 1] ? ", " : " or " : "",
			    choices[*chosen]);
	}
	return fail(why, 0, "give %s", list.at);
}

static bool parse_truth(const char *text, bool *truth, struct error *why)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off",
					     "on",    "0",    "1",  NULL };
	int chosen;
	bool known = parse_choice(text, words, &chosen, why);
	*truth = chosen % 2;
	return known || fail(why, 0, "give true or false");
}

static bool parse_percent(const char *text, double *percent, struct error *why)
{
	char *end;
	*percent = strtod(text, &end);
	return (end > text && end == text + strspn(text, "0123456789.") &&
		(!*end || same_string(end, "%"))) ||
	       fail(why, 0, "give a percentage such as 5 or 2.5");
}

static bool store(struct settings *settings, const struct setting *setting, const char *text,
		  struct error *why)
{
	void *field = (char *)settings + setting->offset;
	switch (setting->type) {
	case VALUE_NONE:
		return parse_truth(text, field, why);
	case VALUE_APIS:
		return parse_apis(text, field, why);
	case VALUE_PERCENT:
		return parse_percent(text, field, why);
	case VALUE_TEXT:
	case VALUE_PATTERN:
		*(const char **)field = text;
		return setting->type == VALUE_TEXT || filter_check_pattern(text, why);
	case VALUE_CPUS:
	case VALUE_GPUS:
	case VALUE_RANKS:
		*(const char **)field = text;
		return counters_check_list(text, setting->type == VALUE_GPUS, why);
	case VALUE_PATTERNS:
		vec_push((struct string_list *)field, text);
		return *text ? filter_check_pattern(text, why)
			     : fail(why, 0, "the pattern is empty; for every name, give `.`");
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
		return parse_span(text, field) ||
		       fail(why, 0, "give a time such as 500ms, 30s, 5m, 2h or forever");
	case VALUE_INSTANT:
		*(const char **)field = text;
		return instant_check(text, why);
	case VALUE_COUNT:
		return parse_count(text, field, why);
	case VALUE_CHOICE:
		return parse_choice(text, setting->choices, field, why);
	default:
		return parse_findings(text, field, why);
	}
}

// A file or a variable may hold settings of other commands. Its output is for recordings only.
static bool applies(const struct settings *settings, const struct setting *setting,
		    enum source source)
{
	if (source == SOURCE_FLAG || source == SOURCE_DEFAULT || settings->command == CONFIG)
		return true;
	if (same_string(setting->name, "output") || same_string(setting->name, "format"))
		return settings->command == RUN || settings->command == ATTACH;
	if (same_string(setting->name, "env") && settings->command == REWRITE)
		return false;
	if (same_string(setting->name, "pid") && settings->operands[0])
		return false;
	return setting_is_for(setting, settings->command);
}

bool settings_give(struct settings *settings, const struct setting *setting, const char *value,
		   enum source source, const char *place, struct error *why)
{
	struct given *given = &settings->given[setting - setting_table];
	scoped(settings_fini) struct settings only_checked = { 0 };
	bool counts = source >= given->source && applies(settings, setting, source);
	struct error cause;
	if (!store(counts ? settings : &only_checked, setting, value, &cause))
		return fail(why, 0, "bad value \"%s\" for %s: %s", value,
			    source == SOURCE_FLAG ? place : setting->name, cause.text);
	if (!counts || source == SOURCE_DEFAULT)
		return true;
	if (setting->type != VALUE_LIST && setting->type != VALUE_ASSIGNMENT &&
	    setting->type != VALUE_FINDINGS && setting->type != VALUE_APIS &&
	    setting->type != VALUE_PATTERNS)
		given->values.len = 0;
	vec_push(&given->values, value);
	given->source = source;
	given->place = strings_intern(&settings->strings, place);
	return true;
}

bool settings_has(const struct settings *settings, const char *name)
{
	const struct setting *setting = setting_table;
	while (!same_string(setting->name, name))
		setting++;
	return settings->given[setting - setting_table].source != SOURCE_DEFAULT;
}
