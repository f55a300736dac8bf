#include "cli/search_paths.h"

#include <dirent.h>
#include <fcntl.h>

#include "cli/terminal.h"
#include "core/io.h"
#include "instrument/imports.h"

enum {
	MAX_FILES_READ = 500, // in each folder
	MAX_USERS_TOLD = 3,
};

// The caller frees it.
static char *real_folder(const char *path)
{
	char *real = realpath(path, NULL) ?: must_strdup("./");
	real[MAX(path_base(real) - real - 1, 1)] = '\0';
	return real;
}

// The loader tries an RPATH before LD_LIBRARY_PATH, unless the file has a RUNPATH too.
static const char *overruling_path(const struct image *image)
{
	return imports_dynamic_string(image, DT_RUNPATH, 0)
		       ? NULL
		       : imports_dynamic_string(image, DT_RPATH, 0);
}

static bool needs(const struct image *image, const char *library)
{
	const char *name;
	for (size_t i = 0; (name = imports_dynamic_string(image, DT_NEEDED, i)); i++)
		if (same_string(name, library))
			return true;
	return false;
}

// Returns how many it has named so far.
static size_t name_users_with_rpath(const char *folder, const char *library, size_t told,
				    const char *copy)
{
	DIR *dir = opendir(folder);
	const struct dirent *entry;
	for (int files = 0;
	     dir && files < MAX_FILES_READ && told < MAX_USERS_TOLD && (entry = readdir(dir));
	     files++) {
		int fd = open_regular(dirfd(dir), entry->d_name);
		struct image *image = fd < 0 ? NULL : image_open(fd, 0, &(struct error){ 0 });
		if (image && overruling_path(image) && needs(image, library)) {
			say("%s needs %s and has the RPATH %s, which comes before LD_LIBRARY_PATH, so it may load the original; give it LD_PRELOAD=%s",
			    entry->d_name, library, overruling_path(image), copy);
			told++;
		}
		image_free(image);
	}
	if (dir)
		closedir(dir);
	return told;
}

static void advise_on_library(const struct settings *settings, const struct image *input,
			      const char *from, const char *to)
{
	const char *name =
		imports_dynamic_string(input, DT_SONAME, 0) ?: path_base(settings->operands[0]);
	scoped_free char *copy = must_format("%s/%s", to, path_base(settings->output));
	if (!settings->quiet && same_string(name, path_base(copy)))
		say("to use it, set LD_LIBRARY_PATH=%s; a program with an RPATH needs LD_PRELOAD=%s",
		    to, copy);
	else if (!settings->quiet)
		say("programs ask for %s, so give it that name in a folder on LD_LIBRARY_PATH, or set LD_PRELOAD=%s",
		    name, copy);
	static const char *const near[] = { ".", "..", "../bin" };
	for (size_t i = 0, told = 0; i < ARRAY_SIZE(near); i++) {
		scoped_free char *folder = must_format("%s/%s", from, near[i]);
		told = name_users_with_rpath(folder, name, told, copy);
	}
}

void say_how_to_load(const struct settings *settings, const struct image *input)
{
	scoped_free char *from = real_folder(settings->operands[0]),
			 *to = real_folder(settings->output);
	const char *paths = imports_dynamic_string(input, DT_RUNPATH, 0) ?: overruling_path(input);
	if (paths && strstr(paths, "ORIGIN") && !same_string(from, to))
		say("it looks for its libraries in %s, which now starts from %s; write it into %s, or add their folder to LD_LIBRARY_PATH",
		    paths, to, from);
	if (!image_is_program(input) || imports_dynamic_string(input, DT_SONAME, 0))
		advise_on_library(settings, input, from, to);
	else if (overruling_path(input))
		say("it has the RPATH %s, which comes before LD_LIBRARY_PATH; to have it load a rewritten library in the place of one from there, name that in LD_PRELOAD",
		    overruling_path(input));
}
