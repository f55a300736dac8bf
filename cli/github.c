#include "cli/github.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "cli/printer.h"
#include "cli/terminal.h"
#include "core/io.h"
#include "report/analysis/repeats.h"
#include "report/text/frame_text.h"
#include "report/text/look_text.h"

// GitHub shows ten annotations of a kind for each step.
enum {
	MAX_ANNOTATIONS = 10
};

static void add_encoded(struct text *out, const char *string, const char *special)
{
	for (; *string; string++) {
		if (strchr(special, *string))
			text_printf(out, "%%%02X", *string);
		else
			text_char(out, *string);
	}
}

static void add_location(struct text *out, const struct frame_row *frame)
{
	const char *workspace = getenv("GITHUB_WORKSPACE");
	if (!frame || !frame->file || frame->line <= 0)
		return;
	// An out-of-tree build leaves paths such as build/../src/app.c.
	scoped_free char *path = must_strdup(frame->file);
	for (char *up, *folder;
	     (up = strstr(path, "/../")) && (folder = memrchr(path, '/', (size_t)(up - path)));)
		memmove(folder, up + 3, strlen(up + 3) + 1);
	bool inside = workspace && starts_with(path, workspace) && path[strlen(workspace)] == '/';
	scoped_text file = { 0 };
	text_printable(&file, path + (inside ? strlen(workspace) + 1 : 0));
	text_add(out, ",file=");
	add_encoded(out, text_string(&file), "%:,");
	text_printf(out, ",line=%" PRId64, frame->line);
}

static void add_to_step_summary(const struct text *page)
{
	const char *path = getenv("GITHUB_STEP_SUMMARY");
	scoped_fd fd =
		path ? open(path,
			    O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
			    0666)
		     : -1;
	struct stat st;
	if (fstat(fd, &st) < 0)
		return;
	// A file need not queue behind stderr. A pipe may fill, so it does, and stays open for
	// that.
	if (S_ISREG(st.st_mode))
		write_all(fd, page->at, page->len);
	else
		printer_write(fd_take(&fd), page->at, page->len);
}

// `body` is printable text, in lines.
static void report(const char *kind, bool is_error, const struct frame_row *frame,
		   struct text *body)
{
	scoped_text command = { 0 }, page = { 0 };
	text_truncate(body, body->len - 1);
	text_printf(&command, "\n::%s title=psamp%%3A %s", is_error ? "error" : "warning", kind);
	add_location(&command, frame);
	text_add(&command, "::");
	add_encoded(&command, body->at, "%\n");
	text_char(&command, '\n');
	print_text(STDERR_FILENO, &command);

	text_printf(&page, "\n### psamp: %s\n\n<pre>", kind);
	for (const char *at = body->at; *at; at++) {
		if (strchr("<>&`", *at))
			text_printf(&page, "&#%d;", *at);
		else
			text_char(&page, *at);
	}
	text_add(&page, "</pre>\n");
	add_to_step_summary(&page);
}

void github_report(const struct profile *profile, const char *cut_short_by)
{
	if (!same_string(getenv("GITHUB_ACTIONS"), "true"))
		return;
	bool explained = false;
	int counts[2] = { 0 };
	scoped(map_fini) struct map last = { 0 }, passed = { 0 };
	map_current_findings(profile, &last);
	repeats_map_passed(profile, &passed);
	table_each(finding_row, finding, &profile->tables[TABLE_FINDINGS]) {
		bool current = map_get(&last, (uint64_t)finding->finding, 0);
		bool is_sure = current && finding->certainty != CERTAINTY_POSSIBLE;
		bool is_error = is_sure || same_string(finding->kind, "crash");
		explained |= is_sure;
		if (!(current || map_get(&passed, (uint64_t)finding->finding, 0)) ||
		    counts[is_error]++ >= MAX_ANNOTATIONS)
			continue;
		scoped(look_fini) struct look look;
		scoped_text body = { 0 };
		look_init_finding(&look, profile, finding);
		write_findings(&body, &look, false);
		const char *list = finding->threads;
		const struct thread_row *thread = profile_next_thread(profile, &list);
		report(finding->kind, is_error,
		       thread ? stack_own_frame(profile,
						look.threads.at[thread->thread].sample.stack)
			      : NULL,
		       &body);
	}
	if (!cut_short_by || explained)
		return;
	scoped(look_fini) struct look look;
	scoped_text body = { 0 };
	look_init_last(&look, profile);
	look.findings.len = 0; // any that is only possible has had its warning
	write_verdict(&body, &look, false);
	write_wait_overview(&body, &look);
	report(cut_short_by, true, NULL, &body);
}
