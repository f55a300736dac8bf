// The user's patterns, and the names of a function that they are tried on.
#pragma once

#include <regex.h>

#include "core/text.h"
#include "instrument/literals.h"

struct pattern {
	const char *text;
	regex_t regex;
	struct literals literals;
	bool has_matched;
};

struct patterns {
	struct pattern *at;
	size_t len, cap;
};

// Borrows the texts, which are known to compile.
void patterns_init(struct patterns *patterns, const struct string_list *texts);
void patterns_fini(struct patterns *patterns);

// A symbol's names, made when they are first needed.
struct spelling {
	const char *mangled;
	struct text full, bare; // `bare` is the short name, and may be empty if that is the same
};

void spelling_reset(struct spelling *names, const char *mangled);
void spelling_make(struct spelling *names);
void spelling_fini(struct spelling *names);

bool pattern_matches(const struct pattern *pattern, struct spelling *names);
// Whether any does. It marks those that do.
bool patterns_match(struct patterns *patterns, struct spelling *names);

// By the file's name, or for a pattern with a slash by its path.
bool patterns_name_file(const struct patterns *patterns, const char *path);
