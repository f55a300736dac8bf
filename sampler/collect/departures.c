#include "sampler/collect/departures.h"

#include <sys/wait.h>

#include "symbolize/runtimes/runtimes.h"

#define ASKING_PERIOD_NS SECOND

enum {
	KEPT_PER_GRAVITY = 12,
	KEPT_FRAMES = 256,
	MAX_KNOWN_ZOMBIES = 4096,
};

// Shell scripts make a steady stream of statuses other than 0.
enum gravity {
	GRAVITY_ORDINARY,
	GRAVITY_STATUS,
	GRAVITY_VIOLENT, // a signal or an exception
	GRAVITY_COUNT,
};

// It holds the modules of its frames.
struct entry {
	struct departure departure;
	int own_id; // in its own pid namespace
	enum gravity gravity;
};

struct entries {
	struct entry *at;
	size_t len, cap;
};

struct departures {
	struct entries seen; // oldest first
	struct entry main;   // its main thread, once that has ended
	struct map zombies;  // by pid and start
	struct text loss;
	bool has_news, has_run; // since `loss` was made
	int64_t asked_ns;
};

static void drop_frames(struct departure *departure)
{
	vec_each(frame, &departure->frames)
		if (frame->module)
			module_release(frame->module);
	vec_fini(&departure->frames);
}

static void set_frames(struct departure *departure, const struct frame *frames, size_t count)
{
	drop_frames(departure);
	for (size_t i = 0; i < MIN(count, KEPT_FRAMES); i++) {
		if (frames[i].module)
			module_hold(frames[i].module);
		vec_push(&departure->frames, frames[i]);
	}
}

static void entry_fini(void *state)
{
	struct departure *departure = &((struct entry *)state)->departure;
	text_fini(&departure->name);
	text_fini(&departure->description);
	drop_frames(departure);
}

static void entries_fini(struct entries *entries)
{
	vec_each(entry, entries)
		entry_fini(entry);
	vec_fini(entries);
}

static struct entry copy_of(const struct departure *departure, int own_id, enum gravity gravity)
{
	struct entry copy = { { departure->kind, departure->id, .failed = departure->failed,
				.end_ns = departure->end_ns },
			      own_id,
			      gravity };
	text_add(&copy.departure.name, text_string(&departure->name));
	text_add(&copy.departure.description, text_string(&departure->description));
	set_frames(&copy.departure, departure->frames.at, departure->frames.len);
	return copy;
}

static void departures_fini(void *state)
{
	struct departures *departures = state;
	entries_fini(&departures->seen);
	entry_fini(&departures->main);
	map_fini(&departures->zombies);
	text_fini(&departures->loss);
}

static struct departures *departures_of(const struct process *process)
{
	static const struct part part = { sizeof(struct departures), departures_fini };
	return process_part(process, &part);
}

// Takes the entry over.
static void keep(struct process *process, struct entry entry)
{
	struct entries *seen = &departures_of(process)->seen;
	size_t alike = 0, oldest = 0;
	for (size_t i = seen->len; i--;) {
		if (seen->at[i].gravity == entry.gravity) {
			alike++;
			oldest = i;
		}
	}
	if (alike >= KEPT_PER_GRAVITY) {
		entry_fini(&seen->at[oldest]);
		memmove(&seen->at[oldest], &seen->at[oldest + 1],
			(--seen->len - oldest) * sizeof(entry));
	}
	vec_push(seen, entry);
	departures_of(process)->has_news |= entry.departure.failed;
}

// The stack that a thread had before its sightings turned worse, as they do when it is killed.
struct better_stack {
	struct entry entry;
	enum unwind_quality quality;
};

static struct better_stack *better_stack(const struct thread *thread)
{
	static const struct part part = { sizeof(struct better_stack), entry_fini };
	return thread_part(thread, &part);
}

static bool has_code(const struct backtrace *backtrace)
{
	vec_each(frame, &backtrace->frames)
		if (frame->module || frame_source_site(frame))
			return true;
	return false;
}

static void keep_present_stack(struct thread *thread)
{
	const struct backtrace *present = &thread->seen.backtrace;
	struct better_stack *kept = better_stack(thread);
	if (kept->entry.departure.frames.len || !has_code(present))
		return;
	set_frames(&kept->entry.departure, present->frames.at, present->frames.len);
	kept->quality = present->quality;
}

