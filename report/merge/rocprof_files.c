#include "report/merge/rocprof_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "core/io.h"
#include "report/merge/importer.h"

// Each refers only to those before it.
static const char *const parts[] = {
	"agent_info.csv",
	"hip_api_trace.csv",
	"hsa_api_trace.csv",
	"marker_api_trace.csv",
	"rccl_api_trace.csv",
	"rocdecode_api_trace.csv",
	"rocjpeg_api_trace.csv",
	"regions_trace.csv",
	"kernel_trace.csv",
	"memory_copy_trace.csv",
	"memory_allocation_trace.csv",
	"scratch_memory_trace.csv",
	"counter_collection.csv",
	"counter_collection_trace.csv",
};

enum {
	AGENTS = 0,
	NO_PART = ARRAY_SIZE(parts),
	MAX_DEPTH = 5,
};

static size_t part_named(const char *path)
{
	size_t part = 0;
	while (part < NO_PART && !ends_with(path, parts[part]))
		part++;
	return part;
}

static bool is_database(const char *path)
{
	char magic[sizeof(SQLITE_MAGIC)] = "";
	scoped_fd fd = open_regular(AT_FDCWD, path);
	read_at(fd, magic, sizeof(magic) - 1, 0);
	return same_string(magic, SQLITE_MAGIC) || (fd >= 0 && ends_with(path, "results.db"));
}

static void add(struct rocprof_files *files, const char *path, bool is_found)
{
	struct rocprof_file file = { must_strdup(path), is_found, is_database(path),
				     .first = files->all.len + 1 };
	file.part = file.is_database ? NO_PART : part_named(path);
	if (file.part != NO_PART) {
		file.stem = strlen(path) - strlen(parts[file.part]);
		uint64_t stem = hash_bytes(path, file.stem);
		file.first = map_get(&files->firsts, stem, file.stem) ?: file.first;
		map_put(&files->firsts, stem, file.stem, file.first);
	}
	vec_push(&files->all, file);
}

void rocprof_files_add(struct rocprof_files *files, const char *path)
{
	add(files, path, false);
}

static bool is_of_rocprof(const char *name)
{
	size_t part = part_named(name);
	return (part != NO_PART && part != AGENTS) || ends_with(name, ".db") ||
	       same_string(name, "results.json") || same_string(name, "results.csv") ||
	       (starts_with(name, "results_") && ends_with(name, ".csv"));
}

static void search(struct rocprof_files *files, const char *folder, int depth)
{
	struct dirent **entries = NULL;
	int count = scandir(folder, &entries, NULL, versionsort);
	for (int i = 0; i < count; i++) {
		scoped_free struct dirent *entry = entries[i];
		scoped_free char *path = must_format(
			"%s%s%s", folder, ends_with(folder, "/") ? "" : "/", entry->d_name);
		struct stat st;
		if (*entry->d_name == '.' || lstat(path, &st) < 0)
			continue;
		if (S_ISDIR(st.st_mode) && depth < MAX_DEPTH)
			search(files, path, depth + 1);
		else if (is_of_rocprof(entry->d_name) && stat(path, &st) == 0 &&
			 S_ISREG(st.st_mode) && (!ends_with(path, ".db") || is_database(path)))
			add(files, path, true);
	}
	free(entries);
}

bool rocprof_files_find(struct rocprof_files *files, const char *folder)
{
	size_t before = files->all.len;
	search(files, folder, 1);
	return files->all.len > before;
}

// Databases come first, since only they name their hosts.
static int compare_files(const void *first, const void *second)
{
	const struct rocprof_file *a = first, *b = second;
	return COMPARE(b->is_database, a->is_database) ?: COMPARE(a->first, b->first) ?: COMPARE(a->part, b->part);
}

static bool read_file(struct importer *importer, const char *path, bool has_agents,
		      struct error *err)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return fail(err, errno, "cannot read %s", path);
	return has_agents ? agents_read_csv(&importer->agents, &importer->profile->strings,
					    bytes_of_file(&fd), path, err)
			  : importer_read_text(importer, bytes_of_file(&fd), path, err);
}

// The agents are those beside the files, even if the user did not name them, or else `spare`. If
// one of the others is bad, *bad is that.
static bool read_process_once(struct rocprof_file *files, struct rocprof_file **bad, size_t count,
			      const char *spare, const struct trace_visitor *visitor,
			      struct error *err)
{
	scoped(importer_fini) struct importer importer;
	importer_init(&importer, visitor->demangle);
	importer.is_one_process = files->part != NO_PART;
	scoped_free char *beside =
		must_format("%.*s%s", (int)files->stem, files->path, parts[AGENTS]);
	scoped_fd fd = importer.is_one_process ? open_regular(AT_FDCWD, beside) : -1;
	const char *agents = fd >= 0 || files->part == AGENTS ? beside : spare, *first = NULL;
	if (agents && !read_file(&importer, agents, true, err))
		return false;
	for (struct rocprof_file *file = files; file < files + count; file++) {
		if (file->part == AGENTS || file->is_left_out ||
		    (file > files && file->part == file[-1].part))
			continue;
		first = first ?: file->path;
		if (!read_file(&importer, file->path, false, err)) {
			*bad = file;
			return false;
		}
	}
	if (!first)
		return true;
	if (!importer_finish(&importer, first, err))
		return false;
	visitor->trace(importer.profile, first, visitor->context);
	return true;
}

// A bad file that was only found costs no other. Nothing of it is kept.
static bool read_process(struct rocprof_file *files, size_t count, const char *spare,
			 const struct trace_visitor *visitor, struct error *err)
{
	for (;;) {
		struct rocprof_file *bad = NULL;
		if (read_process_once(files, &bad, count, spare, visitor, err))
			return true;
		if (!bad || !bad->is_found)
			return false;
		bad->is_left_out = true;
		visitor->skipped(err->text);
	}
}

// The path of the only agent_info.csv that was named without its process's files, or NULL.
static const char *spare_agents(const struct rocprof_file *files, size_t count)
{
	const char *path = NULL;
	size_t spares = 0;
	for (size_t i = 0; i < count; i++) {
		if (files[i].part != AGENTS ||
		    (i + 1 < count && files[i + 1].first == files[i].first))
			continue;
		path = files[i].path;
		spares++;
	}
	return spares == 1 ? path : NULL;
}

bool rocprof_files_read(struct rocprof_files *files, const struct trace_visitor *visitor,
			struct error *err)
{
	vec_sort(&files->all, compare_files);
	const char *spare = spare_agents(files->all.at, files->all.len);
	for (size_t at = 0, end = 0; at < files->all.len; at = end) {
		struct rocprof_file *file = &files->all.at[at];
		bool is_named = false;
		for (; end < files->all.len && files->all.at[end].first == file->first; end++)
			is_named |= !files->all.at[end].is_found;
		if (file->is_database ? rocpd_read(file->path, visitor, err)
				      : read_process(file, end - at, spare, visitor, err))
			continue;
		if (is_named)
			return false;
		if (err->errnum != ENOMSG)
			visitor->skipped(err->text);
	}
	return true;
}

void rocprof_files_fini(struct rocprof_files *files)
{
	vec_each(file, &files->all)
		free(file->path);
	vec_fini(&files->all);
	map_fini(&files->firsts);
}
