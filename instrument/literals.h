// Demangling a million names takes seconds. Most patterns have a word that every match must hold,
// and a mangled name that lacks it can be passed over.
#pragma once

#include "core/vec.h"

struct literals {
	char **at;
	size_t len, cap;
};

// Words of which each name that matches the extended regular expression holds at least one, when it
// is mangled too. None if that cannot be said.
void literals_init(struct literals *literals, const char *pattern);
void literals_fini(struct literals *literals);

bool literals_allow(const struct literals *literals, const char *mangled);
