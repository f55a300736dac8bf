#include "report/store/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <zip.h>

#include "core/io.h"
#include "core/vec.h"

#define MARK "meta.csv"
// For all the zips within zips together. They hardly shrink when packed again.
#define MAX_GROWTH 20
#define MAX_NESTED_BYTES ((uint64_t)8 << 30)

enum {
	MAX_DEPTH = 4,
	MAX_ENTRIES = 100000,
};

struct archive {
	const char *name;
	zip_t *zip;
	const char *prefix; // of its files' names in the zip
	int dir_fd;	    // if there is no zip
	zip_file_t *file;
	int fd;
	uint64_t left;
};

struct search {
	const struct archive_visitor *visitor;
	struct error *err;
	size_t found, entries;
	uint64_t budget;     // of bytes to unpack
	VEC(char *) damaged; // why each could not be read
};

static void close_file(struct archive *archive)
{
	if (archive->file)
		zip_fclose(archive->file);
	archive->file = NULL;
	fd_drop(&archive->fd);
}

const char *archive_name(const struct archive *archive)
{
	return archive->name;
}

int64_t archive_size(const struct archive *archive, const char *file)
{
	struct stat st;
	if (!archive->zip)
		return fstatat(archive->dir_fd, file, &st, 0) == 0 ? st.st_size : -1;
	scoped_free char *name = must_format("%s%s", archive->prefix, file);
	zip_stat_t entry;
	return zip_stat(archive->zip, name, 0, &entry) == 0 ? (int64_t)MIN(entry.size, INT64_MAX)
							    : -1;
}

static int64_t read_file(void *context, void *buffer, size_t size)
{
	struct archive *archive = context;
	int64_t got = archive->zip ? zip_fread(archive->file, buffer, size)
				   : read(archive->fd, buffer, size);
	if (got < 0 || (uint64_t)got > archive->left)
		return -1;
	archive->left -= (uint64_t)got;
	return got;
}

bool archive_open_file(struct archive *archive, const char *file, struct byte_source *source,
		       struct error *err)
{
	close_file(archive);
	*source = (struct byte_source){ read_file, archive };
	archive->left = (uint64_t)MAX(archive_size(archive, file), 0);
	if (!archive->zip) {
		archive->fd = open_regular(archive->dir_fd, file);
		return archive->fd >= 0 || fail(err, errno, "cannot open its %s", file);
	}
	scoped_free char *name = must_format("%s%s", archive->prefix, file);
	archive->file = zip_fopen(archive->zip, name, 0);
	return archive->file ||
	       fail(err, 0, "cannot unpack its %s: %s", file, zip_strerror(archive->zip));
}

// The search goes on after the error that is set, and fails with it only if it finds nothing.
static bool pass_by(struct search *search)
{
	vec_push(&search->damaged, must_strdup(search->err->text));
	return true;
}

static bool report(struct search *search, struct archive archive)
{
	archive.fd = -1;
	bool good = search->visitor->recording(&archive, search->visitor->context, search->err);
	close_file(&archive);
	search->found += good;
	return good || (search->err->errnum == EBADMSG && pass_by(search));
}

static bool is_journal(const struct search *search, const char *name)
{
	return search->visitor->journal && ends_with(name, ".partial");
}

// Takes over fd.
static bool report_journal(struct search *search, int fd, const char *name)
{
	search->found++;
	search->visitor->journal(fd, name, search->visitor->context);
	return true;
}

static bool refuse(struct search *search, const char *name, const char *why)
{
	return fail(search->err, 0, "cannot read %s: %s", name, why);
}

static bool pass_damaged(struct search *search, const char *name, const char *why)
{
	refuse(search, name, why);
	return pass_by(search);
}

// macOS adds such files to what it packs.
static bool is_litter(const char *name)
{
	return starts_with(name, "__MACOSX") || starts_with(path_base(name), ".");
}

static bool search_zip(struct search *search, int fd, const char *name, int depth);

static bool search_nested(struct search *search, zip_t *zip, const char *entry, const char *name,
			  int depth)
{
	scoped(close_file) struct archive outer = { .zip = zip, .prefix = "", .fd = -1 };
	struct byte_source source;
	struct error why;
	if (depth >= MAX_DEPTH)
		return refuse(search, name,
			      "it lies within more than 3 other zips; unpack some first");
	if (!archive_open_file(&outer, entry, &source, &why))
		return pass_damaged(search, name, why.text);
	if (outer.left > search->budget)
		return refuse(
			search, name,
			"it unpacks to more than psamp allows a zip within a zip; unpack it first");
	search->budget -= outer.left;
	scoped_fd copy = open_scratch();
	scoped_free char *piece = must_malloc(64 * KIB);
	for (int64_t got; (got = source.read(source.context, piece, 64 * KIB));)
		if (got < 0 || !write_all(copy, piece, (size_t)got))
			return got < 0 ? pass_damaged(search, name, "it is damaged or cut short")
				       : refuse(search, name, strerror(errno));
	return is_journal(search, name) ? report_journal(search, fd_take(&copy), name)
					: search_zip(search, fd_take(&copy), name, depth + 1);
}

