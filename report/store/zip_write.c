#include <errno.h>
#include <zip.h>

#include "core/io.h"
#include "report/format.h"
#include "report/store/csv.h"
#include "report/store/zip.h"

// Level 1 is fifteen times faster than libzip's default of 9, and its result a third larger.
enum {
	DEFLATE_LEVEL = 1
};

// libzip pulls each entry's bytes inside zip_close(), so they are made only then.
struct entry {
	const struct profile *profile;
	struct table_scan scan; // its table is NULL for the files that are not tables
	enum table_id id;
	enum format format;
	enum view view;
	int scratch_fd; // where such a file waits
	uint64_t offset;
	zip_error_t error;
	struct text ready;
	size_t sent;
};

// The archive's own file. libzip would otherwise make and rename one by path.
struct sink {
	int fd;
	zip_error_t error;
};

static void refill(struct entry *entry)
{
	text_truncate(&entry->ready, 0);
	entry->sent = 0;
	for (const void *row; entry->scan.table && entry->ready.len < 64 * KIB &&
			      (row = table_scan_next(&entry->scan));)
		csv_write_row(&entry->ready, entry->profile, entry->id, row);
}

static zip_int64_t make_file(struct entry *entry)
{
	struct spool spool = { .fd = entry->scratch_fd = open_scratch() };
	write_format(&spool, entry->format, entry->profile, entry->view);
	if (spool_finish(&spool))
		return 0;
	// The scratch folder is full, and that must not cost the recording.
	fd_drop(&entry->scratch_fd);
	spool = (struct spool){ .fd = entry->scratch_fd = open_bytes("", 0) };
	spool.errnum = spool.fd < 0 ? errno : 0;
	write_format(&spool, entry->format, entry->profile, entry->view);
	if (spool_finish(&spool))
		return 0;
	zip_error_set(&entry->error, ZIP_ER_WRITE, errno);
	return -1;
}

static zip_int64_t serve_entry(void *context, void *data, zip_uint64_t size,
			       zip_source_cmd_t command)
{
	struct entry *entry = context;
	switch (command) {
	case ZIP_SOURCE_OPEN:
		if (!entry->scan.table)
			return make_file(entry);
		csv_write_header(&entry->ready, entry->profile, entry->id);
		return 0;
	case ZIP_SOURCE_ERROR:
		return zip_error_to_data(&entry->error, data, size);
	case ZIP_SOURCE_READ:
		if (!entry->scan.table) {
			size = read_at(entry->scratch_fd, data, size, entry->offset);
			entry->offset += size;
			return (zip_int64_t)size;
		}
		if (entry->sent == entry->ready.len)
			refill(entry);
		size = MIN(size, entry->ready.len - entry->sent);
		memcpy(data, text_string(&entry->ready) + entry->sent, size);
		entry->sent += size;
		return (zip_int64_t)size;
	case ZIP_SOURCE_CLOSE:
		fd_drop(&entry->scratch_fd);
		text_fini(&entry->ready);
		return 0;
	case ZIP_SOURCE_STAT:
		zip_stat_init(data);
		return sizeof(zip_stat_t);
	case ZIP_SOURCE_FREE:
		fd_drop(&entry->scratch_fd);
		text_fini(&entry->ready);
		free(entry);
		return 0;
	case ZIP_SOURCE_SUPPORTS:
		return ZIP_SOURCE_SUPPORTS_READABLE;
	default:
		return -1;
	}
}

static zip_int64_t sink_result(struct sink *sink, zip_int64_t result)
{
	if (result < 0)
		zip_error_set(&sink->error, ZIP_ER_WRITE, errno);
	return result;
}

static zip_int64_t serve_sink(void *context, void *data, zip_uint64_t size,
			      zip_source_cmd_t command)
{
	struct sink *sink = context;
	const zip_source_args_seek_t *seek = data;
	switch (command) {
	case ZIP_SOURCE_WRITE:
		return sink_result(sink, write_all(sink->fd, data, size) ? (zip_int64_t)size : -1);
	case ZIP_SOURCE_SEEK_WRITE:
		return sink_result(sink, MIN(lseek(sink->fd, seek->offset, seek->whence), 0));
	case ZIP_SOURCE_TELL_WRITE:
		return sink_result(sink, lseek(sink->fd, 0, SEEK_CUR));
	case ZIP_SOURCE_STAT:
		zip_stat_init(data);
		((zip_stat_t *)data)->valid = ZIP_STAT_SIZE;
		return sizeof(zip_stat_t);
	case ZIP_SOURCE_ERROR:
		return zip_error_to_data(&sink->error, data, size);
	case ZIP_SOURCE_SUPPORTS:
		return ZIP_SOURCE_SUPPORTS_WRITABLE;
	default: // it starts empty, and its owner commits or discards it
		return 0;
	}
}

static bool add_entry(zip_t *archive, const char *name, const struct entry *template)
{
	struct entry *entry = memcpy(must_malloc(sizeof(*entry)), template, sizeof(*entry));
	entry->scratch_fd = -1;
	zip_source_t *source = zip_source_function(archive, serve_entry, entry);
	zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8) : -1;
	if (index < 0) {
		source ? zip_source_free(source) : free(entry);
		return false;
	}
	return zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_DEFLATE,
					DEFLATE_LEVEL) == 0 &&
	       zip_file_set_external_attributes(archive, (zip_uint64_t)index, 0, ZIP_OPSYS_UNIX,
						0100644U << 16) == 0;
}

static bool add_entries(zip_t *archive, const struct profile *profile)
{
	static const struct {
		const char *name;
		enum format format;
		enum view view;
	} files[] = {
		{ "summary.txt", FORMAT_TEXT, VIEW_WALL },
		{ "report.html", FORMAT_HTML, VIEW_DEFAULT },
		{ "flamegraph.svg", FORMAT_SVG, VIEW_DEFAULT },
		{ "flamegraph-cpu.svg", FORMAT_SVG, VIEW_CPU },
		{ "flamegraph-gpu.svg", FORMAT_SVG, VIEW_GPU },
		{ "trace.pftrace", FORMAT_PERFETTO, VIEW_WALL },
	};
	bool good = true;
	for (size_t i = 0; good && i < ARRAY_SIZE(files); i++)
		if (files[i].view != VIEW_GPU || profile->tables[TABLE_GPU_KERNELS].len)
			good = add_entry(archive, files[i].name,
					 &(struct entry){ .profile = profile,
							  .format = files[i].format,
							  .view = files[i].view });
	for (int id = 0; good && id < TABLE_COUNT; id++) {
		char name[64];
		format_array(name, "%s.csv", table_schemas[id].name);
		good = add_entry(archive, name,
				 &(struct entry){ profile, .scan.table = &profile->tables[id],
						  .id = (enum table_id)id });
	}
	return good;
}

bool zip_write_profile(int fd, const struct profile *profile, struct error *err)
{
	struct sink sink = { .fd = fd };
	zip_source_t *source = zip_source_function_create(serve_sink, &sink, &sink.error);
	zip_t *archive =
		source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &sink.error)
		       : NULL;
	if (archive && add_entries(archive, profile) && zip_close(archive) == 0)
		return true;
	if (sink.error.sys_err)
		error_set(err, 0, "%s", strerror(sink.error.sys_err));
	else
		error_set(err, 0, "%s", archive ? zip_strerror(archive) : "libzip refused");
	archive ? zip_discard(archive) : zip_source_free(source);
	return false;
}
