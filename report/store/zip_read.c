#include <errno.h>
#include <inttypes.h>

#include "core/upgrade.h"
#include "report/store/csv.h"
#include "report/store/zip.h"

// Unpacked. A day of 100 busy threads at 99 Hz comes to about the first.
#define MAX_STREAMED_BYTES ((int64_t)32 << 30)
#define MAX_KEPT_BYTES ((int64_t)1 << 30)

enum {
	MAX_STACK_DEPTH = 100000
};

static bool check_version(const struct profile *profile, struct error *err)
{
	int64_t version = profile_meta_integer(profile, "format_version");
	if (version > FORMAT_VERSION)
		return fail(err, 0,
			    "it has format %" PRId64
			    ", and this psamp reads up to format %d; use a newer psamp",
			    version, FORMAT_VERSION);
	return version >= 1 || fail(err, 0, "its meta.csv has no format_version");
}

// From the zip's directory, so before anything is unpacked.
static bool check_sizes(const struct archive *archive, struct error *err)
{
	int64_t streamed = 0, kept = 0;
	for (int id = 0; id < TABLE_COUNT; id++) {
		scoped_free char *name = must_format("%s.csv", table_schemas[id].name);
		int64_t *total = table_schemas[id].streamed ? &streamed : &kept;
		*total = sum_ns(*total, archive_size(archive, name));
		if (streamed > MAX_STREAMED_BYTES || kept > MAX_KEPT_BYTES)
			return fail(
				err, 0,
				"with %s, its tables unpack to more than the %d GiB that psamp reads",
				name, kept > MAX_KEPT_BYTES ? 1 : 32);
	}
	return true;
}

static bool check_depth(const struct profile *profile, struct error *err)
{
	scoped_free uint32_t *depths =
		must_calloc(profile->tables[TABLE_STACKS].len + 1, sizeof(*depths));
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS]) {
		depths[stack->stack] = depths[stack->parent] + 1;
		if (depths[stack->stack] > MAX_STACK_DEPTH)
			return fail(err, 0,
				    "its stack %" PRId64
				    " is deeper than the 100,000 frames that psamp reads",
				    stack->stack);
	}
	return true;
}

// Rows of a nanosecond are looks that a filter has kept, and may stand anywhere.
static bool check_order(const struct profile *profile, struct error *err)
{
	scoped_free int64_t *latest_ns =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(*latest_ns));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (sample->duration_ns <= 1)
			continue;
		if (MAX(sample->time_ns, 0) < latest_ns[sample->thread])
			return fail(
				err, 0,
				"the rows of samples.csv must be in the order of time_ns; sort them by that column");
		latest_ns[sample->thread] = MAX(sample->time_ns, 0);
	}
	return true;
}

static bool read_tables(struct archive *archive, struct profile *profile, struct error *err)
{
	for (int id = 0; id < TABLE_COUNT; id++) {
		scoped_free char *name = must_format("%s.csv", table_schemas[id].name);
		bool is_missing = archive_size(archive, name) < 0;
		if (is_missing && table_schemas[id].optional)
			continue;
		if (is_missing)
			return fail(err, 0, "it has no %s, so it is not a whole recording", name);
		// People open these first, and so may have changed them.
		if (table_schemas[id].derived)
			continue;
		struct byte_source source;
		if (!archive_open_file(archive, name, &source, err) ||
		    !csv_read_table(source, profile, (enum table_id)id, err) ||
		    (id == TABLE_META && !check_version(profile, err)))
			return false;
	}
	return true;
}

struct profile *zip_read_profile(struct archive *archive, struct error *err)
{
	struct profile *profile = profile_new();
	struct error why;
	if (check_sizes(archive, &why) && read_tables(archive, profile, &why) &&
	    profile_check(profile, &why) && check_depth(profile, &why) &&
	    check_order(profile, &why)) {
		profile_upgrade(profile);
		return profile;
	}
	error_set(err, 0, "cannot read %s: %s", archive_name(archive), why.text);
	err->errnum = EBADMSG;
	profile_free(profile);
	return NULL;
}

static bool load_only(struct archive *archive, void *context, struct error *err)
{
	struct profile **first = context, *profile = zip_read_profile(archive, err);
	if (!profile || !*first) {
		*first = *first ?: profile;
		return profile != NULL;
	}
	profile_free(profile);
	return fail(
		err, 0,
		"there is more than one recording there, such as %s; name one, or join them with `psamp merge`",
		archive_name(archive));
}

struct profile *zip_load(const char *path, void (*skipped)(const char *why), struct error *err)
{
	struct profile *profile = NULL;
	if (!archive_each(
		    path,
		    &(struct archive_visitor){ load_only, NULL, &profile, .skipped = skipped },
		    err))
		profile_drop(&profile);
	return profile;
}
