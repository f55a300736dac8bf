// The COMMAND of `psamp run`, as its parent sees it: starting it, passing signals on, following it
// into and out of job control, and ending it.
//
// With --sudo the psamp that records is another process. It then has a remote job, whose calls go
// over a pair of pipes to the unprivileged psamp, which has the real one and runs job_serve().
#pragma once

#include "cli/shim.h"
#include "sampler/job/launch.h"
#include "sampler/job/witness.h"
#include "sampler/sampler.h"

struct job {
	const struct settings *settings;
	bool remote;
	int pid, parent_pid;
	struct ids spared; // the parent's other children
	int fd;		   // readable when job_next_request() may have something
	bool exited;
	int exit_status, exit_signal;
	bool started, tree_ended;
	int64_t deadline_ns; // of --timeout
	int ending;	     // the status for which psamp has decided to end it, or 0

	struct shim_plan shim;
	sigset_t original_mask;
	struct ids inherited; // descriptors that psamp was given only to pass on
	struct launch launch;
	struct witness witness;
	int stop_asked,
		stopped_by; // job-control signals: that psamp got, and that stopped the command
	bool owes_term;
	int helper_pid, helper_status; // of sudo; the pid is 0 once it has been reaped
};

enum job_request {
	JOB_NOTHING,
	JOB_WANTS_DUMP,
	JOB_WANTS_SAVE,
	JOB_TERMINATED
};

// Forks, or for --elevated connects. Nothing runs yet. job_fini() is due either way.
bool job_init(struct job *job, const struct settings *settings, struct error *err);
void job_fini(struct job *job);

// For the keeper, which has the struct's bytes but nothing that they point to. It borrows both.
void job_resume(struct job *job, const struct settings *settings, struct ids spared);

// Returns 0, or after saying why it could not be run, the status for that.
int job_start(struct job *job);

// Passes on the signals that have come. A TERM is held back until job_pass_term().
// `sampler` is paused while psamp is stopped; with NULL, this also reaps.
enum job_request job_next_request(struct job *job, struct sampler *sampler);
void job_pass_term(struct job *job);

// What the sampler, which reaps while it lives, has seen.
void job_note_event(struct job *job, const struct sampler_event *event);

// These need the sampler to be gone. The first sends TERM to the whole tree, and later KILL.
void job_end_tree(struct job *job);
void job_wait(struct job *job, int64_t deadline_ns);

void job_say_timed_out(const struct job *job);

// The last step of `run`. Sees what is printed on its way, and returns the status, unless psamp has
// to die of a signal as the command did.
int job_exit(struct job *job, int status);

// From the keeper of a remote job: the parent must see to the command alone.
void job_tell_failure(const struct job *job, bool saved);

// How the psamp that records a remote job has ended.
struct helper_end {
	enum {
		HELPER_VANISHED,
		HELPER_FAILED, // and has said so
		HELPER_DONE
	} how;
	int status; // if it is done
	bool saved; // if it failed
};

// Serves a remote job until the other side has ended.
struct helper_end job_serve(struct job *job, int requests, int answers);

// Waits, as cli/linger.h says, for the other side to print its last.
void job_wait_for_helper(struct job *job);
