#include "sampler/observe/family.h"

#include "sampler/perf/perf.h"
#include "sampler/proc/process_source.h"

// One program of one process: from its fork or exec to its next exec or its exit.
struct program {
	int pid, parent_pid;
	char name[16];
	int64_t start_ns, end_ns;
	bool replaced;	      // by an exec
	bool lingers;	      // it has ended, but another CPU's ring may still bring a sample of it
	struct mappings code; // sorted
	uint64_t told_id;     // of the process that has its list as it is now
};

static struct program *add_program(struct family *family, int pid, int64_t start_ns)
{
	struct program *program = must_calloc(1, sizeof(*program));
	*program = (struct program){ .pid = pid, .start_ns = start_ns, .end_ns = FOREVER };
	struct program *earlier = map_get_pointer(&family->current, (uint64_t)pid, 0);
	if (earlier) {
		earlier->end_ns = start_ns;
		earlier->replaced = true;
		program->parent_pid = earlier->parent_pid;
	}
	map_put_pointer(&family->current, (uint64_t)pid, 0, program);
	vec_push(&family->programs, program);
	return program;
}

// What it covers has been unmapped, of which the kernel says nothing.
static void add_code(struct family *family, struct program *program, struct mapping mapping)
{
	size_t kept = 0;
	vec_each(old, &program->code)
		if (old->end <= mapping.start || old->start >= mapping.end)
			program->code.at[kept++] = *old;
	program->code.len = kept;
	mapping.path = strings_intern(&family->paths, mapping.path);
	vec_push(&program->code, mapping);
	vec_sort(&program->code, compare_leading_u64);
	program->told_id = 0;
}

// One that the stream has not told of was there before it.
static struct program *program_of(struct family *family, int pid)
{
	struct program *program = map_get_pointer(&family->current, (uint64_t)pid, 0);
	if (program)
		return program;
	program = add_program(family, pid, 0);
	struct task_stat stat;
	if (process_stat_read(pid, &stat)) {
		format_array(program->name, "%s", stat.name);
		program->parent_pid = stat.parent_pid;
	}
	scoped_text text = { 0 };
	scoped_vec struct mappings mappings = { 0 };
	if (procfs_read(&text, "%d/maps", pid) && text.len)
		maps_parse(text.at, &mappings);
	vec_each(mapping, &mappings)
		if (mapping->executable)
			add_code(family, program, *mapping);
	return program;
}

static void note_fork(struct family *family, const struct perf_record *record)
{
	const struct program *parent = program_of(family, record->parent_pid);
	struct program *child = add_program(family, record->pid, record->time_ns);
	child->parent_pid = parent->pid;
	memcpy(child->name, parent->name, sizeof(child->name));
	vec_each(mapping, &parent->code)
		vec_push(&child->code, *mapping);
}

// Returns a sample's program.
static struct program *note_record(struct family *family, const struct perf_record *record)
{
	struct program *known = map_get_pointer(&family->current, (uint64_t)record->pid, 0);
	if (record->kind == PERF_SAMPLED)
		return program_of(family, record->pid);
	if (record->kind == PERF_FORKED)
		note_fork(family, record);
	else if (record->kind == PERF_EXECED)
		format_array(add_program(family, record->pid, record->time_ns)->name, "%s",
			     record->name);
	else if (record->kind == PERF_MAPPED)
		add_code(family, program_of(family, record->pid), record->mapping);
	else if (record->kind == PERF_EXITED && known)
		known->end_ns = record->time_ns;
	return NULL;
}

// As /proc/PID/maps would have it. A file's code is known by the mapping of its header, which the
// stream leaves out, so the byte before stands for that.
static void tell_code(struct program *program, struct process *process)
{
	if (program->told_id == process->id)
		return;
	program->told_id = process->id;
	struct text *out = process_told_maps(process);
	text_truncate(out, 0);
	vec_each(code, &program->code) {
		struct mapping header = *code;
		header.end = header.start--;
		header.offset = 0;
		header.executable = false;
		if (code->inode && code->offset)
			maps_add_line(out, &header);
		maps_add_line(out, code);
	}
}

static bool runs(const struct process *process, const struct program *program)
{
	return process && !process->is_bystander &&
	       live_process(process)->found_ns >= program->start_ns &&
	       !(program->replaced && live_process(process)->found_ns >= program->end_ns);
}

static struct process *process_of(struct tree *tree, const struct program *program)
{
	struct targets *targets = tree->targets;
	struct process *process = targets_process(targets, program->pid);
	if (runs(process, program))
		return process;
	vec_each(other, &targets->processes)
		if ((*other)->pid == program->pid && runs(*other, program))
			return *other;
	if (targets->config->no_children && !process &&
	    program->pid != targets->config->command_pid)
		return NULL;
	const struct process *parent = targets_process(targets, program->parent_pid);
	struct origin origin = { .pid = program->pid, .parent_id = parent ? parent->id : 0 };
	process = program->end_ns == FOREVER ? tree_add_now(tree, origin) : NULL;
	return runs(process, program)
		       ? process
		       : process_add_departed(targets, origin, program->name, program->start_ns);
}

static void forget_ended(struct family *family, bool all)
{
	size_t kept = 0;
	vec_each(entry, &family->programs) {
		struct program *program = *entry;
		if (!all && !program->lingers) {
			program->lingers = program->end_ns != FOREVER;
			family->programs.at[kept++] = program;
			continue;
		}
		if (!program->replaced)
			map_remove(&family->current, (uint64_t)program->pid, 0);
		vec_fini(&program->code);
		free(program);
	}
	family->programs.len = kept;
}

void family_read(struct family *family, struct tree *tree)
{
	if (!family->source)
		return;
	const struct perf_records *records = perf_read(family->source);
	// First what became of each program, so that no sample is taken for that of a later one.
	scoped_vec VEC(struct program *) owners = { 0 };
	vec_each(record, records)
		vec_push(&owners, note_record(family, record));
	for (size_t i = 0; i < owners.len; i++) {
		const struct perf_record *record = &records->at[i];
		if (record->kind == PERF_LOST)
			notes_count(
				&tree->targets->notes, "samples-lost", record->lost,
				"psamp was too late for some of perf_event's records; a lower --rate avoids this");
		struct process *process = owners.at[i] ? process_of(tree, owners.at[i]) : NULL;
		if (!process)
			continue;
		tell_code(owners.at[i], process);
		observe_family_sample(tree->observer,
				      process_thread_of_sample(process, record->tid), record);
	}
	perf_consume(family->source);
	forget_ended(family, false);
}

void family_open(struct family *family, struct tree *tree, int command_pid)
{
	scoped_vec struct ids tids = { 0 };
	if (command_pid)
		vec_push(&tids, command_pid);
	vec_each(process, &tree->targets->processes)
		vec_each(thread, &(*process)->threads)
			if (!(*process)->is_bystander)
				vec_push(&tids, (*thread)->tid);
	family->tried = true;
	family->source = perf_open_family(&tids, tree->observer->perf_period_ns, command_pid,
					  tree->targets->config->kernel_frames);
	tree->observer->family = family->source;
}

void family_close(struct family *family, struct tree *tree)
{
	forget_ended(family, true);
	vec_fini(&family->programs);
	map_fini(&family->current);
	strings_fini(&family->paths);
	perf_close(family->source);
	*family = (struct family){ 0 };
	tree->observer->family = NULL;
}
