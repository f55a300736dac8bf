#include "cli/sudo.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cli/keeper.h"
#include "cli/own_files.h"
#include "cli/terminal.h"
#include "sampler/proc/procfs.h"

bool sudo_is_wanted(const struct settings *settings)
{
	return settings->sudo && !settings->elevated && geteuid() != 0;
}

// The copy reads these few from the psamp that started it, since sudo drops them.
static void take_caller_variables(void)
{
	static const char *const wanted[] = {
		"DEBUGINFOD_",	    "GITHUB_",	 "HOME=",  "XDG_CACHE_HOME=",
		"TMPDIR=",	    "NO_COLOR=", "RANK=",  "WORLD_SIZE=",
		"OMPI_COMM_WORLD_", "PMI",	 "SLURM_", "PERFETTO_PRODUCER_SOCK_NAME="
	};
	struct task_stat stat = { .parent_pid = getppid() };
	int pid;
	// Above this process is sudo, and with a pty a second sudo.
	do
		pid = stat.parent_pid;
	while (process_stat_read(pid, &stat) && same_string(stat.name, "sudo"));
	scoped_text environment = { 0 };
	procfs_read(&environment, "%d/environ", pid);
	for (size_t at = 0; at < environment.len; at += strlen(environment.at + at) + 1) {
		const char *entry = environment.at + at, *equals = strchr(entry, '=');
		for (size_t i = 0; equals && i < ARRAY_SIZE(wanted); i++) {
			scoped_free char *name =
				starts_with(entry, wanted[i])
					? must_format("%.*s", (int)(equals - entry), entry)
					: NULL;
			if (name)
				setenv(name, equals + 1, 1);
		}
	}
}

static bool become_caller(struct error *err)
{
	const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
	if (!user || !group || geteuid() != 0)
		return fail(err, 0, "--elevated is only for psamp's own use; give --sudo");
	uid_t uid = (uid_t)strtoul(user, NULL, 10);
	gid_t gid = (gid_t)strtoul(group, NULL, 10);
	const struct passwd *account = getpwuid(uid);
	// To trace, to read the target's files, and for /proc/PID/map_files and perf_event.
	const uint32_t kept =
		1U << CAP_SYS_PTRACE | 1U << CAP_DAC_READ_SEARCH | 1U << CAP_SYS_ADMIN;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];
	if (syscall(SYS_capget, &header, sets) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
	    (account ? initgroups(account->pw_name, gid) : setgroups(0, NULL)) < 0 ||
	    setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
		return fail(err, errno, "cannot become uid %s again", user);
	sets[0] = (struct __user_cap_data_struct){ .effective = sets[0].permitted & kept,
						   .permitted = sets[0].permitted & kept };
	sets[1] = (struct __user_cap_data_struct){ 0 };
	if (syscall(SYS_capset, &header, sets) < 0)
		return fail(err, errno, "cannot keep the right to trace");
	take_caller_variables();
	return true;
}

// Starts `sudo psamp ARGUMENTS...`, with these as its stdin and stdout unless they are -1.
static int spawn_sudo(const struct string_list *arguments, bool in_background, int input,
		      int output, struct error *err)
{
	scoped_free char *self = own_command();
	scoped_vec struct string_list argv = { 0 };
	vec_push(&argv, "sudo");
	if (in_background)
		vec_push(&argv, "-n");
	vec_push(&argv, "--");
	vec_push(&argv, self);
	vec_each(argument, arguments)
		vec_push(&argv, *argument);
	vec_push(&argv, NULL);
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	// In a process group of its own, sudo leaves the terminal to the command.
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK |
						      (in_background ? POSIX_SPAWN_SETPGROUP : 0));
	if (input >= 0)
		posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	if (output >= 0)
		posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	int pid, errnum = posix_spawnp(&pid, "sudo", &actions, &attributes, (char **)argv.at,
				       environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (errnum)
		error_set(err, errnum, "--sudo cannot run sudo");
	return errnum ? -1 : pid;
}

static int wait_for(int pid)
{
	int status = 0;
	waitpid(pid, &status, 0);
	return shell_status(status);
}

