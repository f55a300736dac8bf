#include "report/text/answers/sheet.h"

#include <inttypes.h>

#include "report/analysis/story.h"
#include "report/text/frame_text.h"

enum {
	LINE_COLUMNS = 100
};

void sheet_begin_part(struct sheet *sheet, const char *heading)
{
	vec_push(sheet->answers, { .heading = heading });
}

struct text *sheet_add(struct sheet *sheet, struct evidence evidence)
{
	struct answer_part *part = &vec_last(sheet->answers);
	vec_push(&part->answers, { .evidence = evidence });
	return &vec_last(&part->answers).lines;
}

struct text *sheet_add_share(struct sheet *sheet, int64_t time_ns, struct evidence evidence)
{
	struct text *out = sheet_add(sheet, evidence);
	text_printf(out, "  %3.0f %%  ", active_share(sheet, time_ns));
	return out;
}

void wrap_for(struct text *out, size_t columns, const char *indent)
{
	const char *line = strrchr(text_string(out), '\n') ?: text_string(out);
	if (utf8_length(line) + columns < LINE_COLUMNS)
		return;
	text_truncate(out, out->len - ends_with(line, " "));
	text_printf(out, "\n%s", indent);
}

void write_spot(struct text *out, const struct profile *profile, const struct spot *spot,
		size_t columns)
{
	const struct frame_row *frame = spot->frame;
	const char *module = frame ? profile_frame_module(profile, frame) : NULL;
	size_t start = out->len;
	if (!frame || (module && !frame_has_name(profile, frame))) {
		text_printable_cut(out, module ? path_base(module) : "code that could not be seen",
				   48);
		return;
	}
	frame_add_name(out, frame, 40);
	if (frame->file) {
		text_pad(out, start, columns);
		text_add(out, columns ? "  " : " ");
		frame_add_place(out, frame);
	}
	if (!spot->call)
		return;
	text_add(out, " \u2192 ");
	frame_add_cut_name(out, spot->call, frame->kind, 40);
}

void write_party(struct text *out, const struct profile *profile, const struct party *party,
		 int64_t seen_from_process)
{
	const struct thread_row *thread = profile_thread(profile, party->thread);
	const struct process_row *process = profile_process(profile, thread->process);
	bool is_main = thread->tid == process->pid;
	if (party->processes > 1 || (thread->process != seen_from_process && is_main)) {
		if (party->processes > 1)
			text_printf(out, "%zu processes such as ", party->processes);
		else
			text_add(out, "process ");
		text_printable(out, process->name ?: "?");
		text_printf(out, " %" PRId64, MAX(process->pid, 0));
		return;
	}
	if (party->threads <= 1 && is_main) {
		text_add(out, process->parent ? "that process's main thread" : "the main thread");
		return;
	}
	if (party->threads > 1)
		text_printf(out, "%zu threads such as \"", party->threads);
	else
		text_printf(out, "thread %" PRId64 " \"", MAX(thread->tid, 0));
	text_printable_cut(out, thread->name ?: "", 32);
	text_char(out, '"');
	if (thread->process == seen_from_process)
		return;
	text_add(out, " of ");
	text_printable(out, process->name ?: "?");
	text_printf(out, " %" PRId64, MAX(process->pid, 0));
}

void write_awaited(struct text *out, const struct object_row *object)
{
	if (!object || same_string(object->kind, "sleep"))
		return;
	if (same_string(object->kind, "poll") || same_string(object->kind, "kernel")) {
		text_add(out, same_string(object->kind, "poll") ? " for input" : " for the kernel");
		return;
	}
	if (same_string(object->kind, "psamp")) {
		text_add(out, " for psamp's patches");
		return;
	}
	bool is_file = same_string(object->kind, "file") || is_gil(object);
	// An inode's number says nothing to a reader.
	const char *name = object->name && !strstr(object->name, ":[") ? object->name : NULL;
	text_add(out, is_gil(object)	? " for the "
		      : is_file && name ? " for "
		      : name		? " for the "
					: " for a ");
	if (!is_file || !name)
		text_printable(out, object->kind ?: "wait");
	if (name) {
		text_add(out, is_file ? "" : " ");
		text_printable_cut(out, name, 56);
	}
}

void write_bytes(struct text *out, int64_t bytes)
{
	double mebibytes = (double)bytes / MIB;
	if (mebibytes < 10000)
		text_printf(out, "%.0f MiB", mebibytes);
	else
		text_printf(out, "%.1f GiB", mebibytes / 1024);
}
