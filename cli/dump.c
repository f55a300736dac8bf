#include <errno.h>
#include <fcntl.h>
#include <malloc.h>

#include "cli/dump_outline.h"
#include "cli/github.h"
#include "cli/live.h"
#include "cli/recording.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "report/formats/dump_json.h"
#include "report/text/look_text.h"
#include "sampler/corefile/core_dump.h"
#include "sampler/proc/procfs.h"

static int print_dump(const struct settings *settings, const struct profile *profile,
		      bool failed_on)
{
	scoped_text text = { 0 };
	if (settings->json)
		write_dump_json(&text, profile);
	else
		write_dump_text(&text, profile,
				(struct look_style){ wants_colour(settings, STDOUT_FILENO),
						     settings->verbose });
	if (!print_text(STDOUT_FILENO, &text))
		return EXIT_FAILED;
	github_report(profile, NULL);
	return failed_on ? EXIT_FINDING : 0;
}

static int open_core(const char *path, struct error *err)
{
	int fd = same_string(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	error_set(err, errno, "cannot open %s", path);
	if (err->errnum == EACCES)
		error_advise(err, "for a core of systemd's, try `coredumpctl dump | psamp dump -`");
	return -1;
}

static int dump_core(const struct settings *settings, const char *path)
{
	struct error err;
	scoped(sampler_config_fini) struct sampler_config config;
	if (!sampler_config_from(settings, &config, &err))
		return complain(&err, EXIT_USAGE);
	if (settings->operands[1] || settings->pids.len) {
		error_set(&err, 0, "give pids or one core file, and a core's program with --exe");
		return complain(&err, EXIT_USAGE);
	}
	procfs_raise_file_limit();
	scoped_fd fd = open_core(path, &err);
	if (fd < 0 && err.errnum == ENOENT) {
		error_set(
			&err, 0,
			"\"%s\" is not a pid, and there is no such core file; to find a process by name, use `pgrep NAME`",
			path);
		return complain(&err, EXIT_USAGE);
	}
	struct core_request request = { fd, same_string(path, "-") ? "stdin" : path, settings->exe,
					settings->sysroot };
	scoped_profile *profile = fd < 0 ? NULL : core_dump(&request, &config, &err);
	if (!profile)
		return complain(&err, EXIT_FAILED);
	apply_filters(settings, profile);
	return print_dump(settings, profile, meets_fail_on(settings, profile));
}

static int refuse(const struct settings *settings, const struct sampler_config *config,
		  const struct error *err)
{
	scoped(outline_fini) struct outline outline = { 0 };
	scoped_text text = { 0 };
	if (err->errnum == EPERM)
		outline_read(&outline, config);
	if (outline.processes.len && settings->json)
		write_outline_json(&text, &outline, err->text);
	else if (outline.processes.len)
		write_outline_text(&text, &outline);
	if (text.len)
		print_text(STDOUT_FILENO, &text);
	return complain(err, EXIT_FAILED);
}

static bool has_flag_for_cores(const struct settings *settings)
{
	for (const struct setting *setting = setting_table; setting->name; setting++)
		if ((same_string(setting->name, "exe") || same_string(setting->name, "sysroot")) &&
		    settings->given[setting - setting_table].source == SOURCE_FLAG)
			return true;
	return false;
}

int dump_main(const struct settings *settings)
{
	struct error err;
	if (core_operand(settings))
		return dump_core(settings, core_operand(settings));
	if (has_flag_for_cores(settings)) {
		error_set(
			&err, 0,
			"--exe and --sysroot are for a core file; if its name is a number, put ./ before it");
		return complain(&err, EXIT_USAGE);
	}
	scoped(sampler_config_fini) struct sampler_config config;
	int status = live_prepare(settings, &config);
	if (status)
		return status;
	// Otherwise glibc grows a thread's heap by a page at a time, with a system call for each.
	mallopt(M_TOP_PAD, 4 * MIB);
	sigset_t original;
	signals_block(&original);
	signal(SIGCHLD, SIG_DFL);
	config.one_look = true;
	config.debug.reads_ahead = true;
	struct sampler *sampler = sampler_new(&config, &err);
	if (!sampler) {
		pthread_sigmask(SIG_SETMASK, &original, NULL);
		return refuse(settings, &config, &err);
	}
	scoped(recording_fini) struct recording recording;
	if (!recording_start(&recording, settings, sampler, NULL, 0, &err))
		return complain(&err, EXIT_FAILED);
	for (struct sampler_event event; !recording.looked && !recording.stuck;)
		recording_wait(&recording, -1, FOREVER, &event);
	// No thread is held any more, so Ctrl-C and the like may do as they usually do.
	sigaddset(&original, SIGCHLD);
	pthread_sigmask(SIG_SETMASK, &original, NULL);
	recording_collect(&recording);
	if (recording.stuck) {
		say_harms(recording.profile);
		return EXIT_FAILED;
	}
	return print_dump(settings, recording.profile, recording.failed_on);
}
