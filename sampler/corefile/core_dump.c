#include "sampler/corefile/core_dump.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "diagnose/crash.h"
#include "sampler/collect/collector.h"
#include "sampler/collect/spin.h"
#include "sampler/collect/waits.h"
#include "sampler/corefile/core_space.h"
#include "sampler/corefile/unpack.h"
#include "sampler/record/look_log.h"
#include "symbolize/runtimes/control_block.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/runtimes.h"

enum {
	FORKED_WITHOUT_EXEC = 0x40, // the kernel's PF_FORKNOEXEC
	KERNEL_CONTEXT_BYTES = 304, // its struct ucontext, which is smaller than libc's
};

static bool unknown_descriptor(const struct thread *thread, int fd, struct descriptor *out)
{
	*out = (struct descriptor){ .kind = DESCRIPTOR_UNKNOWN };
	return fd >= 0;
}

static bool has_thread(const struct process *process, int own_tid)
{
	return process_thread_by_own_id(process, own_tid);
}

// Ids rise, so one below the process's own is older than it.
static bool predates_fork(const struct process *process, int own_tid)
{
	const struct thread *leader = targets_thread(process->targets, process->pid);
	return own_tid < (leader ? leader->seen.own_tid : process->pid);
}

static void describe(struct process *process, bool afresh, struct snapshot_process *out)
{
}

// Nothing moves in a core. But a thread that had been woken and had not run yet looks asleep, and
// its futex shows that. For a bare futex, the judge knows what to make of it.
static void check(struct thread *thread, int64_t since_ns, struct thread_check *out,
		  struct snapshot_process *process)
{
	const struct object_reader *reader = thread->seen.object.reader;
	out->has_moved = reader->is_still_withheld
				 ? !reader->is_still_withheld(&thread->seen)
				 : out->word_changed && thread->seen.wait.kind != &wait_futex;
}

// A core does not say which memory was shared. But all that was has a file, which has no code.
static bool is_private(const struct mappings *mappings, uint64_t address)
{
	const struct mapping *mapping = maps_find(mappings, address);
	vec_each(other, mappings)
		if (mapping &&
		    (!mapping->inode || (other->executable && mapping_same_file(other, mapping))))
			return true;
	return false;
}

// Only those of a lock that could be shared with other processes, and is not.
static void find_holders(struct search *search, struct thread *thread)
{
	struct wait *wait = &thread->seen.wait;
	if (!wait->in_memory || !is_private(&thread->process->view.space->mappings, wait->address))
		return;
	wait->certainty = CERTAINTY_PROVED;
	wait->owner_fate = wait->holders.len ? OWNER_PRESENT : OWNER_EXITED;
}

static const struct system core_system = {
	.descriptor = unknown_descriptor,
	.has_thread = has_thread,
	.predates_fork = predates_fork,
	.describe = describe,
	.check = check,
	.find_holders = find_holders,
};

static void sight(struct thread *thread, const struct stopped_regs *stop)
{
	struct thread_view *seen = &thread->seen;
	struct space *space = seen->process->space;
	seen->regs = stop->regs;
	seen->call = stop->call;
	// A write that the dump has cut short was waiting for room.
	bool was_cut = stop->call.number == SYS_write && stop->result > 0 &&
		       (uint64_t)stop->result < stop->call.args[2];
	seen->state = stop_was_asleep(stop) || was_cut ? STATE_SLEEPING : STATE_RUNNING;
	call_guess_restarted(&seen->call);
	struct thread_copy copy = { .serial = 1, .is_asleep = true };
	runtimes_prepare(seen, &copy);
	struct stack_copy stack;
	stack_copy_init(&stack, (struct stack_range[2]){ 0 }, space->source.memory);
	struct guide guide = { runtimes_cross, &(struct sighted){ seen, &copy } };
	unwind(&(struct unwind_request){ space, &stack, &seen->regs, .wait = true, .guide = guide },
	       &seen->backtrace);
	runtimes_add_frames(seen, &copy, &seen->backtrace);
	thread_decode_wait(thread, &copy);
	parts_fini(&copy.parts);
	thread->sightings++;
	thread->since = thread->process->targets->previous;
	thread->seen_ns = thread->process->targets->current.ns;
}

