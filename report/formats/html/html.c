#include "report/formats/html/html.h"

#include <inttypes.h>

#include "report/analysis/labels.h"
#include "report/formats/html/data.h"
#include "report/formats/json.h"
#include "report/formats/markup.h"
#include "report/text/answers/answers.h"
#include "report/text/frame_list.h"
#include "report/text/look_text.h"
#include "report/text/summary.h"

// Each {{name}} in it is replaced.
static const char page[] = {
#include "html/page.html.inc"
	0
};

static const char style[] = {
#include "html/page.css.inc"
	0
};

static const char script[] = {
#include "html/page.js.inc"
	0
};

static void write_process_data(struct spool *spool, const struct profile *profile)
{
	struct text *out = &spool->text;
	json_open(out, "processes", '[');
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		scoped_text title = { 0 }, name = { 0 }, command = { 0 };
		write_process_title(&title, profile, process);
		text_printable(&name, process->name ?: "process");
		text_printable_cut(&command, process->title ?: process->command ?: "", 2000);
		json_open(out, NULL, '{');
		json_string(out, "title", title.at);
		json_string(out, "name", name.at);
		json_string(out, "command", command.at);
		json_integer(out, "rank", process->rank);
		json_integer(out, "start", process->start_ns);
		json_integer(out, "end", process->end_ns);
		json_integer(out, "status", process->exit_status);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_data(struct spool *spool, struct look *look, enum view view)
{
	scoped(page_stacks_fini) struct page_stacks stacks;
	page_stacks_init(&stacks, &look->fold);
	text_char(&spool->text, '{');
	json_string(&spool->text, "view", view_words[view]);
	write_graph_data(&spool->text, look);
	write_process_data(spool, look->profile);
	write_rank_data(&spool->text, look->profile);
	write_call_data(&spool->text, look->profile);
	write_counter_data(&spool->text, look->profile);
	write_timeline_data(spool, &stacks);
	write_stack_data(spool, &stacks);
	text_char(&spool->text, '}');
}

// The part of the page's address that selects it; selection.js reads that.
static void write_link(struct text *out, const struct evidence *evidence,
		       const struct function_index *functions)
{
	text_printf(out, "#view=%s", view_words[evidence->view]);
	if (evidence->has_rank)
		text_printf(out, "&amp;rank=%" PRId64, evidence->rank);
	if (evidence->process)
		text_printf(out, "&amp;process=%" PRId64, evidence->process);
	if (evidence->thread)
		text_printf(out, "&amp;thread=%" PRId64, evidence->thread);
	if (evidence->frame)
		text_printf(out, "&amp;function=%u", functions->of_frame[evidence->frame->frame]);
	if (evidence->end_ns > evidence->start_ns)
		text_printf(out, "&amp;from=%" PRId64 "&amp;to=%" PRId64, evidence->start_ns,
			    evidence->end_ns);
	text_printf(out, "&amp;show=%s", evidence->panel);
}

// The page indents by itself. An item keeps its lines, and a sentence is wrapped anew.
static void write_answer_text(struct text *out, const struct answer *answer, bool is_item)
{
	scoped_text line = { 0 };
	const char *lines = text_string(&answer->lines);
	for (const char *at = lines + strspn(lines, " "); *at && at[1]; at++) {
		if (starts_with(at, " %"))
			text_add(&line, "\u00a0");
		else
			text_bytes(&line, *at == '\n' && !is_item ? " " : at, 1);
		at += *at == '\n' ? strspn(at + 1, " ") : 0;
	}
	markup_lines(out, text_string(&line));
}

static void write_stacks_markup(struct text *out, const struct look *look,
				const struct evidence *evidence)
{
	scoped_text stacks = { 0 };
	write_frame_list(&stacks, look, evidence->stack, false);
	if (evidence->holder_stack) {
		text_add(&stacks, "behind\n");
		write_frame_list(&stacks, look, evidence->holder_stack, false);
	}
	text_add(out, "<details><summary>The stacks of the longest</summary><pre tabindex=\"0\">");
	markup_lines(out, text_string(&stacks));
	text_add(out, "</pre></details>");
}

static void write_answers_markup(struct text *out, const struct look *look,
				 const struct answers *answers)
{
	scoped(function_index_fini) struct function_index functions;
	function_index_init(&functions, look->profile);
	vec_each(part, answers) {
		if (answer_part_has_heading(part))
			text_printf(out, "<h3>%s</h3>", part->heading);
		vec_each(answer, &part->answers) {
			text_add(out, part->heading ? "<p class=\"item\"><a" : "<p><a");
			if (answer->evidence.panel) {
				text_add(out, " href=\"");
				write_link(out, &answer->evidence, &functions);
				text_char(out, '"');
			}
			text_char(out, '>');
			write_answer_text(out, answer, part->heading);
			text_add(out, "</a></p>");
			if (answer->evidence.stack)
				write_stacks_markup(out, look, &answer->evidence);
		}
	}
}

// Headlines start at the margin, and what belongs to each is indented.
static void write_verdict_markup(struct text *out, const struct look *look)
{
	scoped_text text = { 0 };
	write_verdict(&text, look, false);
	if (same_string(profile_meta(look->profile, "verdict"), "waiting"))
		write_wait_overview(&text, look);
	bool in_details = false;
	for (char *rest = text.at, *line; (line = strsep(&rest, "\n")) && *line;) {
		bool is_detail = *line == ' ';
		text_add(out, is_detail == in_details ? ""
			      : is_detail	      ? "<pre tabindex=\"0\">"
						      : "</pre>");
		text_add(out, is_detail ? "" : "<h2>");
		markup_lines(out, line + (starts_with(line, "  ") ? 2 : 0));
		text_add(out, is_detail ? "\n" : "</h2>");
		in_details = is_detail;
	}
	text_add(out, in_details ? "</pre>" : "");
}

static void write_unseen_markup(struct text *out, const struct profile *profile)
{
	scoped_text text = { 0 };
	write_unseen_list(&text, profile);
	if (!text.len)
		text_add(&text, "Nothing to report.");
	for (char *rest = text.at, *line; (line = strsep(&rest, "\n")) && *line;) {
		text_add(out, "<li>");
		markup_lines(out, line);
		text_add(out, "</li>");
	}
}

static void write_part(struct spool *spool, const char *name, struct look *look,
		       const struct answers *answers, enum view view)
{
	struct text *out = &spool->text;
	scoped_text summary = { 0 };
	if (same_string(name, "style")) {
		text_add(out, style);
	} else if (same_string(name, "script")) {
		text_add(out, script);
	} else if (same_string(name, "data")) {
		write_data(spool, look, view);
	} else if (same_string(name, "findings")) {
		write_verdict_markup(out, look);
	} else if (same_string(name, "answers")) {
		write_answers_markup(out, look, answers);
	} else if (same_string(name, "unseen")) {
		write_unseen_markup(out, look->profile);
	} else if (same_string(name, "summary")) {
		write_summary(&summary, look->profile,
			      (struct summary_options){ .full = true, .answers = answers });
		markup_lines(out, text_string(&summary));
	} else {
		markup_text(out, profile_meta(look->profile, name) ?: "", 200);
	}
}

void write_html(struct spool *spool, const struct profile *profile, enum view view)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	scoped(answers_fini) struct answers answers;
	answers_find(&answers, profile, ANSWER_LINES);
	const char *rest = page;
	for (const char *open; (open = strstr(rest, "{{")); rest = open + strcspn(open, "}") + 2) {
		scoped_free char *name = must_format("%.*s", (int)strcspn(open + 2, "}"), open + 2);
		text_bytes(&spool->text, rest, (size_t)(open - rest));
		write_part(spool, name, &look, &answers, view);
	}
	text_add(&spool->text, rest);
}
