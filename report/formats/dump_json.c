#include "report/formats/dump_json.h"
#include "report/analysis/look.h"
#include "report/formats/json.h"

static void write_wait(struct text *out, const struct profile *profile,
		       const struct look_thread *seen)
{
	if (!seen->waits.len) {
		json_string(out, "wait", NULL);
		return;
	}
	const struct wait_row *first = &seen->waits.at[0];
	const struct object_row *object = profile_object(profile, first->object);
	json_open(out, "wait", '{');
	json_string(out, "kind", object->kind);
	if (object->name)
		json_string(out, "object", object->name);
	else
		json_address(out, "object", object->address);
	json_open(out, "holders", '[');
	vec_each(wait, &seen->waits) {
		if (!wait->holder_process)
			continue;
		json_open(out, NULL, '{');
		json_integer(out, "pid", profile_process(profile, wait->holder_process)->pid);
		json_integer(out, "tid",
			     wait->holder_thread ? profile_thread(profile, wait->holder_thread)->tid
						 : UNKNOWN);
		json_string(out, "certainty", certainty_words[wait->certainty]);
		json_close(out, '}');
	}
	json_close(out, ']');
	json_address(out, "address", object->address);
	json_string(out, "description", first->description);
	json_string(out, "wait_channel", first->wait_channel);
	json_string(out, "kernel_stack", first->kernel_stack);
	json_string(out, "class", class_words[first->class]);
	json_integer(out, "timeout_ns", first->timeout_ns);
	json_string(out, "role", role_words[first->role]);
	json_close(out, '}');
}