static int compare_tids(const void *a, const void *b)
{
	return COMPARE((*(struct thread *const *)a)->tid, (*(struct thread *const *)b)->tid);
}

static void add_threads(struct process *process, const struct elf_core *core)
{
	const struct memory_reader *memory = &process->view.space->source.memory;
	scoped_vec VEC(const struct stopped_regs *) stops = { 0 };
	vec_each(dumped, &core->threads) {
		if (targets_thread(process->targets, dumped->tid))
			continue;
		struct thread *thread = thread_new(process, dumped->tid);
		thread->stat = process->stat;
		// gcore writes the ids that it sees, and locks hold those of the process's
		// namespace.
		thread->seen.own_tid =
			control_block_thread_id(memory, dumped->stop.thread_pointer) ?: dumped->tid;
		process->in_pid_namespace |= thread->seen.own_tid != dumped->tid;
		thread_list(thread);
		vec_push(&stops, &dumped->stop);
	}
	for (size_t i = 0; i < stops.len; i++) {
		struct thread *thread = process->threads.at[i];
		sight(thread, stops.at[i]);
		if (thread->seen.object.needs_another_look)
			sight(thread, stops.at[i]);
		thread_ask_name(thread);
		spin_note_sighting(thread, (struct spin_evidence){ .is_only_sighting = true });
	}
	vec_sort(&process->threads, compare_tids);
}

static struct process *add_process(struct targets *targets, struct core_space *space)
{
	const struct elf_prpsinfo *info = &space->core->process;
	struct process *process = process_new(targets, info->pr_pid);
	format_array(process->stat.name, "%.*s", (int)sizeof(info->pr_fname), info->pr_fname);
	process->stat.has_not_execed = info->pr_flag & FORKED_WITHOUT_EXEC;
	size_t length = strnlen(info->pr_psargs, sizeof(info->pr_psargs));
	while (length && info->pr_psargs[length - 1] == ' ')
		length--;
	process->command = must_format("%.*s", (int)length, info->pr_psargs);
	if (targets->config->no_args)
		process->command[strcspn(process->command, " ")] = '\0';
	process->readable = true;
	struct space_source source = core_space_source(space);
	process->view.space = space_new(targets->modules, &source);
	space_refresh(process->view.space);
	process_list(process);
	add_threads(process, space->core);
	return process;
}

static bool is_from_outside(const siginfo_t *signal, const struct elf_core *core)
{
	return signal->si_code <= 0 && signal->si_pid != core->process.pr_pid;
}

// Go handles a signal that asks for a core, and then aborts by itself. The kernel has left what it
// knew of the first signal after the registers, in the handler's frame.
static bool handles_request_for_core(const struct process *process, const struct elf_core *core)
{
	vec_each(thread, &process->threads) {
		vec_each(frame, &(*thread)->seen.backtrace.frames) {
			siginfo_t signal;
			if (!frame->module && frame->address == MARKER_SIGNAL &&
			    view_read(&(*thread)->seen, frame->sp + KERNEL_CONTEXT_BYTES, &signal,
				      sizeof(signal)) &&
			    (signal.si_signo == SIGQUIT || signal.si_signo == SIGABRT) &&
			    (signal.si_code == SI_KERNEL || is_from_outside(&signal, core)))
				return true;
		}
	}
	return false;
}

