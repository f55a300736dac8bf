// manual NAME: prints the file that `make install` puts down under that name.
#include "cli/manual/manual.h"
#include "cli/terminal.h"

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*write)(struct text *out);
	} files[] = {
		{ "psamp.1", write_man_page },
		{ "psamp.bash", write_bash_completion },
		{ "psamp.zsh", write_zsh_completion },
		{ "psamp.fish", write_fish_completion },
	};
	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(files); i++) {
		if (!same_string(argv[1], files[i].name))
			continue;
		scoped_text out = { 0 };
		files[i].write(&out);
		return print_text(STDOUT_FILENO, &out) ? 0 : EXIT_FAILED;
	}
	say("give psamp.1, psamp.bash, psamp.zsh or psamp.fish");
	return EXIT_USAGE;
}
