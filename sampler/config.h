// What a sampler is asked to do.
#pragma once

#include "instrument/options.h"
#include "symbolize/unwind/unwind.h"

struct sampler_config {
	const char *mode;    // the command's name
	const char *command; // NULL for that of the first process
	int rate_hz;
	int64_t delay_ns, duration_ns; // when to record samples
	int64_t stall_ns;	       // FOREVER not to report a stall
	bool output_is_progress;
	bool no_children, no_stop, no_args, catch_crash, locals;
	bool kernel_frames;	     // only with no_stop
	const char *kernel_refusal;  // why there are none, though they were asked for; or NULL
	const char *without_runtime; // the name of one that is not to be read, or NULL
	int64_t window_ns; // if not 0, the journal is turned into a profile and starts over this
			   // often
	bool reports_idle; // asks for EVENT_IDLE
	bool asks_for_spinning; // also of ranks in their calls
	bool one_look;		// finish at once
	uint64_t recording_id;	// the same in all its parts; 0 for what is no recording
	int64_t most_stacks;	// for those who read the journal
	bool has_periods;	// it may be asked to begin another journal
	int64_t long_stall_ns;	// if not 0, asks for EVENT_LONG_STALL
	enum unwinder unwinder;
	struct debug_options debug;
	struct ids pids;
	int counter_rate_hz;
	const char *cpus, *gpus; // NULL for the default
	const char *sysfs;

	struct trace_options trace;
	bool is_self_traced; // the process is rewritten, and has started this psamp
	int arena_fd;	     // then: its descriptor of the arena

	// For `run`: the command, and the subreaper to which its orphans go.
	int command_pid, adopter_pid;
	int64_t inherited_cpu_ns; // of the children of a shell that has become psamp by exec
	const char *shim_channel; // NULL with neither the shim nor the OpenCL layer
	bool has_shim, has_layer;
	const char *fellows_path; // for one rank of several: the file of sampler/job/fellows.h
	struct ids not_adopted;	  // the adopter's other children
};

// Whether --delay and --duration take in that time of the recording.
static inline bool config_records_at(const struct sampler_config *config, int64_t time_ns)
{
	return time_ns >= config->delay_ns &&
	       time_ns < time_after(config->delay_ns, config->duration_ns);
}
