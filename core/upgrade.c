#include "core/upgrade.h"

#include "core/vec.h"

// The kinds of the time before waits had a class. Later ones need no entry.
static const char *const old_kinds[CLASS_COUNT] = {
	[CLASS_LOCK] = (" mutex rwlock stdio-lock malloc-lock internal-lock loader-lock file-lock"
			" once static-guard gil python-lock python-rlock import-lock "),
	[CLASS_DATA] = " pipe socket ",
	[CLASS_EXIT] = " join child vfork ",
	[CLASS_WAKE] = " condition semaphore barrier futex park queue event future python-exit ",
	[CLASS_IDLE] = " gpu-idle go-idle ",
};

static enum wait_class class_of_old(const char *kind)
{
	scoped_free char *word = must_format(" %s ", kind ?: "");
	for (enum wait_class each = 0; each < CLASS_COUNT; each++)
		if (old_kinds[each] && strstr(old_kinds[each], word))
			return each;
	return CLASS_OUTSIDE;
}

static bool add_class(void *row, void *classes)
{
	struct wait_row *wait = row;
	wait->class = wait->class ?: ((const int64_t *)classes)[wait->object - 1];
	return true;
}

void profile_upgrade(struct profile *profile)
{
	struct table_scan scan = { .table = &profile->tables[TABLE_WAITS] };
	const struct wait_row *first = table_scan_next(&scan);
	if (!first || first->class)
		return;
	scoped_vec VEC(int64_t) classes = { 0 };
	table_each(object_row, object, &profile->tables[TABLE_OBJECTS])
		vec_push(&classes, class_of_old(object->kind));
	table_rewrite(&profile->tables[TABLE_WAITS], add_class, classes.at);
}
