#include "sampler/stop/set_uid.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "sampler/proc/auxv.h"
#include "sampler/stop/detour.h"

// The second number of "Uid:" or "Gid:".
static uint64_t effective_id(const char *status, const char *key)
{
	char *ids = (char *)procfs_field(status, key) ?: "";
	strtoul(ids, &ids, 10);
	return strtoul(ids, NULL, 10);
}

static bool lacks_its_rights(const char *exe, const struct stat *st, const char *status)
{
	struct statvfs mount;
	bool lacks = (st->st_mode & S_ISUID && effective_id(status, "Uid:") != st->st_uid) ||
		     (st->st_mode & S_ISGID && st->st_mode & S_IXGRP &&
		      effective_id(status, "Gid:") != st->st_gid) ||
		     (!procfs_number(status, "CapPrm:", 16) &&
		      getxattr(exe, "security.capability", NULL, 0) > 0);
	return lacks && statvfs(exe, &mount) == 0 && !(mount.f_flag & ST_NOSUID);
}

// Not so for a script's interpreter, or after fexecve.
static bool names_the_program(int tid, uint64_t address, const struct stat *program)
{
	struct memory_reader memory = tracer_memory(tid);
	char path[PATH_MAX] = "";
	memory_read_some(&memory, address, path, sizeof(path) - 1);
	scoped_fd dir = procfs_open(O_PATH, "%d/%s", tid, *path == '/' ? "root" : "cwd");
	struct stat st;
	return fstatat(dir, path + strspn(path, "/"), &st, 0) == 0 &&
	       st.st_dev == program->st_dev && st.st_ino == program->st_ino;
}

// The new stack has the count of the arguments, their list, and that of the variables.
static bool repeat_exec(int tid, const struct stopped_regs *stop, const struct stat *program)
{
	static const char itself[] = "/proc/self/exe";
	uint64_t sp = stop->regs.value[DWARF_SP], count, path = auxv_read(tid).path;
	struct detour detour;
	if (stop->is_32_bit || !tracer_peek(tid, sp, &count) || !detour_begin(&detour, tid, stop))
		return false;
	if (!names_the_program(tid, path, program)) {
		scoped_fd in_proc = procfs_open(O_PATH | O_NOFOLLOW, "%d/root/proc/self", tid);
		if (in_proc < 0)
			return false;
		path = detour_address_of(&detour.plan,
					 memcpy(detour.plan.frame.scratch, itself, sizeof(itself)));
	}
	detour_plan_repeat_exec(&detour.plan, path, sp + sizeof(count),
				sp + (count + 2) * sizeof(count));
	return detour_commit(&detour) == DETOUR_TAKEN;
}

enum repair set_uid_restore(int tid, const struct stopped_regs *stop, bool stays_traced)
{
	char exe[32];
	format_array(exe, "/proc/%d/exe", tid);
	scoped_text status = { 0 };
	if (!procfs_read(&status, "%d/status", tid) ||
	    procfs_number(status.at, "NoNewPrivs:", 10) == 1)
		return REPAIR_NONE;
	// A program that the user may run but not read is closed to psamp, as sudo is on RHEL.
	struct stat st;
	if (stat(exe, &st) < 0)
		return errno == EACCES ? HARM_RIGHTS_MAYBE_LOST : REPAIR_NONE;
	if (!lacks_its_rights(exe, &st, status.at))
		return REPAIR_NONE;
	return !stays_traced && repeat_exec(tid, stop, &st) ? REPAIR_EXEC_REPEATED
							    : HARM_RIGHTS_LOST;
}
