// The file that a command would run, and the libraries that it would start with.
#pragma once

#include "cli/settings.h"
#include "symbolize/elf/image.h"

// As execvp() would find COMMAND, or NULL. The caller frees it.
char *command_file(const struct settings *settings);

// The program that runs a script, through `env` too; or NULL if the file is no script.
char *script_interpreter(const struct settings *settings, const char *path);

// Asks the program's loader, as ldd does, which runs none of its code. The strings are the pool's.
void list_libraries(const struct settings *settings, const struct image *program, const char *path,
		    struct strings *pool, struct string_list *paths);
