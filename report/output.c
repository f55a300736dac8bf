#include "report/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "core/fd_budget.h"
#include "core/io.h"
#include "report/analysis/totals.h"
#include "report/store/zip.h"

static int create_temporary(struct output *output)
{
	// Hosts that share a folder can have equal pids.
	format_array(output->temporary, ".psamp-%d-%lx.tmp", getpid(), (unsigned long)now_ns());
	return openat(output->dir_fd, output->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
		      0666);
}

static bool open_stream(struct output *output, int flags, struct error *err)
{
	if (same_string(output->path, "-"))
		output->stream_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	else
		output->stream_fd = open(output->path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY |
							       O_CLOEXEC | flags);
	if (output->stream_fd < 0)
		return fail(err, errno == ENXIO ? 0 : errno, "cannot write %s%s", output->path,
			    errno == ENXIO ? ": nothing reads from it; start the reader first"
					   : "");
	bool is_binary = output->format == FORMAT_ZIP || output->format == FORMAT_PERFETTO ||
			 output->format == FORMAT_PPROF;
	if (is_binary && isatty(output->stream_fd))
		return fail(err, 0,
			    "will not write a %s file to a terminal; redirect it, or give -f text",
			    format_words[output->format]);
	return true;
}

static bool is_system_link(const char *path)
{
	return starts_with(path, "/dev/std") || starts_with(path, "/dev/fd/") ||
	       starts_with(path, "/proc/self/fd/");
}

bool output_is_stream(const char *path)
{
	struct stat st;
	return same_string(path, "-") || is_system_link(path) ||
	       (lstat(path, &st) == 0 && !S_ISREG(st.st_mode) && !S_ISLNK(st.st_mode) &&
		!S_ISDIR(st.st_mode));
}

static bool open_place(struct output *output, struct error *err)
{
	const char *path = output->path, *name = path_base(path);
	struct stat st;
	int status = lstat(path, &st) == 0 ? 0 : errno;
	if (!*name || (status == 0 && S_ISDIR(st.st_mode)))
		return fail(err, 0, "cannot write \"%s\": it is %s; give -o the name of a file",
			    path, *path ? "a folder" : "empty");
	if (output_is_stream(path))
		return open_stream(output, is_system_link(path) ? 0 : O_NOFOLLOW, err);
	output->dir_fd = status == ENAMETOOLONG ? -1 : open_folder_of(path);
	scoped_fd trial = output->dir_fd < 0 ? -1 : create_temporary(output);
	if (trial < 0 && fd_is_shortage(errno))
		return fd_explain_shortage(err);
	if (trial < 0) {
		error_set(err, errno, "cannot write %s", path);
		error_advise(err, err->errnum == ENOENT ? "make its folder first"
							: "choose another place with -o");
		return false;
	}
	unlinkat(output->dir_fd, output->temporary, 0);
	char real[PATH_MAX];
	fd_path(output->dir_fd, real, sizeof(real));
	output->folder = must_strdup(real);
	// In a folder such as /tmp, only its owner may replace a file.
	struct stat folder;
	if (status == 0 && geteuid() != 0 && st.st_uid != geteuid() &&
	    fstat(output->dir_fd, &folder) == 0 && folder.st_mode & S_ISVTX &&
	    folder.st_uid != geteuid())
		return fail(
			err, 0,
			"cannot replace %s, which belongs to another user; choose another name with -o",
			path);
	return true;
}

bool output_open(struct output *output, const char *path, enum format format, struct error *err)
{
	*output = (struct output){ .path = must_strdup(path),
				   .format = format == FORMAT_FROM_NAME ? format_of_name(path)
									: format,
				   .dir_fd = -1,
				   .stream_fd = -1 };
	if (open_place(output, err))
		return true;
	output_close(output);
	return false;
}

void output_open_beside(struct output *output, const struct output *other, const char *name)
{
	bool is_file = other->dir_fd >= 0;
	int folder_length = is_file ? (int)(path_base(other->path) - other->path) : 0;
	*output = (struct output){ .path = must_format("%.*s%s", folder_length, other->path, name),
				   .format = other->format,
				   .dir_fd = is_file ? fcntl(other->dir_fd, F_DUPFD_CLOEXEC, 0)
						     : open_folder_of(name),
				   .stream_fd = -1 };
	char here[PATH_MAX];
	fd_path(output->dir_fd, here, sizeof(here));
	output->folder = must_strdup(is_file ? other->folder : here);
}

void output_close(struct output *output)
{
	if (!output->path)
		return;
	fd_drop(&output->dir_fd);
	fd_drop(&output->stream_fd);
	free(output->path);
	free(output->folder);
	output->path = output->folder = NULL;
}