static void zip_drop(zip_t **zip)
{
	if (*zip)
		zip_discard(*zip);
}

// Takes over fd.
static bool search_zip(struct search *search, int fd, const char *name, int depth)
{
	int code = 0;
	scoped(zip_drop) zip_t *zip = zip_fdopen(fd, 0, &code);
	if (!zip) {
		close(fd);
		return pass_damaged(
			search, name,
			ends_with(name, ".partial")
				? "it is not a zip file; for a journal, use `psamp recover`"
				: "it is not a zip file, or is cut short");
	}
	zip_uint64_t count = (zip_uint64_t)zip_get_num_entries(zip, 0);
	search->entries += count;
	if (search->entries > MAX_ENTRIES)
		return refuse(
			search, name,
			"it holds more than 100,000 files; unpack it, and name the recordings");
	for (zip_uint64_t i = 0; i < count; i++) {
		const char *entry = zip_get_name(zip, i, 0) ?: "";
		scoped_free char *prefix =
			must_format("%.*s", (int)(path_base(entry) - entry), entry);
		bool is_mark = same_string(path_base(entry), MARK);
		scoped_free char *inner = must_format(
			"%s%s%s", name, is_mark && !*prefix ? "" : ": ", is_mark ? prefix : entry);
		if (is_litter(entry))
			continue;
		if (is_mark ? !report(search, (struct archive){ .name = inner,
								.zip = zip,
								.prefix = prefix })
			    : (ends_with(entry, ".zip") || is_journal(search, entry)) &&
				      !search_nested(search, zip, entry, inner, depth))
			return false;
	}
	return true;
}

static bool search_file(struct search *search, const char *path)
{
	struct stat st;
	int fd = open_regular(AT_FDCWD, path);
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail(search->err, errno == EINVAL ? 0 : errno, "cannot read %s%s", path,
			    errno == EINVAL ? ": it is not a regular file; save it as one first"
					    : "");
	if (is_journal(search, path))
		return report_journal(search, fd, path);
	search->budget = MIN(MAX_GROWTH * (uint64_t)st.st_size + MIB, MAX_NESTED_BYTES);
	search->entries = 0;
	return search_zip(search, fd, path, 1);
}

static bool search_folder(struct search *search, const char *path, int depth)
{
	scoped_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 && faccessat(fd, MARK, F_OK, 0) == 0)
		return report(search, (struct archive){ .name = path, .dir_fd = fd });
	struct dirent **entries = NULL;
	int count = fd < 0 ? -1 : scandir(path, &entries, NULL, versionsort);
	bool good = count >= 0 || fail(search->err, errno, "cannot read %s", path);
	for (int i = 0; i < count; i++) {
		scoped_free struct dirent *entry = entries[i];
		scoped_free char *inner =
			must_format("%s%s%s", path, ends_with(path, "/") ? "" : "/", entry->d_name);
		struct stat st;
		if (!good || is_litter(entry->d_name) || lstat(inner, &st) < 0)
			continue;
		if (S_ISDIR(st.st_mode))
			good = depth >= MAX_DEPTH || search_folder(search, inner, depth + 1);
		else if (ends_with(inner, ".zip") || is_journal(search, inner))
			good = search_file(search, inner);
	}
	free(entries);
	return good;
}

bool archive_each(const char *path, const struct archive_visitor *visitor, struct error *err)
{
	struct search search = { .visitor = visitor, .err = err };
	struct stat st;
	bool is_folder = stat(path, &st) == 0 && S_ISDIR(st.st_mode);
	bool good = is_folder ? search_folder(&search, path, 1) : search_file(&search, path);
	if (good && !search.found && search.damaged.len)
		good = fail(err, 0, "%s", search.damaged.at[0]);
	else if (good && !search.found && !visitor->may_find_nothing)
		good = refuse(&search, path,
			      "it has no " MARK ", so it is not a recording as psamp writes them");
	vec_each(why, &search.damaged) {
		if (good && visitor->skipped)
			visitor->skipped(*why);
		free(*why);
	}
	vec_fini(&search.damaged);
	return good;
}
