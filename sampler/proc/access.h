// Whether psamp may look at a process, and if not, why and what to do about it.
#pragma once

#include "core/error.h"

// The tests that the kernel applies, as facts, so that the explanation can be tested without them.
struct access_facts {
	int pid;
	char name[64];
	bool has_ptrace_capability, is_root, in_container, is_descendant;
	int own_uid, target_uid; // the target's is the first of its user ids that differs
	bool other_group, more_capabilities, not_dumpable;
	int yama_scope; // -1 without Yama
};

void access_explain(const struct access_facts *facts, struct error *err);

// Says why the kernel refused to let psamp read the process.
void access_explain_refusal(int pid, int tid, struct error *err);

// Checks a pid that the user gave. A thread's id becomes that of its process.
bool access_check_pid(int *pid, struct error *err);

// Says which call a seccomp filter denies psamp, and the fix.
void access_explain_seccomp(const char *call, struct error *err);

// The thread that traces this one, or 0.
int access_tracing_thread(int pid, int tid);
// Its process, with the name.
int access_tracer(int pid, int tid, char *name, size_t size);

// `kind` is a name in /proc/PID/ns.
bool access_in_other_namespace(int pid, const char *kind);

int access_yama_scope(void);
bool access_has_ptrace_capability(void);
bool access_proc_hides_pids(void);
