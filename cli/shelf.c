#include "cli/shelf.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/options.h"

// Of the findings, and of the stalls, what led up to so many of the first stays, and to so many of
// the latest.
enum {
	KEPT_OCCASIONS = 5
};

struct shelved {
	int dir_fd; // borrowed
	char *name;
	ino_t inode;
	int64_t end_ns;
	// For stalls and findings: the numbers of the first and the last that it leads up to, or 0.
	int64_t first[OCCASION_SIGNAL], last[OCCASION_SIGNAL];
};

static bool is_taken(const char *path)
{
	scoped_free char *journal = must_format("%s.partial", path);
	struct stat st;
	return lstat(path, &st) == 0 || lstat(journal, &st) == 0;
}

void shelf_name(const struct shelf *shelf, enum occasion occasion, struct text *path)
{
	static const char *const words[] = { [OCCASION_STALL] = "-stall",
					     [OCCASION_FINDING] = "-finding",
					     [OCCASION_SIGNAL] = "-saved" };
	struct error ignored;
	output_name_from(shelf->settings, shelf->target_name, shelf->target_pid, path, &ignored);
	scoped_text suffix = { 0 };
	if (!strstr(shelf->settings->output ?: "", "%t")) {
		text_char(&suffix, '-');
		add_time_stamp(&suffix);
	}
	text_add(&suffix, words[occasion] ?: "");
	add_before_extension(path, suffix.at);
	scoped_free char *plain = must_strdup(path->at);
	for (int number = 2; is_taken(path->at); number++) {
		scoped_free char *count = must_format("_%d", number);
		text_truncate(path, 0);
		text_add(path, plain);
		add_before_extension(path, count);
	}
}

static bool tells_of_kept_occasion(const struct shelf *shelf, const struct shelved *file)
{
	for (int kind = OCCASION_STALL; kind <= OCCASION_FINDING; kind++)
		if (file->first[kind] && (file->first[kind] <= KEPT_OCCASIONS ||
					  file->last[kind] > shelf->counts[kind] - KEPT_OCCASIONS))
			return true;
	return false;
}

// Someone may have put another file in its place.
static void remove_file(const struct shelved *file)
{
	struct stat st;
	if (fstatat(file->dir_fd, file->name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    st.st_ino == file->inode)
		unlinkat(file->dir_fd, file->name, 0);
}

void shelf_add(struct shelf *shelf, int dir_fd, const char *name, enum occasion occasion,
	       int64_t end_ns)
{
	const struct settings *settings = shelf->settings;
	bool rotates = settings->rotate_ns != FOREVER;
	struct stat st;
	if (settings->keep_ns == FOREVER || (occasion == OCCASION_SIGNAL && !rotates) ||
	    fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	if (occasion != OCCASION_SIGNAL)
		vec_push(&shelf->files, { dir_fd, must_strdup(name), st.st_ino, .end_ns = end_ns });
	bool is_counted = occasion == OCCASION_STALL || occasion == OCCASION_FINDING;
	int64_t number = is_counted ? ++shelf->counts[occasion] : 0;
	size_t kept = 0;
	vec_each(file, &shelf->files) {
		bool is_recent = rotates ? end_ns - file->end_ns < settings->keep_ns
					 : file == &vec_last(&shelf->files);
		if (is_recent && number) {
			file->first[occasion] = file->first[occasion] ?: number;
			file->last[occasion] = number;
		}
		if (is_recent || tells_of_kept_occasion(shelf, file)) {
			shelf->files.at[kept++] = *file;
			continue;
		}
		remove_file(file);
		free(file->name);
	}
	shelf->files.len = kept;
}

void shelf_fini(struct shelf *shelf)
{
	vec_each(file, &shelf->files)
		free(file->name);
	vec_fini(&shelf->files);
	free(shelf->target_name);
}
