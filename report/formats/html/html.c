#include "report/formats/html/html.h"
#include "report/text/look_text.h"

#include "report/formats/html/data.h"
#include "report/formats/json.h"
#include "report/formats/markup.h"
#include "report/text/frame_text.h"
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

static void write_stack_data(struct spool *spool, const struct fold *fold)
{
	struct text *out = &spool->text;
	scoped_text label = { 0 };
	json_open(out, "frames", '[');
	text_add(out, "[\"\", \"marker\", null, null]");
	table_each(frame_row, frame, &fold->profile->tables[TABLE_FRAMES]) {
		text_truncate(&label, 0);
		frame_add_label(&label, frame);
		json_open(out, NULL, '[');
		json_string(out, NULL, label.at);
		json_string(out, NULL, frame_kind_words[frame->kind]);
		json_string(out, NULL, frame->file ?: profile_frame_module(fold->profile, frame));
		json_integer(out, NULL, frame->line);
		json_close(out, ']');
	}
	json_close(out, ']');
	json_open(out, "stacks", '[');
	vec_each(stack, &fold->stacks) {
		spool_drain(spool);
		text_add(out, stack == fold->stacks.at ? "" : ",");
		text_int(out, stack->parent);
		text_char(out, ',');
		text_int(out, stack->frame);
	}
	json_close(out, ']');
}

static void write_data(struct spool *spool, const struct look *look, enum view view)
{
	text_char(&spool->text, '{');
	json_string(&spool->text, "view", view_words[view]);
	write_graph_data(&spool->text, look);
	write_stack_data(spool, &look->fold);
	write_timeline_data(spool, &look->fold);
	text_char(&spool->text, '}');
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

static void write_part(struct spool *spool, const char *name, const struct look *look,
		       enum view view)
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
	} else if (same_string(name, "unseen")) {
		write_unseen_markup(out, look->profile);
	} else if (same_string(name, "summary")) {
		write_summary(&summary, look->profile, (struct summary_options){ .full = true });
		markup_lines(out, text_string(&summary));
	} else {
		markup_text(out, profile_meta(look->profile, name) ?: "", 200);
	}
}

void write_html(struct spool *spool, const struct profile *profile, enum view view)
{
	scoped(look_fini) struct look look;
	look_init_last(&look, profile);
	const char *rest = page;
	for (const char *open; (open = strstr(rest, "{{")); rest = open + strcspn(open, "}") + 2) {
		scoped_free char *name = must_format("%.*s", (int)strcspn(open + 2, "}"), open + 2);
		text_bytes(&spool->text, rest, (size_t)(open - rest));
		write_part(spool, name, &look, view);
	}
	text_add(&spool->text, rest);
}