static void write_frames(struct text *out, const char *key, const struct profile *profile,
			 int64_t stack)
{
	json_open(out, key, '[');
	for (int64_t at = stack; at; at = profile_stack(profile, at)->parent) {
		const struct frame_row *frame = profile_leaf(profile, at);
		json_open(out, NULL, '{');
		json_string(out, "kind", frame_kind_words[frame->kind]);
		json_string(out, "function", frame->function);
		json_string(out, "file", frame->file);
		json_integer(out, "line", frame->line);
		json_string(out, "module", profile_frame_module(profile, frame));
		json_address(out, "address", frame->address);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static int64_t finding_index(const struct look *look, int64_t key)
{
	for (size_t i = 0; i < look->findings.len; i++)
		if (look->findings.at[i]->finding == key)
			return (int64_t)i;
	return UNKNOWN;
}

static void write_task_list(struct text *out, const struct look *look,
			    const struct process_row *process)
{
	json_open(out, "tasks", '[');
	vec_each(entry, &look->tasks) {
		const struct task_row *task = *entry;
		if (task->process != process->process)
			continue;
		json_open(out, NULL, '{');
		json_string(out, "name", task->name);
		json_string(out, "awaits", task->awaits);
		json_integer(out, "finding", finding_index(look, task->finding));
		write_frames(out, "frames", look->profile, task->stack);
		json_string(out, "kind", task->kind);
		json_string(out, "state", task->state);
		json_string(out, "holder", task->holder);
		json_string(out, "role", role_words[task->role]);
		json_integer(out, "tid",
			     task->thread ? profile_thread(look->profile, task->thread)->tid
					  : UNKNOWN);
		write_frames(out, "started", look->profile, task->started);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_departure_list(struct text *out, const struct look *look,
				 const struct process_row *process)
{
	json_open(out, "departures", '[');
	table_each(departure_row, row, &look->profile->tables[TABLE_DEPARTURES]) {
		if (row->process != process->process || row->time_ns != look_time_ns(look, process))
			continue;
		json_open(out, NULL, '{');
		json_string(out, "kind", row->kind);
		json_integer(out, "id", row->id);
		json_string(out, "name", row->name);
		json_boolean(out, "failed", row->failed > 0);
		json_string(out, "description", row->description);
		json_integer(out, "ago_ns",
			     row->end_ns >= 0 && row->end_ns <= row->time_ns
				     ? row->time_ns - row->end_ns
				     : UNKNOWN);
		write_frames(out, "frames", look->profile, row->stack);
		json_close(out, '}');
	}
	json_close(out, ']');
}

// Maps each thread to its first row of locals at the look. Its others follow that one.
static void index_locals(const struct look *look, struct map *locals)
{
	table_each(local_row, row, &look->profile->tables[TABLE_LOCALS])
		if (row->time_ns == look_time_ns(look, look->threads.at[row->thread].process) &&
		    !map_get(locals, (uint64_t)row->thread, 0))
			map_put_pointer(locals, (uint64_t)row->thread, 0, row);
}

static void write_locals(struct text *out, const struct profile *profile,
			 const struct local_row *first)
{
	json_open(out, "locals", '[');
	const struct table *table = &profile->tables[TABLE_LOCALS];
	const struct local_row *last = first ? table_at(table, table->len - 1) : NULL;
	for (const struct local_row *row = first;
	     row && row <= last && row->thread == first->thread && row->time_ns == first->time_ns;
	     row++) {
		json_open(out, NULL, '{');
		json_integer(out, "depth", row->depth);
		json_string(out, "function", row->function);
		json_string(out, "name", row->name);
		json_string(out, "value", row->value);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_open_calls(struct text *out, const struct look *look,
			     const struct look_thread *seen)
{
	json_open(out, "open_calls", '[');
	table_each(open_call_row, call, &look->profile->tables[TABLE_OPEN_CALLS]) {
		if (call->thread != seen->thread->thread ||
		    call->time_ns != look_time_ns(look, seen->process))
			continue;
		json_open(out, NULL, '{');
		json_string(out, "function", call->function);
		json_string(out, "module_name", call->module_name);
		json_integer(out, "elapsed_ns", call->elapsed_ns);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_thread(struct text *out, const struct look *look, const struct look_thread *seen,
			 const struct map *locals)
{
	const struct profile *profile = look->profile;
	json_open(out, NULL, '{');
	json_integer(out, "tid", seen->thread->tid);
	json_string(out, "name", seen->thread->name);
	json_string(out, "state", state_words[seen->sample.state]);
	json_string(out, "syscall", seen->sample.syscall);
	json_string(out, "unwind", unwind_words[seen->sample.unwind]);
	json_integer(out, "namespace_tid", seen->thread->namespace_tid);
	write_wait(out, profile, seen);
	write_frames(out, "frames", profile, seen->sample.stack);
	write_locals(out, profile, map_get_pointer(locals, (uint64_t)seen->thread->thread, 0));
	write_open_calls(out, look, seen);
	json_close(out, '}');
}

static void write_processes(struct text *out, const struct look *look, bool holders)
{
	scoped(map_fini) struct map locals = { 0 };
	index_locals(look, &locals);
	json_open(out, holders ? "other_processes" : "processes", '[');
	table_each(process_row, process, &look->profile->tables[TABLE_PROCESSES]) {
		if (same_string(process->role, "holder") != holders ||
		    (!holders && process->end_ns < look_time_ns(look, process)))
			continue;
		json_open(out, NULL, '{');
		json_integer(out, "pid", process->pid);
		json_integer(out, "rank", process->rank);
		json_string(out, "command", process->command);
		const struct host_row *host =
			profile_row(look->profile, TABLE_HOSTS, process->host);
		json_string(out, "host", host ? host->name : NULL);
		json_string(out, "test", process->test);
		json_open(out, "threads", '[');
		vec_each(seen, &look->threads)
			if (seen->process == process && seen->sample.thread)
				write_thread(out, look, seen, &locals);
		json_close(out, ']');
		write_task_list(out, look, process);
		write_departure_list(out, look, process);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_finding(struct text *out, const struct profile *profile,
			  const struct finding_row *finding)
{
	json_open(out, NULL, '{');
	json_string(out, "kind", finding->kind);
	json_string(out, "cause", finding->cause);
	json_string(out, "certainty", certainty_words[finding->certainty]);
	json_open(out, "tids", '[');
	const char *list = finding->threads;
	for (const struct thread_row *thread; (thread = profile_next_thread(profile, &list));)
		json_integer(out, NULL, thread->tid);
	json_close(out, ']');
	json_string(out, "summary", finding->summary);
	json_string(out, "advice", finding->advice);
	json_close(out, '}');
}

void write_dump_json(struct text *out, const struct profile *profile)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	const struct host_row *host =
		profile_row(profile, TABLE_HOSTS, profile->tables[TABLE_HOSTS].len > 0);
	json_open(out, NULL, '{');
	json_integer(out, "format_version", FORMAT_VERSION);
	json_string(out, "host", host ? host->name : NULL);
	json_string(out, "verdict", profile_meta(profile, "verdict"));
	json_open(out, "findings", '[');
	vec_each(finding, &look.findings)
		write_finding(out, profile, *finding);
	json_close(out, ']');
	write_processes(out, &look, false);
	write_processes(out, &look, true);
	json_open(out, "diagnostics", '[');
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS]) {
		json_open(out, NULL, '{');
		json_string(out, "code", row->code);
		json_integer(out, "count", row->count);
		json_string(out, "message", row->message);
		json_close(out, '}');
	}
	json_close(out, ']');
	text_add(out, "}\n");
}
