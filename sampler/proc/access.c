#include "sampler/proc/access.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/stat.h>

#include "core/fd_budget.h"
#include "sampler/proc/procfs.h"

#define CONTAINER_FIX                                                                              \
	"start the container with --cap-add SYS_PTRACE (in Kubernetes, add it to securityContext.capabilities)"

int access_yama_scope(void)
{
	scoped_text text = { 0 };
	return procfs_read(&text, "sys/kernel/yama/ptrace_scope") ? (int)strtol(text.at, NULL, 10)
								  : -1;
}

static uint64_t own_capabilities(const char *set)
{
	scoped_text status = { 0 };
	return procfs_read(&status, "self/status") ? (uint64_t)procfs_number(status.at, set, 16)
						   : 0;
}

bool access_has_ptrace_capability(void)
{
	return own_capabilities("CapEff:") >> CAP_SYS_PTRACE & 1;
}

bool access_proc_hides_pids(void)
{
	scoped_text mounts = { 0 };
	return procfs_read(&mounts, "self/mounts") && strstr(mounts.at, "hidepid=") &&
	       !strstr(mounts.at, "hidepid=0");
}

bool access_in_other_namespace(int pid, const char *kind)
{
	char ours[64], theirs[64], ours_again[64];
	// gVisor gives each link a number of its own, so that even two of ours differ.
	return procfs_link(ours, sizeof(ours), "self/ns/%s", kind) &&
	       procfs_link(theirs, sizeof(theirs), "%d/ns/%s", pid, kind) &&
	       strcmp(ours, theirs) != 0 &&
	       procfs_link(ours_again, sizeof(ours_again), "self/task/%d/ns/%s", getpid(), kind) &&
	       strcmp(ours, ours_again) == 0;
}

int access_tracing_thread(int pid, int tid)
{
	scoped_text status = { 0 };
	return procfs_read(&status, "%d/task/%d/status", pid, tid)
		       ? (int)MAX(procfs_number(status.at, "TracerPid:", 10), 0)
		       : 0;
}

int access_tracer(int pid, int tid, char *name, size_t size)
{
	scoped_text status = { 0 };
	int tracer = access_tracing_thread(pid, tid);
	if (!tracer)
		return 0;
	if (procfs_read(&status, "%d/status", tracer))
		tracer = (int)procfs_number(status.at, "Tgid:", 10);
	struct task_stat stat;
	format_to(name, size, "%s", process_stat_read(tracer, &stat) ? stat.name : "?");
	return tracer;
}

void access_explain_seccomp(const char *call, struct error *err)
{
	error_set(
		err, 0,
		"a seccomp filter denies psamp the %s system call; in a container, " CONTAINER_FIX,
		call);
}

void access_explain(const struct access_facts *facts, struct error *err)
{
	const char *elevate = facts->is_root || facts->in_container ? CONTAINER_FIX : "use --sudo";
	error_set(err, 0, "cannot read process %d (%s)", facts->pid, facts->name);
	if (facts->yama_scope >= 3)
		error_advise(
			err,
			"Yama forbids all tracing (kernel.yama.ptrace_scope = 3), which only a reboot with another value undoes");
	else if (facts->has_ptrace_capability)
		error_advise(
			err,
			"it is outside psamp's user namespace, or AppArmor or SELinux refused: run psamp from the host, or see the audit log");
	else if (facts->is_root)
		error_advise(err,
			     "psamp is root but lacks CAP_SYS_PTRACE, so sudo will not help: %s",
			     elevate);
	else if (facts->target_uid != facts->own_uid)
		error_advise(err, "it runs as another user (uid %d): run psamp as that user, or %s",
			     facts->target_uid, elevate);
	else if (facts->other_group)
		error_advise(err, "it runs with another group: run psamp with that group, or %s",
			     elevate);
	else if (facts->not_dumpable || facts->more_capabilities)
		error_advise(
			err,
			"it is not dumpable, as it is privileged or called prctl(PR_SET_DUMPABLE, 0): %s",
			elevate);
	else if (facts->yama_scope == 2)
		error_advise(
			err,
			"Yama lets only administrators trace (kernel.yama.ptrace_scope = 2): %s",
			elevate);
	else if (facts->yama_scope == 1 && !facts->is_descendant)
		error_advise(
			err,
			"Yama lets a process trace only its descendants (kernel.yama.ptrace_scope = 1): %s, or start the job as "
			"`psamp run --rate 0 -- COMMAND` and send that psamp SIGRTMIN for a dump",
			elevate);
	else
		error_advise(
			err,
			"a security module such as AppArmor or SELinux refused: see the audit log, or %s",
			elevate);
	err->errnum = EPERM;
}

