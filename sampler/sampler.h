// Watches a tree of processes from a thread of its own: samples them into a journal, and looks for
// hangs four times a second. The caller's thread stays free for signals and the terminal.
//
// SIGCHLD must be blocked in every thread. Until it is freed, the sampler alone reaps children.
#pragma once

#include "core/journal.h"
#include "diagnose/progress.h"
#include "sampler/config.h"
#include "sampler/task_stat.h"

enum sampler_event_kind {
	EVENT_FINDING,	       // with the look, whose findings are the new ones
	EVENT_RECOVERED,       // all findings are over, and there has been progress since
	EVENT_DUMP,	       // with the look
	EVENT_WINDOW,	       // with the profile of the time since the last
	EVENT_IDLE,	       // with the look, once each time that progress has ended for a while
	EVENT_SETTLED,	       // a deadlock is proved, and nothing else moves
	EVENT_STALLED,	       // with `stall` and `output_ns`
	EVENT_LONG_STALL,      // with `since_ns`, once each time that it has lasted that long
	EVENT_JOURNAL_SO_FAR,  // with `journal`, as sampler_request_journal() has asked
	EVENT_COMMAND_STOPPED, // by `signal`
	EVENT_COMMAND_EXITED,  // with `exit_status`, and `signal` if one ended it
	EVENT_ALL_GONE,
	EVENT_JOURNAL_FAILED, // with `errnum`
	EVENT_LOOKED,	      // the last look is taken; only names are still to come
	EVENT_FINISHED,
};

struct sampler_event {
	enum sampler_event_kind kind;
	struct profile *profile; // the receiver's to free
	struct journal *journal; // likewise
	int signal, exit_status, errnum;
	enum stall stall;
	int64_t since_ns;   // when progress has ended
	int64_t output_ns;  // when the command last printed
	bool has_dead_rank; // which a look does not show
};

#define SAMPLER_STUCK_MESSAGE                                                                      \
	"psamp was itself blocked in the kernel while it read the target, as on a hung file system, and gave up"

struct sampler_status {
	int64_t samples, threads, processes;
	bool stuck; // the sampling thread has been blocked in the kernel for seconds
};

// Finds the processes, and fails if none of config->pids can be read. Borrows the config.
// procfs_raise_file_limit() must have been called.
struct sampler *sampler_new(const struct sampler_config *config, struct error *err);

// For `attach`, before the start: the first process that was named.
const struct task_stat *sampler_first_process(const struct sampler *sampler, int *pid);

// Borrows the journal until the sampler has finished. A command must not have started yet, since it
// may have to be seized first.
bool sampler_start(struct sampler *sampler, struct journal *journal, struct error *err);

// For `run`: the command has been executed, so sampling begins. Times count from start_ns, which is
// from before that: psamp may have had no core since.
void sampler_command_started(struct sampler *sampler, int64_t start_ns);

// Readable when there is an event. Poll it for at most SAMPLER_POLL_MS, then call
// sampler_next_event().
enum {
	SAMPLER_POLL_MS = 50
};
int sampler_event_fd(const struct sampler *sampler);
// While the sampler sleeps, a poll may last longer: until this time.
int64_t sampler_poll_until_ns(const struct sampler *sampler);
bool sampler_next_event(struct sampler *sampler, struct sampler_event *event);

// Call it once after each poll.
struct sampler_status sampler_status(struct sampler *sampler);
void sampler_request_dump(struct sampler *sampler);

// Asks for a look, and the journal up to there. Unless next_fd is -1, a new period then begins in
// that file, which is borrowed. It is answered before EVENT_LOOKED, and only one may be open.
void sampler_request_journal(struct sampler *sampler, int next_fd);

// Asks for a last look and the end of the journal. EVENT_LOOKED and then EVENT_FINISHED follow.
void sampler_request_finish(struct sampler *sampler, bool command_has_exited);

// Waits until no thread is held, and keeps it so until sampler_resume(): for stopping psamp itself.
void sampler_pause(struct sampler *sampler);
void sampler_resume(struct sampler *sampler);

// Before sampler_start() or after EVENT_FINISHED. Any seize that is still pending ends here, and
// only now does the parent of a rewritten program learn of its end.
void sampler_free(struct sampler *sampler);
