#include "report/formats/flamegraph.h"

#include <inttypes.h>

#include "report/analysis/call_tree.h"
#include "report/analysis/period.h"
#include "report/formats/markup.h"
#include "report/text/frame_text.h"

enum {
	ROW_PIXELS = 18,
	HEADER_PIXELS = 104,
	FOOTER_PIXELS = 12,
	NOMINAL_WIDTH = 1180, // labels are cut for this, until the script measures the window
	CHARACTER_PIXELS = 7,
	MAX_BOXES = 30000,
};
// Boxes of less than about three pixels add no height, until a zoom makes them wider.
#define TALL_SHARE 0.0025

static const char script[] = {
#include "flamegraph.js.inc"
	0
};
static const char style[] = {
#include "flamegraph.css.inc"
	0
};

struct colour {
	const char *meaning;
	int hue, hue_spread, saturation, lightness;
};

enum {
	RUNNING,
	INLINED,
	PYTHON,
	JAVA,
	JIT,
	IN_KERNEL,
	SLEEPING,
	UNINTERRUPTIBLE,
	STOPPED,
	KERNEL,
	RANGE,
	GROUP,
	DOUBT,
	MUCH_SLOWER,
	SLOWER,
	UNCHANGED,
	FASTER,
	MUCH_FASTER,
	COLOUR_COUNT
};

static const struct colour colours[COLOUR_COUNT] = {
	[RUNNING] = { "running", 24, 26, 90, 66 },
	[INLINED] = { "inlined", 44, 10, 92, 76 },
	[PYTHON] = { "Python", 115, 30, 48, 66 },
	[JAVA] = { "Java", 140, 16, 48, 64 },
	[JIT] = { "JIT code", 168, 16, 48, 64 },
	[IN_KERNEL] = { "in the kernel", 4, 10, 70, 72 },
	[SLEEPING] = { "sleeping", 210, 18, 72, 76 },
	[UNINTERRUPTIBLE] = { "uninterruptible", 278, 16, 58, 76 },
	[STOPPED] = { "stopped", 336, 12, 62, 78 },
	[KERNEL] = { "GPU kernel", 186, 24, 62, 62 },
	[RANGE] = { "ROCTX range", 92, 20, 45, 76 },
	[GROUP] = { "process or thread", 220, 0, 12, 86 },
	[DOUBT] = { "unsure or unseen", 0, 0, 0, 72 },
	[MUCH_SLOWER] = { "twice the time or more", 4, 0, 85, 64 },
	[SLOWER] = { "more time", 4, 0, 90, 82 },
	[UNCHANGED] = { "within noise", 220, 0, 10, 88 },
	[FASTER] = { "less time", 212, 0, 85, 83 },
	[MUCH_FASTER] = { "half or less", 212, 0, 80, 66 },
};

struct drawing {
	struct text *out;
	const struct call_tree *tree;
	const struct profile *profile;
	int64_t total_ns, min_ns;
	uint32_t rows;
	const struct node_line **lines; // the first of each node's
};

static int colour_of_change(const struct comparison *change)
{
	if (!comparison_is_real(change))
		return UNCHANGED;
	if (change->new_ns > change->old_ns)
		return change->new_ns / 2 >= change->old_ns ? MUCH_SLOWER : SLOWER;
	return change->old_ns / 2 >= change->new_ns ? MUCH_FASTER : FASTER;
}

static int colour_of(const struct call_tree *tree, const struct call_node *node)
{
	if (tree->whole.len)
		return colour_of_change(&tree->whole.at[node - tree->nodes.at]);
	if (node->kind == NODE_GROUP)
		return GROUP;
	if (node->kind == NODE_DOUBT || node->kind == FRAME_MARKER)
		return DOUBT;
	if (node->kind == NODE_KERNEL || node->kind == NODE_RANGE)
		return node->kind == NODE_KERNEL ? KERNEL : RANGE;
	int most = STATE_RUNNING;
	for (int state = STATE_RUNNING; state < STATE_COUNT; state++)
		most = node->state_ns[state] > node->state_ns[most] ? state : most;
	if (most != STATE_RUNNING)
		return SLEEPING + most - STATE_SLEEPING;
	return node->kind == FRAME_INLINE   ? INLINED
	       : node->kind == FRAME_PYTHON ? PYTHON
	       : node->kind == FRAME_JAVA   ? JAVA
	       : node->kind == FRAME_JIT    ? JIT
	       : node->kind == FRAME_KERNEL ? IN_KERNEL
					    : RUNNING;
}

// The shade comes from the name, so a function looks the same in every picture. It is given as
// #rrggbb, since many viewers other than browsers know no hsl().
static void add_fill(struct text *out, const struct colour *colour, const char *name)
{
	uint64_t hash = name ? hash_bytes(name, strlen(name)) >> 20 : 0;
	double hue =
		colour->hue + (name ? colour->hue_spread * ((double)(hash % 101) / 100 - 0.5) : 0);
	double lightness = (colour->lightness +
			    (name && colour->hue_spread ? (double)(hash / 101 % 9) - 4 : 0)) /
			   100;
	double chroma = colour->saturation / 100.0 * MIN(lightness, 1 - lightness);
	text_add(out, " fill=\"#");
	for (int channel = 0; channel < 3; channel++) {
		double k = (12 - 4 * channel) % 12 + hue / 30;
		k -= k >= 12 ? 12 : 0;
		double ramp = MAX(-1, MIN(MIN(k - 3, 9 - k), 1));
		text_printf(out, "%02x", (int)(255 * (lightness - chroma * ramp)));
	}
	text_char(out, '"');
}