void departures_note_stack(struct thread *thread, const struct backtrace *next)
{
	const struct backtrace *present = &thread->seen.backtrace;
	struct better_stack *kept = better_stack(thread);
	if (!has_code(next) ||
	    (next->quality < UNWIND_INFERRED && present->quality >= UNWIND_INFERRED))
		keep_present_stack(thread);
	else if (has_code(present) || next->quality >= MIN(kept->quality, UNWIND_INFERRED))
		drop_frames(&kept->entry.departure);
}

static struct entry take_thread(struct thread *thread)
{
	keep_present_stack(thread);
	struct entry entry = better_stack(thread)->entry;
	*better_stack(thread) = (struct better_stack){ 0 };
	entry.departure.kind = "thread";
	entry.departure.id = thread->tid;
	entry.departure.end_ns = thread->process->targets->current.ns;
	entry.own_id = thread->seen.own_tid;
	text_add(&entry.departure.name, thread_name(thread));
	text_add(&entry.departure.description, "exited");
	return entry;
}

void departures_add_thread(struct thread *thread)
{
	struct process *process = thread->process;
	if (process->is_bystander)
		return;
	struct entry entry = take_thread(thread);
	// The main thread of a process that is killed may go well before the last one.
	if (thread->tid == process->pid) {
		entry_fini(&departures_of(process)->main);
		departures_of(process)->main = copy_of(&entry.departure, entry.own_id, 0);
	}
	keep(process, entry);
}

static void describe_ending(struct entry *entry, struct ending ending)
{
	struct text *out = &entry->departure.description;
	int status = ending.wait_status;
	text_truncate(out, 0);
	if (status == STATUS_UNKNOWN) {
		text_add(out, "ended");
	} else if (WIFSIGNALED(status)) {
		text_add(out, "was killed by ");
		text_signal(out, WTERMSIG(status));
		if (ending.memory)
			text_printf(out, ", %s for want of memory",
				    ending.memory == MEMORY_LIKELY ? "likely" : "possibly");
		// That is how `yes | head` ends.
		entry->gravity = WTERMSIG(status) == SIGPIPE ? GRAVITY_ORDINARY : GRAVITY_VIOLENT;
	} else {
		text_printf(out, "exited with status %d", WEXITSTATUS(status));
		entry->gravity = WEXITSTATUS(status) ? GRAVITY_STATUS : GRAVITY_ORDINARY;
	}
	entry->departure.kind = "process";
	entry->departure.failed = entry->gravity != GRAVITY_ORDINARY;
}

bool departures_know(const struct process *parent, int pid, const struct task_stat *stat)
{
	return map_get(&departures_of(parent)->zombies, (uint64_t)pid, (uint64_t)stat->start_ns);
}

static void keep_child(struct process *parent, struct entry entry, const struct task_stat *stat)
{
	struct map *zombies = &departures_of(parent)->zombies;
	if (zombies->len >= MAX_KNOWN_ZOMBIES)
		map_fini(zombies);
	map_put(zombies, (uint64_t)entry.departure.id, (uint64_t)stat->start_ns, 1);
	keep(parent, entry);
}

void departures_add_zombie(struct process *parent, int pid, const struct task_stat *stat,
			   struct ending ending)
{
	struct entry entry = { .departure.id = pid, .own_id = pid };
	text_add(&entry.departure.name, stat->name);
	describe_ending(&entry, ending);
	keep_child(parent, entry, stat);
}

// The oldest target stands in for a parent that is gone, or is not watched.
static struct process *next_of_kin(const struct process *process)
{
	struct process *parent = targets_process(process->targets, process->stat.parent_pid);
	if (parent && !parent->is_bystander && (!parent->ended || parent->id < process->id))
		return parent;
	vec_each(other, &process->targets->processes)
		if (!(*other)->ended && !(*other)->is_bystander)
			return *other;
	return NULL;
}

static struct entry take_main_thread(struct process *process)
{
	vec_each(thread, &process->threads)
		if ((*thread)->tid == process->pid)
			return take_thread(*thread);
	struct entry entry = departures_of(process)->main;
	departures_of(process)->main = (struct entry){ 0 };
	return entry;
}

