#include "symbolize/elf/debug_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <zlib.h>

#include "core/io.h"
#include "symbolize/elf/debuginfod.h"

#define SYSTEM_DIR "/usr/lib/debug"
enum {
	MAX_SCANNED_FILES = 2000,
	MAX_SCAN_DEPTH = 3
};

struct search {
	const struct debug_query *query;
	struct debug_answer *answer;
	const char *link; // the name in .gnu_debuglink, or NULL
	uint32_t link_crc;
	int scanned;
};

static bool matches(const struct search *search, const struct image *candidate)
{
	if (*search->query->build_id)
		return strcmp(candidate->build_id_hex, search->query->build_id) == 0;
	return search->link && crc32_z(0, candidate->bytes, candidate->size) == search->link_crc;
}

// Takes over fd. `path` is NULL for a file that nothing said would match.
static bool consider(struct search *search, int fd, const char *path, const char *source)
{
	struct error err;
	struct image *image = fd < 0 ? NULL : image_open(fd, 0, &err);
	if (image && matches(search, image) &&
	    (image_section(image, ".symtab") || image_section(image, ".debug_info"))) {
		*search->answer = (struct debug_answer){ .image = image, .source = source };
		return true;
	}
	if (fd >= 0 && path && !(image && matches(search, image)))
		error_set(&search->answer->problem, 0, "the debug file %s was refused: it %s", path,
			  image ? "belongs to another build" : err.text);
	image_free(image);
	return false;
}

// Takes over `path`.
static bool try_path(struct search *search, int root_fd, const char *source, char *path)
{
	scoped_free char *owned = path;
	return consider(search, open_regular_in_root(root_fd, owned), owned, source);
}

static bool try_debug_dir(struct search *search, int root_fd, const char *dir, const char *source)
{
	const char *id = search->query->build_id, *path = search->query->path;
	if (strlen(id) > 2 && try_path(search, root_fd, source,
				       must_format("%s/.build-id/%.2s/%s.debug", dir, id, id + 2)))
		return true;
	int dir_length = (int)(path_base(path) - path);
	return search->link &&
	       (try_path(search, root_fd, source,
			 must_format("%s%.*s%s", dir, dir_length, path, search->link)) ||
		try_path(search, root_fd, source, must_format("%s/%s", dir, search->link)));
}

// In a folder that the user named, a file may have any name.
static bool scan_dir(struct search *search, int parent_fd, const char *name, int depth)
{
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return false;
	bool found = false;
	for (struct dirent *entry;
	     !found && search->scanned < MAX_SCANNED_FILES && (entry = readdir(dir));) {
		if (entry->d_name[0] == '.')
			continue;
		search->scanned++;
		found = consider(search, open_regular(fd, entry->d_name), NULL, "debug-dir") ||
			(depth < MAX_SCAN_DEPTH && scan_dir(search, fd, entry->d_name, depth + 1));
	}
	closedir(dir);
	return found;
}

static bool search_disk(struct search *search)
{
	const struct debug_query *query = search->query;
	const struct debug_options *options = query->options;
	if (query->named &&
	    (try_path(search, query->root_fd, "debuglink", must_strdup(query->named)) ||
	     (query->root_fd >= 0 && try_path(search, -1, "debuglink", must_strdup(query->named)))))
		return true;
	for (size_t i = 0; i < options->dir_count; i++)
		if (try_debug_dir(search, -1, options->dirs[i], "debug-dir"))
			return true;
	const char *path = query->path;
	int dir_length = (int)(path_base(path) - path);
	if (search->link &&
	    (try_path(search, query->root_fd, "debuglink",
		      must_format("%.*s%s", dir_length, path, search->link)) ||
	     try_path(search, query->root_fd, "debuglink",
		      must_format("%.*s.debug/%s", dir_length, path, search->link))))
		return true;
	if (try_debug_dir(search, query->root_fd, SYSTEM_DIR, "build-id") ||
	    (query->root_fd >= 0 && try_debug_dir(search, -1, SYSTEM_DIR, "build-id")))
		return true;
	for (size_t i = 0; *query->build_id && i < options->dir_count; i++)
		if (scan_dir(search, AT_FDCWD, options->dirs[i], 0))
			return true;
	return false;
}

void debug_file_find(const struct debug_query *query, struct debug_answer *answer)
{
	*answer = (struct debug_answer){ 0 };
	struct search search = { .query = query, .answer = answer };
	if (query->image) {
		struct cursor link = image_section_bytes(
			query->image, image_section(query->image, ".gnu_debuglink"));
		search.link = cursor_string(&link);
		link.offset = roundup(link.offset, 4);
		search.link_crc = (uint32_t)cursor_unsigned(&link, 4);
	}
	if (search_disk(&search) || !query->options->debuginfod || !*query->build_id)
		return;
	consider(&search, debuginfod_fetch(query, &answer->problem), "from debuginfod",
		 "debuginfod");
}
