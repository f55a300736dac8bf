#include <inttypes.h>
#include <zip.h>

#include "report/csv.h"
#include "report/zip.h"

// For all tables together, unpacked. A day of 100 busy threads at 99 Hz is about this much.
#define MAX_TOTAL_BYTES ((uint64_t)32 << 30)

struct source {
	zip_file_t *file;
	uint64_t *left;
};

static int64_t read_entry(void *context, void *buffer, size_t size)
{
	struct source *source = context;
	int64_t got = zip_fread(source->file, buffer, size);
	if (got < 0 || (uint64_t)got > *source->left)
		return -1;
	*source->left -= (uint64_t)got;
	return got;
}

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

static bool read_tables(zip_t *archive, struct profile *profile, struct error *err)
{
	uint64_t left = MAX_TOTAL_BYTES;
	for (int id = 0; id < TABLE_COUNT; id++) {
		char name[64];
		format_array(name, "%s.csv", table_schemas[id].name);
		struct source source = { zip_fopen(archive, name, 0), &left };
		if (!source.file && table_schemas[id].optional &&
		    zip_name_locate(archive, name, 0) < 0)
			continue;
		if (!source.file)
			return fail(
				err, 0,
				"it has no %s that can be read, so it is not a recording as psamp writes them",
				name);
		bool good = csv_read_table((struct byte_source){ read_entry, &source }, profile,
					   (enum table_id)id, err);
		zip_fclose(source.file);
		if (!good || (id == TABLE_META && !check_version(profile, err)))
			return false;
	}
	return true;
}

struct profile *zip_read_profile(int fd, struct error *err)
{
	int code = 0;
	zip_t *archive = zip_fdopen(fd, 0, &code);
	if (!archive) {
		close(fd);
		error_set(err, 0, "it is not a zip file, or is cut short");
		return NULL;
	}
	struct profile *profile = profile_new();
	if (!read_tables(archive, profile, err) || !profile_check(profile, err))
		profile_drop(&profile);
	zip_discard(archive);
	return profile;
}