#define each_line(line, drawing, index)                                                            \
	for (const struct node_line *line = (drawing)->lines[index];                               \
	     (line) && (line) <= &vec_last(&(drawing)->tree->lines) && (line)->node == (index);    \
	     (line)++)

static void add_attribute(struct text *out, const char *name, const char *value)
{
	if (!value)
		return;
	text_printf(out, " data-%s=\"", name);
	markup_text(out, value, 1000);
	text_char(out, '"');
}

// What a search finds it by, beside its label.
static void add_search_terms(const struct drawing *drawing, const struct call_node *node)
{
	struct text *out = drawing->out;
	size_t index = (size_t)(node - drawing->tree->nodes.at);
	if (!node->frame || drawing->tree->whole.len)
		return;
	add_attribute(out, "name",
		      starts_with(node->name, frame_name(node->frame)) ? NULL
								       : node->frame->function);
	add_attribute(out, "file", node->frame->file);
	add_attribute(out, "module", frame_module_term(drawing->profile, node->frame));
	scoped_text lines = { 0 };
	each_line(line, drawing, index)
		text_printf(&lines, "%s%" PRId64 " %" PRId64, lines.len ? " " : "", line->line,
			    line->time_ns);
	if (lines.len)
		text_printf(out, " data-lines=\"%s\"", lines.at);
}

static void add_hot_lines(const struct drawing *drawing, const struct call_node *node)
{
	size_t index = (size_t)(node - drawing->tree->nodes.at), shown = 0;
	each_line(line, drawing, index) {
		if (!node->frame || !node->frame->file || shown++ == 3)
			return;
		text_add(drawing->out, shown == 1 ? "; " : ", ");
		markup_text(drawing->out, path_base(node->frame->file), 60);
		text_printf(drawing->out, ":%" PRId64, line->line);
		if (line->time_ns < node->total_ns)
			text_printf(drawing->out, " (%.0f%%)",
				    100.0 * (double)line->time_ns / (double)node->total_ns);
	}
}

static void draw_box(const struct drawing *drawing, const struct call_node *node, int64_t left_ns)
{
	struct text *out = drawing->out;
	double share = (double)node->total_ns / (double)drawing->total_ns;
	text_printf(
		out,
		"<svg x=\"%.4f%%\" y=\"%d\" width=\"%.4f%%\" height=\"%d\" data-box=\"%u %" PRId64
		" %" PRId64 "\"",
		100.0 * (double)left_ns / (double)drawing->total_ns,
		((int)drawing->rows - 1 - (int)node->depth) * ROW_PIXELS, 100 * share,
		ROW_PIXELS - 1, node->depth, left_ns, node->total_ns);
	add_search_terms(drawing, node);
	text_add(out, "><title>");
	markup_text(out, node->name, SIZE_MAX);
	text_char(out, '\n');
	if (drawing->tree->whole.len) {
		write_comparison(out, &drawing->tree->whole.at[node - drawing->tree->nodes.at]);
	} else {
		text_duration(out, node->total_ns);
		text_printf(out, ", %.2f%%", 100 * share);
	}
	for (int state = STATE_RUNNING; state < STATE_COUNT; state++)
		if (node->state_ns[state] && node->state_ns[state] < node->total_ns)
			text_printf(out, "; %.0f%% %s",
				    100.0 * (double)node->state_ns[state] / (double)node->total_ns,
				    state_words[state]);
	text_add(out, node->kind == FRAME_INLINE ? "; inlined" : "");
	add_hot_lines(drawing, node);
	text_add(out, "</title><rect width=\"100%\" height=\"100%\" rx=\"2\"");
	add_fill(out, &colours[colour_of(drawing->tree, node)], node->name);
	text_add(out, "/><text x=\"4\" y=\"12.5\">");
	size_t columns = (size_t)MAX(share * NOMINAL_WIDTH - 6, 0) / CHARACTER_PIXELS;
	markup_text(out, node->name, columns > 3 ? columns : 0);
	text_add(out, "</text></svg>\n");
}

static int compare_siblings(const void *first, const void *second)
{
	const struct call_node *a = *(const struct call_node *const *)first,
			       *b = *(const struct call_node *const *)second;
	if (a->depth != b->depth)
		return COMPARE(a->depth, b->depth);
	return a->parent != b->parent ? COMPARE(a->parent, b->parent) : strcmp(a->name, b->name);
}

