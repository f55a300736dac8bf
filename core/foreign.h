// What a table from elsewhere has that psamp does not know: further columns, and other words in its
// own columns. They go with their row, as one string of names and values, and are written again.
#pragma once

#include "core/table.h"
#include "core/vec.h"

// Of the columns, from one pool of strings.
struct foreign_names {
	const char **at;
	size_t len, cap;
};

// Only for a row of a profile's table. It is NULL if there is nothing.
static inline const char **row_foreign(const struct schema *schema, const void *row)
{
	return (const char **)((const char *)row + schema->row_size) - 1;
}

// False if it is there already, or there are too many.
bool foreign_names_add(struct foreign_names *names, const char *name);

// An empty value adds nothing.
void foreign_add(struct text *cells, const char *name, const char *value);
// The value, for the caller to free, or NULL. `cells` may be NULL.
char *foreign_find(const char *cells, const char *name);
