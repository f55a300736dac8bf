#include <elf.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>

#include "cli/failure.h"
#include "cli/keeper.h"
#include "cli/terminal.h"
#include "instrument/stub/layout.h"

static const struct {
	Elf64_Nhdr header;
	char name[(sizeof(TRACER_NOTE) + 3) / 4 * 4];
} tracer_note __attribute__((section(".note.psamp"), aligned(4),
			     used)) = { { .n_namesz = sizeof(TRACER_NOTE) }, TRACER_NOTE };

// Otherwise a file that psamp opens could become its stderr. A command still finds them closed.
static void fill_closed_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) < 0)
			return;
}

// glibc sets 64 MiB of address space aside for each thread that allocates, unless they share.
static void spare_address_space(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
		mallopt(M_ARENA_MAX, 1);
}

static enum command_id find_command(const char *name)
{
	int id = 0;
	while (id < COMMAND_COUNT && !same_string(command_table[id].name, name))
		id++;
	return (enum command_id)id;
}

static int print_help(enum command_id command, bool version)
{
	scoped_text out = { 0 };
	if (version)
		text_add(&out, "psamp " PSAMP_VERSION "\n");
	else if (command == COMMAND_COUNT)
		write_general_help(&out);
	else
		write_command_help(&out, command);
	return print_text(STDOUT_FILENO, &out) ? 0 : EXIT_FAILED;
}

static int refuse_command(const char *name)
{
	if (!name) {
		say("give a command: `psamp run -- COMMAND`, `psamp attach PID` or `psamp dump PID`; see `psamp --help`");
		return EXIT_USAGE;
	}
	if (same_string(name, "record")) {
		say("there is no `psamp record`; use `psamp run -- COMMAND`, or `psamp attach PID` for a live process");
		return EXIT_USAGE;
	}
	for (int id = 0; id < COMMAND_COUNT; id++) {
		if (edit_distance(name, command_table[id].name) <= 2 &&
		    name[0] == command_table[id].name[0]) {
			say("unknown command \"%s\"; did you mean `psamp %s`?", name,
			    command_table[id].name);
			return EXIT_USAGE;
		}
	}
	say("unknown command \"%s\"; the command comes first, as in `psamp run -- ./app`; see `psamp --help`",
	    name);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	fill_closed_descriptors();
	spare_address_space();
	int status;
	if (keeper_main(&status))
		return status;
	const char *name = argc > 1 ? argv[1] : NULL;
	if (same_string(name, "help") || same_string(name, "-h") || same_string(name, "--help") ||
	    same_string(name, "--version"))
		return print_help(find_command(argv[2]), same_string(name, "--version"));
	enum command_id command = find_command(name);
	if (command == COMMAND_COUNT)
		return refuse_command(name);
	scoped(settings_fini) struct settings settings;
	struct error err;
	if (!settings_parse(&settings, command, argv, &err))
		return complain(&err, command == RUN ? EXIT_RUN_FAILED : EXIT_USAGE);
	if (settings.help || settings.version)
		return print_help(command, settings.version);
	failure_init(&settings);
	status = command_table[command].main(&settings);
	failure_unguard();
	finish_printing();
	return status;
}
