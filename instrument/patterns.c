#include "instrument/patterns.h"

#include "core/short_name.h"
#include "symbolize/names/demangle.h"

void patterns_init(struct patterns *patterns, const struct string_list *texts)
{
	vec_extend(patterns, texts->len);
	for (size_t i = 0; i < texts->len; i++) {
		struct pattern *pattern = &patterns->at[i];
		pattern->text = texts->at[i];
		regcomp(&pattern->regex, pattern->text, REG_EXTENDED | REG_NOSUB);
		literals_init(&pattern->literals, pattern->text);
	}
}

void patterns_fini(struct patterns *patterns)
{
	vec_each(pattern, patterns) {
		regfree(&pattern->regex);
		literals_fini(&pattern->literals);
	}
	vec_fini(patterns);
}

void spelling_make(struct spelling *names)
{
	if (names->full.len)
		return;
	demangle_into(&names->full, names->mangled);
	text_truncate(&names->bare, 0);
	if (strpbrk(text_string(&names->full), "(<[."))
		short_name(&names->bare, names->full.at);
}

void spelling_reset(struct spelling *names, const char *mangled)
{
	names->mangled = mangled;
	text_truncate(&names->full, 0);
}

void spelling_fini(struct spelling *names)
{
	text_fini(&names->full);
	text_fini(&names->bare);
}

static bool matches(const struct pattern *pattern, const char *string)
{
	return regexec(&pattern->regex, string, 0, NULL, 0) == 0;
}

// A name that is pasted as it stands may have characters that mean something else in a pattern.
bool pattern_matches(const struct pattern *pattern, struct spelling *names)
{
	if (!literals_allow(&pattern->literals, names->mangled))
		return false;
	spelling_make(names);
	return matches(pattern, text_string(&names->full)) ||
	       (names->bare.len && matches(pattern, names->bare.at)) ||
	       strstr(text_string(&names->full), pattern->text) ||
	       same_string(names->mangled, pattern->text);
}

bool patterns_match(struct patterns *patterns, struct spelling *names)
{
	bool any = false;
	vec_each(pattern, patterns)
		if (!(any && pattern->has_matched) && pattern_matches(pattern, names))
			any = pattern->has_matched = true;
	return any;
}

bool patterns_name_file(const struct patterns *patterns, const char *path)
{
	vec_each(pattern, patterns)
		if (matches(pattern, path_base(path)) ||
		    (strchr(pattern->text, '/') && matches(pattern, path)))
			return true;
	return false;
}
