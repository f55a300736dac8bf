#include "core/foreign.h"

enum {
	MAX_NAMES = 256
};

bool foreign_names_add(struct foreign_names *names, const char *name)
{
	vec_each(known, names)
		if (*known == name)
			return false;
	if (names->len == MAX_NAMES)
		return false;
	vec_push(names, name);
	return true;
}

// Each string has its length and a colon in front.
void foreign_add(struct text *cells, const char *name, const char *value)
{
	if (*value)
		text_printf(cells, "%zu:%s%zu:%s", strlen(name), name, strlen(value), value);
}

char *foreign_find(const char *cells, const char *name)
{
	for (char *at = (char *)cells; at && *at;) {
		size_t length = strtoul(at, &at, 10);
		bool is_wanted = length == strlen(name) && strncmp(at + 1, name, length) == 0;
		length = strtoul(at + 1 + length, &at, 10);
		if (is_wanted)
			return must_format("%.*s", (int)length, at + 1);
		at += 1 + length;
	}
	return NULL;
}
