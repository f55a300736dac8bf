#include "cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "core/io.h"

static char *if_runnable(const struct settings *settings, const char *path)
{
	char *whole = *path != '/' && settings->workdir
			      ? must_format("%s/%s", settings->workdir, path)
			      : must_strdup(path);
	struct stat st;
	if (stat(whole, &st) == 0 && S_ISREG(st.st_mode) && access(whole, X_OK) == 0)
		return whole;
	free(whole);
	return NULL;
}

static char *find_program(const struct settings *settings, const char *name)
{
	if (strchr(name, '/'))
		return if_runnable(settings, name);
	const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
	vec_each(assignment, &settings->environment)
		folders =
			starts_with(*assignment, "PATH=") ? *assignment + strlen("PATH=") : folders;
	for (char *found;; folders++) {
		int length = (int)strcspn(folders, ":");
		scoped_free char *path =
			must_format("%.*s%s%s", length, folders, length ? "/" : "", name);
		if ((found = if_runnable(settings, path)) || !*(folders += length))
			return found;
	}
}

char *command_file(const struct settings *settings)
{
	return find_program(settings, settings->operands[0]);
}

char *script_interpreter(const struct settings *settings, const char *path)
{
	char line[256] = "", *rest;
	scoped_fd fd = open_regular(AT_FDCWD, path);
	read_at(fd, line, sizeof(line) - 1, 0);
	line[strcspn(line, "\r\n")] = '\0';
	const char *word = starts_with(line, "#!") ? strtok_r(line + 2, " \t", &rest) : NULL;
	if (word && same_string(path_base(word), "env"))
		do
			word = strtok_r(NULL, " \t", &rest);
		while (word && (*word == '-' || strchr(word, '=')));
	return word ? find_program(settings, word) ?: must_strdup(word) : NULL;
}

static void ask_loader(const struct settings *settings, const char *loader, const char *path,
		       struct text *out)
{
	scoped_vec struct string_list variables = { 0 };
	for (char **variable = environ; *variable; variable++)
		vec_push(&variables, *variable);
	vec_each(assignment, &settings->environment)
		vec_push(&variables, *assignment);
	vec_push(&variables, NULL);
	scoped_fd answer = open_bytes(NULL, 0);
	scoped_free char *real = realpath(path, NULL);
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, answer, STDOUT_FILENO);
	int pid;
	if (real && posix_spawn(&pid, loader, &actions, NULL,
				(char *[]){ (char *)loader, "--list", real, NULL },
				(char **)variables.at) == 0)
		waitpid(pid, NULL, 0);
	posix_spawn_file_actions_destroy(&actions);
	lseek(answer, 0, SEEK_SET);
	read_rest(answer, out, 16 * MIB);
}

// Each line ends in "PATH (0xADDRESS)".
void list_libraries(const struct settings *settings, const struct image *program, const char *path,
		    struct strings *pool, struct string_list *paths)
{
	const Elf64_Phdr *segment = image_segment(program, PT_INTERP);
	struct cursor name = segment ? image_range(program, segment->p_offset, segment->p_filesz)
				     : cursor_over(NULL, 0);
	const char *loader = cursor_string(&name);
	scoped_text answer = { 0 };
	if (loader)
		ask_loader(settings, loader, path, &answer);
	for (char *rest = answer.at, *line; (line = strsep(&rest, "\n"));) {
		char *arrow = strstr(line, " => "), *end = strstr(line, " (0x");
		char *start = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t ");
		if (!end || end < start || !memchr(start, '/', (size_t)(end - start)))
			continue;
		*end = '\0';
		const char *library = strings_intern(pool, start);
		if (!paths->len || library != paths->at[0])
			vec_push(paths, library);
	}
}