// psamp's own arguments, with --elevated and the settings from elsewhere added, and -e left out:
// its values are for COMMAND alone.
static void copy_arguments(const struct settings *settings, const char *elevated,
			   struct strings *strings, struct string_list *out)
{
	vec_push(out, settings->argv[1]);
	vec_push(out, elevated);
	for (const struct setting *setting = setting_table; setting->name; setting++) {
		const struct given *given = &settings->given[setting - setting_table];
		bool is_off =
			setting->type == VALUE_NONE && !*((const bool *)settings + setting->offset);
		if (given->source == SOURCE_FLAG || is_off || setting->type == VALUE_ASSIGNMENT)
			continue;
		vec_each(value, &given->values) {
			scoped_free char *flag =
				setting->type == VALUE_NONE
					? must_format("--%s", setting->name)
					: must_format("--%s=%s", setting->name, *value);
			vec_push(out, strings_intern(strings, flag));
		}
	}
	for (char **word = settings->argv + 2; *word; word++) {
		const char *kept = *word;
		vec_each(assignment, &settings->environment)
			if (*assignment >= *word && *assignment < *word + strlen(*word))
				kept = *assignment == *word ? "HIDDEN=" : "--env=HIDDEN=";
		vec_push(out, kept);
		if (settings->command == RUN && settings->no_args && *word == settings->operands[0])
			break;
	}
}

bool sudo_elevate(const struct settings *settings, struct error *err)
{
	if (!sudo_is_wanted(settings))
		return !settings->elevated || become_caller(err);
	scoped_vec struct string_list arguments = { 0 };
	scoped(strings_fini) struct strings flags = { 0 };
	copy_arguments(settings, "--elevated=0", &flags, &arguments);
	int pid = spawn_sudo(&arguments, false, -1, -1, err);
	if (pid < 0)
		return false;
	// This process stays, so that the copy can read its variables. sudo passes signals on.
	sigset_t all;
	sigfillset(&all);
	sigdelset(&all, SIGTSTP);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &all, NULL);
	siginfo_t info = { 0 };
	while (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && !info.si_pid) {
		siginfo_t received;
		if (sigwaitinfo(&all, &received) > 0 && received.si_code == SI_USER)
			kill(pid, received.si_signo);
	}
	_exit(wait_for(pid));
}

bool sudo_prepare(const struct settings *settings, struct error *err)
{
	if (!sudo_is_wanted(settings))
		return !settings->elevated || become_caller(err);
	scoped_fd nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	int pid = spawn_sudo(&(struct string_list){ (const char *[]){ "--version" }, 1, 1 }, false,
			     nothing, nothing, err);
	return pid >= 0 &&
	       (wait_for(pid) == 0 ||
		fail(err, 0,
		     "sudo refused; `psamp run` works without --sudo on anything but set-uid programs"));
}

int sudo_record_job(struct job *job)
{
	int requests[2], answers[2];
	struct error err;
	if (pipe2(requests, O_CLOEXEC) < 0 || pipe2(answers, O_CLOEXEC) < 0) {
		error_set(&err, errno, "cannot make a pipe");
		return complain(&err, EXIT_RUN_FAILED);
	}
	scoped_fd from_copy = requests[0], to_copy = answers[1];
	scoped_text link = { 0 };
	text_printf(&link, "--elevated=%d,%d", job->pid, job->parent_pid);
	vec_each(pid, &job->spared)
		text_printf(&link, ",%d", *pid);
	scoped_vec struct string_list arguments = { 0 };
	scoped(strings_fini) struct strings flags = { 0 };
	copy_arguments(job->settings, link.at, &flags, &arguments);
	job->helper_pid = spawn_sudo(&arguments, true, answers[0], requests[1], &err);
	close(answers[0]);
	close(requests[1]);
	if (job->helper_pid < 0)
		return complain(&err, EXIT_RUN_FAILED);
	vec_push(&job->spared, job->helper_pid);
	struct helper_end end = job_serve(job, from_copy, to_copy);
	if (end.how == HELPER_VANISHED && job->started) {
		scoped_text rest = { 0 };
		keeper_describe(job, &rest);
		say("the psamp that sudo started is gone, and nothing records any more%s",
		    text_string(&rest));
	}
	int status = end.how == HELPER_DONE ? end.status : keeper_see_out(job, NULL, end.saved);
	job_wait_for_helper(job);
	return status;
}

void sudo_hint_if_to_blame(const struct settings *settings, int exit_status)
{
	if (!exit_status || geteuid() != 0 || !getenv("SUDO_USER") || getenv("LD_LIBRARY_PATH"))
		return;
	vec_each(assignment, &settings->environment)
		if (starts_with(*assignment, "LD_LIBRARY_PATH="))
			return;
	// The dynamic loader exits with 127.
	say("%s sudo drops LD_LIBRARY_PATH; `psamp run` needs no sudo, and `psamp run --sudo` keeps your environment",
	    exit_status == 127 ? "the command probably could not load a library:"
			       : "if the command could not load a library, the cause may be that");
}