static void draw_boxes(const struct drawing *drawing)
{
	const struct call_tree *tree = drawing->tree;
	scoped_vec VEC(const struct call_node *) shown = { 0 };
	vec_each(node, &tree->nodes)
		if (node->total_ns >= drawing->min_ns)
			vec_push(&shown, node);
	vec_sort(&shown, compare_siblings);
	// Where each node's next child goes.
	scoped_free int64_t *next_ns = must_calloc(tree->nodes.len, sizeof(*next_ns));
	vec_each(entry, &shown) {
		const struct call_node *node = *entry;
		int64_t left_ns = next_ns[node - tree->nodes.at] = next_ns[node->parent];
		if (node->depth)
			next_ns[node->parent] = sum_ns(left_ns, node->total_ns);
		draw_box(drawing, node, left_ns);
	}
}

// Leaves out boxes too thin to see, and more if the file would be too large for a browser.
static void choose_detail(struct drawing *drawing)
{
	drawing->min_ns = MAX((int64_t)((double)drawing->total_ns * LEAST_DRAWN_SHARE), 1);
	for (;; drawing->min_ns *= 2) {
		size_t count = 0;
		drawing->rows = 2;
		vec_each(node, &drawing->tree->nodes) {
			count += node->total_ns >= drawing->min_ns;
			if (node->total_ns >=
			    MAX(drawing->min_ns, (int64_t)((double)drawing->total_ns * TALL_SHARE)))
				drawing->rows = MAX(drawing->rows, node->depth + 1);
		}
		if (count <= MAX_BOXES || drawing->min_ns > drawing->total_ns / 2)
			return;
	}
}

static void draw_legend(const struct drawing *drawing)
{
	bool used[COLOUR_COUNT] = { 0 };
	vec_each(node, &drawing->tree->nodes)
		used[colour_of(drawing->tree, node)] |= node->total_ns >= drawing->min_ns;
	text_add(drawing->out, "<g id=\"legend\">");
	for (size_t i = 0, x = 12; i < COLOUR_COUNT; i++) {
		if (!used[i])
			continue;
		text_printf(
			drawing->out,
			"<g transform=\"translate(%zu 58)\"><rect width=\"12\" height=\"12\" rx=\"2\"",
			x);
		add_fill(drawing->out, &colours[i], NULL);
		text_printf(drawing->out, "/><text x=\"17\" y=\"10\">%s</text></g>",
			    colours[i].meaning);
		x += 32 + strlen(colours[i].meaning) * 13 / 2;
	}
	text_add(drawing->out, "</g>\n");
}

static void draw_heading(const struct drawing *drawing, const struct profile *profile,
			 enum view view)
{
	struct text *out = drawing->out;
	const char *command = profile_meta(profile, "command") ?: "";
	text_printf(out, "<g id=\"header\">\n<rect width=\"100%%\" height=\"%d\" fill=\"#fff\"/>\n",
		    HEADER_PIXELS - 4);
	text_printf(out, "<text id=\"heading\" x=\"12\" y=\"26\">%s: ", view_titles[view]);
	markup_text(out, command, 80);
	text_add(out, "</text>\n<text class=\"quiet\" x=\"12\" y=\"46\">");
	if (drawing->tree->whole.len) {
		write_comparison(out, &drawing->tree->whole.at[0]);
		text_add(out,
			 ". Width is the longer of the two times; callers are below.</text>\n");
		return;
	}
	text_duration(out, drawing->total_ns);
	text_printf(out, " over all %s, in a recording of ",
		    view == VIEW_GPU	  ? "queues"
		    : view == VIEW_ACTIVE ? "threads that were not idle"
					  : "threads");
	text_duration(out, profile_length_ns(profile));
	text_add(out, ". Verdict: ");
	markup_text(out, profile_meta(profile, "verdict") ?: "unknown", 20);
	text_add(out, ". Width is time; callers are below.</text>\n");
}

void write_flamegraph(struct text *out, const struct call_tree *tree, const struct profile *profile,
		      enum view view)
{
	scoped_free const struct node_line **lines = must_calloc(tree->nodes.len, sizeof(void *));
	vec_each(line, &tree->lines)
		lines[line->node] = lines[line->node] ?: line;
	struct drawing drawing = { .out = out,
				   .tree = tree,
				   .profile = profile,
				   .total_ns = tree->nodes.at[0].total_ns,
				   .lines = lines };
	choose_detail(&drawing);
	text_printf(
		out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%u\" font-family=\"sans-serif\" font-size=\"12\">\n",
		HEADER_PIXELS + drawing.rows * ROW_PIXELS + FOOTER_PIXELS);
	text_printf(out, "<title>%s: ", view_titles[view]);
	markup_text(out, profile_meta(profile, "command") ?: "", 80);
	text_printf(
		out,
		"</title>\n<style>%s</style>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		style);
	text_printf(
		out,
		"<svg id=\"boxes\" x=\"1%%\" y=\"%d\" width=\"98%%\" font-family=\"monospace\" font-size=\"11.5\">\n",
		HEADER_PIXELS);
	draw_boxes(&drawing);
	text_add(out, "</svg>\n");
	draw_heading(&drawing, profile, view);
	draw_legend(&drawing);
	text_printf(out, "<text id=\"details\" x=\"12\" y=\"92\">%s</text>\n",
		    drawing.total_ns ? "" : "No time of this kind was sampled.");
	text_printf(out, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
}