void departures_add_process(struct process *process, struct ending ending)
{
	struct process *kin = process->is_bystander ? NULL : next_of_kin(process);
	if (!kin)
		return;
	vec_each(entry, &departures_of(process)->seen)
		if (entry->gravity == GRAVITY_VIOLENT)
			keep(kin, copy_of(&entry->departure, entry->own_id, entry->gravity));
	if (process->execed)
		return;
	struct entry entry = take_main_thread(process);
	struct text *name = &entry.departure.name;
	// A worker has its name on its first thread.
	if (!name->len || same_string(name->at, "MainThread")) {
		text_truncate(name, 0);
		text_add(name, process->stat.name);
	}
	entry.departure.id = process->pid;
	entry.departure.end_ns = process->targets->current.ns;
	describe_ending(&entry, ending);
	keep_child(kin, entry, &process->stat);
}

static void replace_text(struct text *text, const struct text *better)
{
	if (!better->len)
		return;
	text_truncate(text, 0);
	text_add(text, better->at);
}

// A runtime knows the name, and what a thread raised and where. The kernel knows what killed a
// process.
static void merge(struct entry *seen, const struct departure *told)
{
	struct departure *own = &seen->departure;
	replace_text(&own->name, &told->name);
	if (told->failed && seen->gravity != GRAVITY_VIOLENT) {
		replace_text(&own->description, &told->description);
		own->failed = true;
		seen->gravity = GRAVITY_VIOLENT;
	}
	if (told->frames.len && (told->failed || !own->frames.len))
		set_frames(own, told->frames.at, told->frames.len);
	own->end_ns = own->end_ns ?: told->end_ns;
}

struct gathering {
	const struct process *process;
	struct entries *all;
};

static void add_told(const struct departure *told, void *context)
{
	const struct gathering *gathering = context;
	struct entries *all = gathering->all;
	// A runtime strikes a thread off before its last steps, in which it can still hang.
	if (!told->failed && same_string(told->kind, "thread") &&
	    process_thread_by_own_id(gathering->process, told->id))
		return;
	for (size_t i = all->len; told->id && i--;) {
		struct entry *seen = &all->at[i];
		if (same_string(seen->departure.kind, told->kind) &&
		    (seen->departure.id == told->id || seen->own_id == told->id)) {
			merge(seen, told);
			return;
		}
	}
	vec_push(all, copy_of(told, told->id, told->failed ? GRAVITY_VIOLENT : GRAVITY_ORDINARY));
}

static void gather(struct process *process, bool ask, struct entries *all)
{
	struct gathering gathering = { process, all };
	vec_each(entry, &departures_of(process)->seen)
		vec_push(all, copy_of(&entry->departure, entry->own_id, entry->gravity));
	if (ask && process->readable && !process->memory_blocked && !process->ended)
		runtimes_list_departures(&process->view,
					 &(struct departure_visitor){ add_told, &gathering });
}

void departures_list(struct process *process, const struct departure_visitor *visitor)
{
	scoped(entries_fini) struct entries all = { 0 };
	if (!process->is_bystander)
		gather(process, true, &all);
	vec_each(entry, &all)
		visitor->visit(&entry->departure, visitor->context);
}

bool departures_include_kill(const struct process *process)
{
	vec_each(entry, &departures_of(process)->seen)
		if (entry->gravity == GRAVITY_VIOLENT)
			return true;
	return false;
}

static void describe_loss(const struct entries *all, struct text *out)
{
	const struct entry *worst = NULL;
	vec_each(entry, all)
		if (entry->gravity && (!worst || entry->gravity > worst->gravity ||
				       (entry->gravity == worst->gravity &&
					entry->departure.end_ns >= worst->departure.end_ns)))
			worst = entry;
	text_truncate(out, 0);
	if (!worst)
		return;
	const struct departure *lost = &worst->departure;
	text_add(out, lost->kind);
	if (lost->id)
		text_printf(out, " %d", lost->id);
	if (lost->name.len)
		text_printf(out, " (%s)", lost->name.at);
	text_printf(out, " %s", text_string(&lost->description));
}

const char *departures_loss(struct process *process, bool ask)
{
	if (process->is_bystander)
		return NULL;
	struct departures *departures = departures_of(process);
	int64_t now = process->targets->current.ns;
	departures->has_run |= process->ran_since_look;
	ask &= !departures->asked_ns || departures->has_news ||
	       (departures->has_run && now - departures->asked_ns >= ASKING_PERIOD_NS);
	if (ask || departures->has_news) {
		scoped(entries_fini) struct entries all = { 0 };
		gather(process, ask, &all);
		describe_loss(&all, &departures->loss);
		departures->has_news = departures->has_run = false;
		departures->asked_ns = ask ? now : 0;
	}
	return departures->loss.len ? departures->loss.at : NULL;
}
