#include "cli/config_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <strings.h>

#include "core/reader.h"

#define MAX_FILE_BYTES MIB
#define BLANKS " \t\f\v"

bool setting_is_configurable(const struct setting *setting)
{
	return setting->help && !same_string(setting->name, "help") &&
	       !same_string(setting->name, "version") && !same_string(setting->name, "config") &&
	       !same_string(setting->name, "all");
}

void write_variable_name(struct text *out, const struct setting *setting)
{
	text_add(out, "PSAMP_");
	for (const char *at = setting->name; *at; at++)
		text_char(out, (char)(*at == '-' ? '_' : toupper((unsigned char)*at)));
}

static char *trim(char *text)
{
	for (char *space; (space = strstr(text, "\xc2\xa0"));) // as pasted from a web page
		*(char *)memmove(space, space + 1, strlen(space)) = ' ';
	for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
		text[--length] = '\0';
	return text + strspn(text, BLANKS);
}

static const struct setting *find_setting(char *key, struct error *why)
{
	scoped_free char *spelled = must_strdup(key), *name = must_strdup(key + strspn(key, "-"));
	for (char *at = name; *at; at++)
		*at = (char)(*at == '_' || *at == ' ' ? '-' : tolower((unsigned char)*at));
	const char *bare = name + (starts_with(name, "psamp-") ? strlen("psamp-") : 0);
	const struct setting *nearest = setting_table;
	size_t best = SIZE_MAX;
	for (const struct setting *setting = setting_table; setting->name; setting++) {
		if (!setting_is_configurable(setting))
			continue;
		size_t distance = edit_distance(bare, setting->name);
		distance = distance && *bare &&
					   (starts_with(setting->name, bare) ||
					    ends_with(bare, setting->name))
				   ? MIN(distance, 2)
				   : distance;
		nearest = distance < best ? setting : nearest;
		best = MIN(best, distance);
	}
	if (best)
		error_set(
			why, 0,
			"unknown key \"%.60s\"; the nearest is \"%s\", and `psamp config --all` lists them all",
			spelled, nearest->name);
	return best ? NULL : nearest;
}

// Drops its quotes, and a comment or a semicolon after it. NULL if it is malformed.
static char *bare_value(char *value, struct error *why)
{
	static const char *const quotes[][2] = {
		{ "\"", "\"" }, { "'", "'" }, { "\u201c", "\u201d" }, { "\u2018", "\u2019" }
	};
	for (size_t i = 0; i < ARRAY_SIZE(quotes); i++) {
		if (!starts_with(value, quotes[i][0]))
			continue;
		char *start = value + strlen(quotes[i][0]);
		for (char *end = start; (end = strstr(end, quotes[i][1])); end++) {
			const char *rest = end + strlen(quotes[i][1]);
			if (strchr("#", rest[strspn(rest, BLANKS ";,")])) {
				*end = '\0';
				return start;
			}
		}
		error_set(why, 0, "the quote that starts its value does not end it");
		return NULL;
	}
	for (char *at = value; *at; at++)
		if ((*at == '#' || *at == ';') && (at == value || strchr(BLANKS, at[-1])))
			*at = '\0';
	for (size_t length = strlen(value); length && strchr(BLANKS ";", value[length - 1]);)
		value[--length] = '\0';
	return value;
}

static bool give(struct settings *settings, const struct setting *setting, const char *value,
		 enum source source, const char *place, struct error *why)
{
	if (starts_with(value, "$env:"))
		value = getenv(value + strlen("$env:")) ?: "";
	return !*value ||
	       settings_give(settings, setting, strings_intern(&settings->strings, value), source,
			     place, why);
}

static bool read_line(struct settings *settings, char *line, const char *place, struct error *why)
{
	line = trim(line);
	if (strchr("#;", *line) || starts_with(line, "//") ||
	    (*line == '[' && ends_with(line, "]")))
		return true;
	line += strncasecmp(line, "export ", strlen("export ")) == 0 ? strlen("export ") : 0;
	size_t length = strcspn(line, "=:");
	if (!line[length])
		return fail(
			why, 0,
			"\"%.60s\" is not a setting such as `rate = 50`; a title or a comment starts with #",
			line);
	line[length] = '\0';
	char *key = bare_value(trim(line), why),
	     *value = key ? bare_value(trim(line + length + 1), why) : NULL;
	const struct setting *setting = value ? find_setting(key, why) : NULL;
	return setting && give(settings, setting, value, SOURCE_FILE, place, why);
}

static bool read_file(struct settings *settings, const char *path, bool must_exist,
		      struct error *err)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	// A home that another user left in HOME cannot be entered.
	if (fd < 0 && !must_exist && access(path, F_OK) < 0)
		return true;
	scoped(reader_fini) struct reader reader = { .source = bytes_of_file(&fd) };
	size_t size = fd < 0 ? 0 : reader_fill(&reader, MAX_FILE_BYTES);
	if (fd < 0 || (reader.failed && !size))
		return fail(err, errno, "cannot read the configuration file %s", path);
	if (reader.failed || size >= MAX_FILE_BYTES || strlen(text_string(&reader.decoded)) != size)
		return fail(
			err, 0,
			"%s is not a configuration file, which is text of less than 1 MiB; `psamp config` prints one",
			path);
	char *rest = reader.decoded.at;
	for (int number = 1; rest; number++) {
		bool is_crlf = starts_with(rest + strcspn(rest, "\r\n"), "\r\n");
		char *line = strsep(&rest, "\r\n");
		rest = is_crlf ? rest + 1 : rest;
		scoped_free char *place = must_format("%s, line %d", path, number);
		struct error why;
		if (!read_line(settings, line, place, &why))
			return fail(err, 0, "%s: %s", place, why.text);
	}
	return true;
}

bool settings_load(struct settings *settings, struct error *err)
{
	for (const struct setting *setting = setting_table; setting->name; setting++) {
		scoped_text variable = { 0 };
		write_variable_name(&variable, setting);
		struct error why;
		if (setting_is_configurable(setting) &&
		    !give(settings, setting, getenv(variable.at) ?: "", SOURCE_VARIABLE,
			  variable.at, &why))
			return fail(err, 0, "the variable %s: %s", variable.at, why.text);
	}
	const char *named = settings->config ?: getenv("PSAMP_CONFIG_FILE"), *home = getenv("HOME");
	if (named && *named)
		return read_file(settings, named, true, err);
	scoped_free char *path = must_format("%s/.psamp.cfg", home ?: "");
	return !home || read_file(settings, path, false, err);
}