// A signal that someone sent to get a core is no crash.
static void note_signal(struct targets *targets, const struct elf_core *core, bool was_requested)
{
	struct fatal_signal fatal =
		fatal_signal_from(&core->signal, core->process.pr_pid, core->threads.at[0].tid);
	bool is_sent =
		fatal.number == SIGQUIT || is_from_outside(&core->signal, core) || was_requested;
	if (!is_sent)
		targets->fatal = fatal;
	if (is_sent && crash_signal_name(fatal.number))
		notes_add(&targets->notes, "core-signal",
			  "the process did not crash: the core was written because it was sent %s",
			  crash_signal_name(fatal.number));
	if (fatal.number == SIGXCPU || fatal.number == SIGXFSZ)
		notes_add(&targets->notes, "core-signal", "the process was ended by %s",
			  fatal.number == SIGXCPU
				  ? "SIGXCPU, for using more CPU time than `ulimit -t` allows"
				  : "SIGXFSZ, for writing a larger file than `ulimit -f` allows");
}

static void note_limits(struct targets *targets, const struct elf_core *core, const char *name)
{
	if (core->size < core->whole_size)
		notes_add(
			&targets->notes, "core-cut-short",
			"%s is cut short, at %" PRIu64 " of %" PRIu64
			" bytes, so stacks and locks may be missing; copy it again, or write it with `ulimit -c unlimited` and enough room on the disk",
			name, core->size, core->whole_size);
	notes_add(
		&targets->notes, "core-file",
		"a core shows one process at one instant: not whether it was making progress, what its descriptors are or who has their other ends, its children, its signal handlers, its deadlines, or the kernel's names for its threads");
}

// Those that handle a request for a core are not at their work.
static bool has_working_thread(const struct process *process, bool was_requested)
{
	vec_each(thread, &process->threads)
		if ((*thread)->seen.state == STATE_RUNNING && !spin_since_ns(*thread) &&
		    !(was_requested && frames_find_signal(&(*thread)->seen) >= 0))
			return true;
	return false;
}

static struct profile *look_at(struct core_space *space, struct targets *targets, const char *name)
{
	targets->previous.ns = now_ns();
	targets->current = (struct moment){ targets->previous.ns + MILLISECOND, 1 };
	const struct process *process = add_process(targets, space);
	bool was_requested = space->core->signal.si_signo == SIGABRT &&
			     handles_request_for_core(process, space->core);
	note_signal(targets, space->core, was_requested);
	scoped(collector_fini) struct collector collector = { 0 };
	collector_look(&collector, targets,
		       (struct snapshot){ .patience = PATIENCE_NONE,
					  .is_moving = has_working_thread(process, was_requested),
					  .has_gaps = space->core->missed_memory });
	if (space->missed_file && collector.diagnosis.verdict == VERDICT_WAITING)
		collector.diagnosis.verdict = VERDICT_UNKNOWN;
	if (crash_signal_name(targets->fatal.number) &&
	    collector.diagnosis.verdict > VERDICT_ABANDONED_LOCK)
		collector.diagnosis.verdict = VERDICT_EXITED;
	note_limits(targets, space->core, name);
	struct profile *profile =
		look_as_profile(targets, &collector.diagnosis, targets->previous.ns);
	profile_set_meta(profile, "mode", "core");
	return profile;
}

struct profile *core_dump(const struct core_request *request, const struct sampler_config *config,
			  struct error *err)
{
	scoped_fd sysroot =
		request->sysroot ? open(request->sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if (request->sysroot && sysroot < 0) {
		error_set(err, errno, "--sysroot needs a folder, and cannot use %s",
			  request->sysroot);
		return NULL;
	}
	int fd = core_unpack(request->fd, request->name, err);
	if (fd < 0)
		return NULL;
	scoped(elf_core_fini) struct elf_core core;
	if (!elf_core_open(&core, fd, request->name, err))
		return NULL;
	scoped(core_space_fini) struct core_space space = { &core, .exe = request->exe,
							    .sysroot_fd = sysroot };
	scoped(targets_fini) struct targets targets;
	targets_init(&targets, config, &core_system);
	space.notes = &targets.notes;
	return core_space_open(&space, err) ? look_at(&space, &targets, request->name) : NULL;
}