static bool path_leads_to_folder(const struct output *output)
{
	scoped_fd named = open_folder_of(output->path);
	return named >= 0 && is_same_file(output->dir_fd, named, ".");
}

// The target may have planted links on the way, and psamp may be root.
static int open_without_links(const char *folder, bool may_create)
{
	// psamp may have no right to the folders above its own.
	scoped_free char *here = getcwd(NULL, 0);
	bool is_below = here && starts_with(folder, here) && folder[strlen(here)] == '/';
	scoped_free char *parts = must_strdup(folder + (is_below ? strlen(here) : 0));
	int fd = open(is_below ? "." : "/", O_PATH | O_CLOEXEC);
	for (char *rest = parts, *part; fd >= 0 && (part = strsep(&rest, "/"));) {
		if (!*part)
			continue;
		scoped_fd parent = fd;
		if (may_create)
			mkdirat(parent, part, 0777);
		fd = openat(parent, part, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	}
	return fd;
}

bool output_find_folder(struct output *output, bool may_create)
{
	char now[PATH_MAX];
	if (!fd_path(output->dir_fd, now, sizeof(now)) || same_string(now, output->folder) ||
	    (!path_is_deleted(now) && path_leads_to_folder(output)))
		return true;
	scoped_fd found = open_without_links(output->folder, may_create);
	return found >= 0 && dup3(found, output->dir_fd, O_CLOEXEC) >= 0;
}

void output_current_path(const struct output *output, struct text *out)
{
	char now[PATH_MAX];
	if (fd_path(output->dir_fd, now, sizeof(now)) && !path_leads_to_folder(output))
		text_printf(out, "%s/%s", now, path_base(output->path));
	else
		text_add(out, output->path);
}

bool output_is_missing(const struct output *output)
{
	return output->dir_fd >= 0 &&
	       faccessat(output->dir_fd, path_base(output->path), F_OK, 0) < 0 && errno == ENOENT;
}

void output_abandon(const struct output *output)
{
	if (output->path && output->dir_fd >= 0)
		unlinkat(output->dir_fd, output->temporary, 0);
}

static bool copy_file(int from, int to)
{
	char piece[32 * KIB];
	for (size_t offset = 0, got; (got = read_at(from, piece, sizeof(piece), offset));
	     offset += got)
		if (!write_all(to, piece, got))
			return false;
	return true;
}

// A profile in a view, or else a text.
struct content {
	const struct profile *profile;
	enum view view;
	const struct text *text;
};

// On failure *err holds just the cause.
static bool write_content(const struct output *output, int fd, struct content content,
			  struct error *err)
{
	if (content.text)
		return write_all(fd, content.text->at, content.text->len) ||
		       fail(err, 0, "%s", strerror(errno));
	if (output->format == FORMAT_ZIP) {
		// A zip is written with seeks.
		scoped_fd scratch = output->stream_fd < 0 ? -1 : open_scratch();
		return zip_write_profile(output->stream_fd < 0 ? fd : scratch, content.profile,
					 err) &&
		       (copy_file(scratch, fd) || fail(err, 0, "%s", strerror(errno)));
	}
	struct spool spool = { .fd = fd };
	write_format(&spool, output->format, content.profile, content.view);
	return spool_finish(&spool) || fail(err, 0, "%s", strerror(errno));
}

static bool put_in_place(struct output *output, struct content content, struct error *err)
{
	struct error cause;
	if (output->stream_fd >= 0)
		return write_content(output, output->stream_fd, content, &cause) ||
		       fail(err, 0, "cannot write %s: %s", output->path, cause.text);
	scoped_fd fd = create_temporary(output);
	if (fd < 0 && errno == ENOENT)
		return fail(err, 0, "cannot write %s: its folder was removed", output->path);
	if (fd < 0)
		return fail(err, errno, "cannot write %s", output->path);
	bool written = write_content(output, fd, content, &cause);
	// NFS reports a full disk only here.
	if (written && fdatasync(fd) == 0 &&
	    renameat(output->dir_fd, output->temporary, output->dir_fd, path_base(output->path)) ==
		    0)
		return true;
	error_set(err, 0, "cannot write %s: %s", output->path,
		  written ? strerror(errno) : cause.text);
	unlinkat(output->dir_fd, output->temporary, 0);
	return false;
}

bool output_write(struct output *output, struct profile *profile, enum view view, struct error *err)
{
	profile_total(profile);
	return put_in_place(output, (struct content){ .profile = profile, .view = view }, err);
}

bool output_write_text(struct output *output, const struct text *text, struct error *err)
{
	return put_in_place(output, (struct content){ .text = text }, err);
}
