#include "sampler/checkup.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "sampler/perf/perf.h"
#include "sampler/proc/access.h"
#include "sampler/proc/live_system.h"
#include "sampler/proc/processes.h"
#include "sampler/stop/tracer.h"

static struct error *add(struct checks *checks, const char *name, unsigned status)
{
	vec_push(checks, { .name = name, .status = status });
	return &vec_last(checks).result;
}

// Looks at a process as the sampler would, and passes on what it notes.
static void check_readable(struct checks *checks, const char *name, int pid, const char *success)
{
	struct sampler_config config = { 0 };
	struct targets targets;
	targets_init(&targets, &config, &live_system);
	struct process *process = process_add(&targets, (struct origin){ .pid = pid });
	if (!process)
		error_set(add(checks, name, CHECK_FAILED), 0, "process %d has exited", pid);
	else if (!process->readable)
		*add(checks, name, CHECK_FAILED) = *process->refusal;
	else if (targets.notes.list.len)
		error_set(add(checks, name, CHECK_LIMITED), 0, "%s",
			  targets.notes.list.at[0].row.message);
	else
		error_set(add(checks, name, CHECK_OK), 0, "%s", success);
	targets_fini(&targets);
}

static void check_child(struct checks *checks)
{
	int pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(0);
	}
	if (pid < 0) {
		error_set(add(checks, "ptrace", CHECK_FAILED), errno,
			  "cannot start a process to try it on");
		return;
	}
	check_readable(checks, "memory", pid, "psamp can read the stacks of programs that it runs");
	if (tracer_hold(pid) == 0)
		error_set(add(checks, "ptrace", CHECK_OK), 0,
			  "psamp can sample programs that it runs");
	else if (tracer_is_filtered())
		access_explain_seccomp("ptrace", add(checks, "ptrace", CHECK_FAILED));
	else
		access_explain_refusal(pid, pid, add(checks, "ptrace", CHECK_FAILED));
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}

static void check_attach(struct checks *checks)
{
	int scope = access_yama_scope();
	bool privileged = access_has_ptrace_capability();
	if (scope >= 3 || (scope > 0 && !privileged))
		error_set(
			add(checks, "attach", CHECK_LIMITED), 0,
			"Yama (kernel.yama.ptrace_scope = %d) keeps attach and dump from most processes; use --sudo, or start the job with `psamp run --rate 0`",
			scope);
	else if (privileged)
		error_set(add(checks, "attach", CHECK_OK), 0,
			  "attach and dump work on any process (CAP_SYS_PTRACE)");
	else
		error_set(add(checks, "attach", CHECK_OK), 0,
			  "attach and dump work on your own processes; others need %s",
			  geteuid() == 0 ? "CAP_SYS_PTRACE (--cap-add SYS_PTRACE)" : "--sudo");
	if (access_proc_hides_pids() && !privileged)
		error_set(
			add(checks, "hidepid", CHECK_LIMITED), 0,
			"/proc is mounted with hidepid, so other users' processes are hidden; use --sudo to see them");
}

static void check_proc(struct checks *checks)
{
	const struct proc_features *features = procfs_features();
	if (features->schedstat && features->children && features->syscall)
		error_set(add(checks, "proc", CHECK_OK), 0,
			  "/proc has schedstat, children and syscall");
	scoped(notes_fini) struct notes notes = { 0 };
	note_missing_proc_files(&notes);
	vec_each(note, &notes.list)
		error_set(add(checks, "proc", CHECK_LIMITED), 0, "%s", note->row.message);
}

void check_machine(struct checks *checks)
{
	if (access("/proc/self/stat", R_OK) < 0) {
		error_set(
			add(checks, "proc", CHECK_FAILED), 0,
			"/proc is not mounted for this pid namespace; run `mount -t proc proc /proc`");
		return;
	}
	check_proc(checks);
	check_child(checks);
	check_attach(checks);
	struct perf_source *perf = perf_open(0, SECOND, false);
	if (perf)
		error_set(add(checks, "perf_event", CHECK_OK), 0,
			  "threads that must not be stopped still get stacks");
	else
		error_set(
			add(checks, "perf_event", CHECK_LIMITED), 0,
			"it is denied, so a running thread has no stack under --no-stop or while it is unsafe to stop; all else works. "
			"To allow it: kernel.perf_event_paranoid = 2, and in a container --cap-add PERFMON");
	perf_close(perf);
}

void check_process(struct checks *checks, int pid)
{
	struct error err;
	char tracer_name[64];
	if (!access_check_pid(&pid, &err)) {
		*add(checks, "process", CHECK_FAILED) = err;
		return;
	}
	scoped_free char *success = must_format("psamp can read process %d", pid);
	check_readable(checks, "process", pid, success);
	int tracer = access_tracer(pid, pid, tracer_name, sizeof(tracer_name));
	if (tracer)
		error_set(
			add(checks, "tracer", CHECK_LIMITED), 0,
			"process %d is traced by %s (pid %d), so psamp cannot stop it; detach that for surer stacks",
			pid, tracer_name, tracer);
}