// The first of the real, effective and saved ids on a line of /proc/PID/status that is not `own`.
static int differing_id(const char *status, const char *key, int own)
{
	char *cursor = (char *)procfs_field(status, key);
	for (int i = 0; cursor && i < 3; i++) {
		int id = (int)strtol(cursor, &cursor, 10);
		if (id != own)
			return id;
	}
	return own;
}

static bool is_descendant(int pid)
{
	struct task_stat stat;
	for (int depth = 0; depth < 1000 && pid != getpid() && process_stat_read(pid, &stat);
	     depth++)
		pid = stat.parent_pid;
	return pid == getpid();
}

void access_explain_refusal(int pid, int tid, struct error *err)
{
	scoped_text status = { 0 };
	struct task_stat stat = { 0 };
	struct stat file = { 0 };
	scoped_fd fd = procfs_open(O_PATH, "%d/mem", tid);
	procfs_read(&status, "%d/status", tid);
	process_stat_read(pid, &stat);
	struct access_facts facts = {
		.pid = pid,
		.has_ptrace_capability = access_has_ptrace_capability(),
		.is_root = geteuid() == 0,
		.in_container = !(own_capabilities("CapBnd:") >> CAP_SYS_PTRACE & 1),
		.is_descendant = is_descendant(pid),
		.own_uid = (int)getuid(),
		.target_uid = differing_id(text_string(&status), "Uid:", (int)getuid()),
		.other_group =
			differing_id(text_string(&status), "Gid:", (int)getgid()) != (int)getgid(),
		.more_capabilities = procfs_number(text_string(&status), "CapPrm:", 16) > 0,
		// The kernel gives such a process's files to root.
		.not_dumpable = fstat(fd, &file) == 0 && file.st_uid != getuid(),
		.yama_scope = access_yama_scope(),
	};
	format_array(facts.name, "%s", stat.name);
	access_explain(&facts, err);
}

bool access_check_pid(int *pid, struct error *err)
{
	scoped_text status = { 0 };
	struct task_stat stat;
	if (access("/proc/self/stat", R_OK) < 0)
		return fail(
			err, 0,
			"/proc is not mounted for this pid namespace; run `mount -t proc proc /proc`");
	if (!procfs_read(&status, "%d/status", *pid) || !process_stat_read(*pid, &stat)) {
		if (fd_is_shortage(errno))
			return fd_explain_shortage(err);
		if (kill(*pid, 0) < 0 && errno == ESRCH)
			return fail(
				err, 0,
				"there is no process %d; from outside a container, use the pid that `ps` shows here",
				*pid);
		return fail(
			err, 0,
			"process %d is hidden, as /proc is mounted with hidepid; run psamp as its user, or use --sudo",
			*pid);
	}
	*pid = (int)procfs_number(status.at, "Tgid:", 10);
	if (*pid == getpid())
		return fail(err, 0, "%d is this psamp's own pid; give the pid of another process",
			    *pid);
	if (stat.is_kernel_thread)
		return fail(
			err, 0,
			"%d (%s) is a kernel thread, with no user stack; as root, read /proc/%d/stack",
			*pid, stat.name, *pid);
	if (task_is_dead(&stat) && stat.thread_count <= 1)
		return fail(
			err, 0,
			"process %d (%s) has exited, and is a zombie until its parent collects it; try `psamp dump %d`",
			*pid, stat.name, stat.parent_pid);
	return true;
}
