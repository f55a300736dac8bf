#include "cli/journal_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cli/kept.h"
#include "cli/terminal.h"
#include "core/fd_budget.h"
#include "core/io.h"
#include "core/journal.h"
#include "sampler/proc/procfs.h"

#define CHECK_PERIOD_NS (100 * MILLISECOND)
// Some tens of milliseconds' worth: signals and --timeout wait meanwhile.
#define COPY_STEP_BYTES (16 * MIB)
enum {
	PLACES = 4
};

// `recover` knows by the lock that a journal is in use.
static void mark_in_use(int fd)
{
	flock(fd, LOCK_EX | LOCK_NB);
}

static bool create_at(struct journal_file *file, int dir_fd, const char *path)
{
	format_array(file->wanted, "%s", path);
	file->fd = openat(dir_fd, path_base(path), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (file->fd < 0)
		return false;
	mark_in_use(file->fd);
	format_array(file->name, "%s", file->wanted);
	fd_path(file->fd, file->link, sizeof(file->link));
	return true;
}

static bool has_kept_files(int dir_fd, const char *journal)
{
	for (enum kept_file which = KEPT_EARLIER; which < KEPT_FILE_COUNT; which++) {
		scoped_free char *path = kept_path(journal, which);
		if (faccessat(dir_fd, path_base(path), F_OK, 0) == 0)
			return true;
	}
	return false;
}

// The journal of an earlier psamp, or of one that is running now, is never overwritten.
bool journal_file_create(struct journal_file *file, const struct output *output, struct error *err)
{
	*file = NO_JOURNAL_FILE;
	file->is_needed = true;
	if (!output || output->dir_fd < 0) {
		file->fd = open_scratch();
		return true;
	}
	for (int attempt = 1; file->fd < 0; attempt++) {
		scoped_free char *path =
			attempt == 1 ? must_format("%s.partial", output->path)
				     : must_format("%s.%d.partial", output->path, attempt);
		if (!has_kept_files(output->dir_fd, path) &&
		    !create_at(file, output->dir_fd, path) && errno != EEXIST)
			return fd_is_shortage(errno) ? fd_explain_shortage(err)
						     : fail(err, errno, "cannot write %s", path);
	}
	return true;
}

static void create_next(struct journal_file *file, int dir_fd, const char *path)
{
	*file = NO_JOURNAL_FILE;
	file->is_needed = true;
	if (*path && create_at(file, dir_fd, path))
		return;
	format_array(file->wanted, "%s", path);
	file->fd = open_scratch();
}

void journal_file_create_next(struct journal_file *file, const struct output *output)
{
	scoped_free char *path = must_format("%s.partial", output->path);
	create_next(file, output->dir_fd, path);
}

static const char *place(int index)
{
	const char *places[PLACES] = { getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm" };
	return places[index % PLACES] ?: "";
}

// What a spare's name starts with. The path is taken as written, since its folder may be gone.
static char *spare_prefix(const char *path)
{
	char folder[PATH_MAX] = "";
	if (*path != '/')
		procfs_link(folder, sizeof(folder), "self/cwd");
	if (path_is_deleted(folder))
		*strrchr(folder, ' ') = '\0';
	scoped_free char *whole = must_format("%s/%s", folder, path);
	scoped_text plain = { 0 };
	for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
		if (same_string(part, "..") && plain.len)
			text_truncate(&plain, (size_t)(strrchr(plain.at, '/') - plain.at));
		else if (*part && !same_string(part, "."))
			text_printf(&plain, "/%s", part);
	}
	return must_format("psamp-%012" PRIx64 "-",
			   hash_bytes(text_string(&plain), plain.len) >> 16);
}

// Whether the place is in the folder from which the journal was removed.
static bool is_being_cleaned(const struct journal_file *file, const char *folder)
{
	char link[PATH_MAX];
	fd_path(file->fd, link, sizeof(link));
	scoped_free char *real = realpath(folder, NULL);
	size_t length = (size_t)(path_base(link) - link);
	return *file->wanted && real && length > 1 && strncmp(real, link, length - 1) == 0 &&
	       (real[length - 1] == '/' || !real[length - 1]);
}

static void create_spare(struct journal_file *file)
{
	const char *folder = place(file->next_place++);
	if (!*folder || is_being_cleaned(file, folder))
		return;
	scoped_free char *prefix = spare_prefix(file->wanted);
	scoped_free char *path = must_format("%s/%sXXXXXX.zip.partial", folder, prefix);
	file->spare_fd = mkostemps(path, strlen(".zip.partial"), O_CLOEXEC);
	mark_in_use(file->spare_fd);
}

// Gives the name of a file that has one.
static bool find_name(const struct journal_file *file, int fd, char name[PATH_MAX])
{
	if (!is_same_file(fd, AT_FDCWD, file->wanted))
		return fd_path(fd, name, PATH_MAX) && !path_is_deleted(name);
	format_to(name, PATH_MAX, "%s", file->wanted);
	return true;
}

// The target may swap folders meanwhile, so the one that is checked is held.
static void remove_file(const struct journal_file *file, int fd)
{
	char name[PATH_MAX];
	scoped_fd dir_fd = find_name(file, fd, name) ? open_folder_of(name) : -1;
	if (dir_fd >= 0 && is_same_file(fd, dir_fd, path_base(name)))
		unlinkat(dir_fd, path_base(name), 0);
}

enum copying {
	COPY_FAILED,
	COPY_BEHIND,
	COPY_WHOLE
};

static enum copying copy_new_part(const struct journal_file *file, uint64_t limit)
{
	char piece[32 * KIB];
	struct stat st;
	if (fstat(file->spare_fd, &st) < 0)
		return COPY_FAILED;
	for (uint64_t copied = 0; copied < limit;) {
		uint64_t offset = (uint64_t)st.st_size + copied;
		ssize_t got = pread(file->fd, piece, sizeof(piece), (off_t)offset);
		if (got == 0)
			return COPY_WHOLE;
		if (got < 0 || !write_at(file->spare_fd, piece, (size_t)got, offset))
			return COPY_FAILED;
		copied += (uint64_t)got;
	}
	return COPY_BEHIND;
}

// Updates file->name, which is empty unless the result is COPY_WHOLE.
static enum copying give_name(struct journal_file *file, uint64_t limit)
{
	if (file->spare_fd < 0 && find_name(file, file->fd, file->name))
		return COPY_WHOLE;
	enum copying result = COPY_FAILED;
	for (int tried = 0; result == COPY_FAILED && tried <= PLACES; tried++) {
		if (file->spare_fd < 0)
			create_spare(file);
		if (find_name(file, file->spare_fd, file->name))
			result = copy_new_part(file, limit);
		if (result == COPY_FAILED) {
			remove_file(file, file->spare_fd);
			fd_drop(&file->spare_fd);
		}
	}
	if (result != COPY_WHOLE)
		*file->name = '\0';
	return result;
}

void journal_file_tend(struct journal_file *file)
{
	if (!file->is_needed || !*file->wanted || file->has_no_spare ||
	    now_ns() < file->next_check_ns)
		return;
	file->next_check_ns = now_ns() + CHECK_PERIOD_NS;
	// /proc answers without asking the file system, which may be hung.
	char link[PATH_MAX];
	fd_path(file->fd, link, sizeof(link));
	if (file->spare_fd < 0 && same_string(link, file->link))
		return;
	enum copying result = give_name(file, COPY_STEP_BYTES);
	fd_path(file->spare_fd < 0 ? file->fd : file->spare_fd, link, sizeof(link));
	if (result == COPY_BEHIND || (result == COPY_WHOLE && same_string(link, file->link)))
		return;
	format_array(file->link, "%s", link);
	file->has_no_spare = result == COPY_FAILED;
	if (file->has_no_spare)
		say("%s was removed, and no temporary folder takes a copy; the recording goes on, but would not outlive a kill of psamp",
		    file->wanted);
	else if (!same_string(file->name, file->wanted))
		say("%s was %s; the recording goes on in %s", file->wanted,
		    file->spare_fd < 0 ? "moved" : "removed", file->name);
}

bool journal_file_has_records(const struct journal_file *file)
{
	struct stat st;
	return fstat(file->fd, &st) == 0 && st.st_size > JOURNAL_EMPTY_SIZE;
}

const char *journal_file_keep(struct journal_file *file)
{
	file->is_needed = true;
	if (file->fd < 0 || give_name(file, UINT64_MAX) != COPY_WHOLE)
		return NULL;
	fd_path(file->spare_fd < 0 ? file->fd : file->spare_fd, file->link, sizeof(file->link));
	return file->name;
}

void journal_file_advise(struct journal_file *file, struct text *out)
{
	if (!journal_file_keep(file)) {
		text_add(out, "the recording is lost, since no folder takes its journal");
		return;
	}
	text_add(out, "the recording is kept; finish with `psamp recover ");
	text_shell_word(out, file->name);
	text_char(out, '`');
}

void journal_file_remove(struct journal_file *file)
{
	file->is_needed = false;
	remove_file(file, file->fd);
	remove_file(file, file->spare_fd);
	fd_drop(&file->spare_fd);
	*file->name = '\0';
}

// At each step, `recover` finds a whole period and all that came after it.
void journal_file_succeed(struct journal_file *current, struct journal_file *earlier,
			  struct journal_file *next, const struct output *output)
{
	scoped_free char *path = must_strdup(current->wanted);
	scoped_free char *older = kept_path(path, KEPT_EARLIER);
	bool is_in_place = *path && is_same_file(current->fd, output->dir_fd, path_base(path));
	if (is_in_place &&
	    renameat(output->dir_fd, path_base(path), output->dir_fd, path_base(older)) == 0) {
		format_array(current->wanted, "%s", older);
		format_array(current->name, "%s", older);
		fd_path(current->fd, current->link, sizeof(current->link));
	}
	journal_file_remove(earlier);
	create_next(next, output->dir_fd, path);
}

void journal_file_close(struct journal_file *file)
{
	fd_drop(&file->fd);
	fd_drop(&file->spare_fd);
}

char *journal_file_find_spare(const char *path)
{
	scoped_free char *prefix = spare_prefix(path);
	char *newest = NULL;
	int64_t newest_ns = -1;
	for (int index = 0; index < PLACES; index++) {
		DIR *dir = opendir(place(index));
		for (const struct dirent *entry; dir && (entry = readdir(dir));) {
			// Anyone can put a file there.
			struct stat st;
			if (!starts_with(entry->d_name, prefix) ||
			    !ends_with(entry->d_name, ".partial") ||
			    fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
			    !S_ISREG(st.st_mode) || st.st_uid != geteuid() ||
			    st.st_mtim.tv_sec * SECOND + st.st_mtim.tv_nsec <= newest_ns)
				continue;
			newest_ns = st.st_mtim.tv_sec * SECOND + st.st_mtim.tv_nsec;
			free(newest);
			newest = must_format("%s/%s", place(index), entry->d_name);
		}
		if (dir)
			closedir(dir);
	}
	return newest;
}
