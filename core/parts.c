#include "core/parts.h"

void *part_add(struct parts *parts, const struct part *part)
{
	vec_push(parts, { part, must_calloc(1, part->size) });
	return vec_last(parts).state;
}

void parts_fini(struct parts *parts)
{
	vec_each(entry, parts) {
		if (entry->part->fini)
			entry->part->fini(entry->state);
		free(entry->state);
	}
	vec_fini(parts);
}
