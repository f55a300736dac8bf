#include "cli/dump_outline.h"

#include <sys/utsname.h>

#include "report/formats/json.h"

enum {
	MAX_GROUPS = 12,
	COMMAND_COLUMNS = 100
};

static int percent(const struct outline *outline, int64_t cpu_ns)
{
	return (int)(100.0 * (double)cpu_ns / (double)outline->span_ns + 0.5);
}

static bool look_alike(const struct outline *outline, const struct outline_thread *a,
		       const struct outline_thread *b)
{
	return a->state == b->state && same_string(a->channel, b->channel) &&
	       !percent(outline, a->cpu_ns) && !percent(outline, b->cpu_ns);
}

static void write_threads(struct text *out, const struct outline *outline,
			  const struct outline_process *process)
{
	struct {
		const struct outline_thread *first;
		size_t more;
	} groups[MAX_GROUPS];
	size_t count = 0, left_out = 0;
	vec_each(thread, &process->threads) {
		size_t at = 0;
		while (at < count && !look_alike(outline, groups[at].first, thread))
			at++;
		if (at < count)
			groups[at].more++;
		else if (count < MAX_GROUPS)
			groups[count++] = (__typeof__(*groups)){ thread, 0 };
		else
			left_out++;
	}
	int indent = 2 * process->depth + 2;
	for (size_t i = 0; i < count; i++) {
		const struct outline_thread *thread = groups[i].first;
		text_printf(out, "%*sthread %d \"", indent, "", thread->tid);
		text_printable(out, thread->name);
		text_char(out, '"');
		if (groups[i].more)
			text_printf(out, " and %zu more", groups[i].more);
		text_printf(out, ": %s%s", state_words[thread->state],
			    *thread->channel ? " in " : "");
		text_printable(out, thread->channel);
		if (percent(outline, thread->cpu_ns))
			text_printf(out, ", %d%% of a core", percent(outline, thread->cpu_ns));
		text_char(out, '\n');
	}
	if (left_out)
		text_printf(out, "%*sand %zu more threads\n", indent, "", left_out);
}

static void write_lock(struct text *out, const struct outline_lock *lock)
{
	if (lock->waiter > 0)
		text_printf(out, "  process %d wants the lock on ", lock->waiter);
	else
		text_add(out, "  a process wants the lock on ");
	text_printable(out, lock->file);
	if (lock->holder > 0)
		text_printf(out, ", taken by process %d", lock->holder);
	if (*lock->holder_name) {
		text_add(out, " (");
		text_printable(out, lock->holder_name);
		text_char(out, ')');
	} else if (lock->holder > 0) {
		text_add(out, ", which has exited and left it with another");
	}
	text_char(out, '\n');
}

void write_outline_text(struct text *out, const struct outline *outline)
{
	text_add(out,
		 "UNKNOWN: psamp may not trace this, so here is only what /proc shows to anyone\n");
	vec_each(lock, &outline->locks)
		write_lock(out, lock);
	text_char(out, '\n');
	vec_each(process, &outline->processes) {
		text_printf(out, "%*sprocess %d (", 2 * process->depth, "", process->pid);
		text_printable_cut(out, process->command, COMMAND_COLUMNS);
		if (process->is_zombie)
			text_add(out, ") has ended, and its parent has not waited for it\n");
		else if (percent(outline, process->cpu_ns))
			text_printf(out, ") uses %d%% of a core\n",
				    percent(outline, process->cpu_ns));
		else
			text_printf(out, ") uses %s CPU time\n",
				    process->cpu_ns ? "hardly any" : "no");
		write_threads(out, outline, process);
	}
}

static void write_process_json(struct text *out, const struct outline_process *process)
{
	json_open(out, NULL, '{');
	json_integer(out, "pid", process->pid);
	json_string(out, "command", process->command);
	json_integer(out, "depth", process->depth);
	json_boolean(out, "zombie", process->is_zombie);
	json_open(out, "threads", '[');
	vec_each(thread, &process->threads) {
		json_open(out, NULL, '{');
		json_integer(out, "tid", thread->tid);
		json_string(out, "name", thread->name);
		json_string(out, "state", state_words[thread->state]);
		json_string(out, "wait_channel", thread->channel);
		json_integer(out, "cpu_ns", thread->cpu_ns);
		json_close(out, '}');
	}
	json_close(out, ']');
	json_close(out, '}');
}

void write_outline_json(struct text *out, const struct outline *outline, const char *refusal)
{
	struct utsname host = { 0 };
	uname(&host);
	json_open(out, NULL, '{');
	json_integer(out, "format_version", FORMAT_VERSION);
	json_string(out, "host", host.nodename);
	json_string(out, "verdict", "unknown");
	json_string(out, "refusal", refusal);
	json_integer(out, "duration_ns", outline->span_ns);
	json_open(out, "findings", '[');
	json_close(out, ']');
	json_open(out, "processes", '[');
	vec_each(process, &outline->processes)
		write_process_json(out, process);
	json_close(out, ']');
	json_open(out, "file_locks", '[');
	vec_each(lock, &outline->locks) {
		json_open(out, NULL, '{');
		json_string(out, "file", lock->file);
		json_integer(out, "waiter", lock->waiter > 0 ? lock->waiter : UNKNOWN);
		json_integer(out, "holder", lock->holder > 0 ? lock->holder : UNKNOWN);
		json_close(out, '}');
	}
	json_close(out, ']');
	text_add(out, "}\n");
}
