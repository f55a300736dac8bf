#include "report/text/diff.h"

#include <math.h>

#include "report/formats/json.h"

static int compare_changes(const void *first, const void *second)
{
	const struct change *a = first, *b = second;
	if (comparison_is_real(&a->own) != comparison_is_real(&b->own))
		return comparison_is_real(&a->own) ? -1 : 1;
	int64_t a_ns = llabs(a->own.new_ns - a->own.old_ns),
		b_ns = llabs(b->own.new_ns - b->own.old_ns);
	return a_ns != b_ns ? COMPARE(b_ns, a_ns) : strcmp(a->function, b->function);
}

static bool is_recursive(const struct call_tree *tree, const struct call_node *node)
{
	for (uint32_t at = node->parent; at; at = tree->nodes.at[at].parent)
		if (tree->nodes.at[at].name == node->name)
			return true;
	return false;
}

void diff_init(struct diff *diff, const struct profile *old, const struct profile *new,
	       enum view view)
{
	*diff = (struct diff){ .view = view,
			       .has_samples =
				       view == VIEW_GPU || (profile_meta_integer(old, "rate_hz") &&
							    profile_meta_integer(new, "rate_hz")) };
	call_changes_find(&diff->calls, old, new);
	struct call_tree *tree = &diff->tree;
	call_tree_compare(tree, old, new, view);
	scoped(map_fini) struct map numbers = { 0 };
	for (size_t i = 1; i < tree->nodes.len; i++) {
		const struct call_node *node = &tree->nodes.at[i];
		bool added;
		size_t number = map_number(&numbers, (uintptr_t)node->name, 0, &added);
		if (added)
			vec_push(&diff->changes, { .function = node->name });
		struct change *change = &diff->changes.at[number - 1];
		comparison_add(&change->own, &tree->own.at[i]);
		if (is_recursive(tree, node))
			continue;
		change->old_total_ns = sum_ns(change->old_total_ns, tree->whole.at[i].old_ns);
		change->new_total_ns = sum_ns(change->new_total_ns, tree->whole.at[i].new_ns);
	}
	vec_sort(&diff->changes, compare_changes);
}

void diff_fini(struct diff *diff)
{
	call_tree_fini(&diff->tree);
	vec_fini(&diff->changes);
	vec_fini(&diff->calls);
}

double diff_growth(const struct diff *diff)
{
	const struct comparison *all = &diff->tree.whole.at[0];
	if (!all->old_ns)
		return all->new_ns ? INFINITY : 0;
	return 100.0 * (double)(all->new_ns - all->old_ns) / (double)all->old_ns;
}

static void write_time(struct text *out, const char *sign, int64_t span_ns)
{
	scoped_text time = { 0 };
	text_add(&time, sign);
	text_duration(&time, span_ns);
	text_printf(out, "%11s", time.at);
}

static void write_change(struct text *out, const struct change *change)
{
	const struct comparison *own = &change->own;
	write_time(out, own->new_ns < own->old_ns ? "-" : "+", llabs(own->new_ns - own->old_ns));
	write_time(out, "", comparison_noise_ns(own));
	write_time(out, "", own->old_ns);
	write_time(out, "", own->new_ns);
	text_add(out, "   ");
	text_printable_cut(out, change->function, 100);
	text_add(out, !change->old_total_ns   ? " (new)\n"
		      : !change->new_total_ns ? " (gone)\n"
					      : "\n");
}

static void write_sampled(struct text *out, const struct diff *diff, size_t limit)
{
	const struct comparison *all = &diff->tree.whole.at[0];
	text_printf(out, "%s: ", view_titles[diff->view]);
	write_comparison(out, all);
	text_char(out, '\n');
	size_t real = 0, noise = 0;
	vec_each(change, &diff->changes) {
		bool is_real = comparison_is_real(&change->own);
		size_t *count = is_real ? &real : &noise;
		if (change->own.old_ns == change->own.new_ns ||
		    (*count)++ >= (is_real ? limit : limit / 4))
			continue;
		if (*count == 1)
			text_printf(out, "\n%s\n%11s%11s%11s%11s   function\n",
				    is_real ? "Changed, by own time" : "Within noise", "change",
				    "noise", "old", "new");
		write_change(out, change);
	}
	if (!real)
		text_add(out, "\nNo function changed by more than the noise.\n");
	else if (real > limit)
		text_printf(out, "\n%zu more functions changed; -v lists all.\n", real - limit);
}

void write_diff_text(struct text *out, const struct diff *diff, size_t limit)
{
	if (diff->has_samples)
		write_sampled(out, diff, limit);
	write_call_changes_text(out, &diff->calls, limit);
}

static void write_json_comparison(struct text *out, const struct comparison *comparison)
{
	json_integer(out, "old_ns", comparison->old_ns);
	json_integer(out, "new_ns", comparison->new_ns);
	json_integer(out, "noise_ns", comparison_noise_ns(comparison));
	json_boolean(out, "changed", comparison_is_real(comparison));
}

void write_diff_json(struct text *out, const struct diff *diff)
{
	json_open(out, NULL, '{');
	json_integer(out, "format_version", FORMAT_VERSION);
	json_string(out, "view", view_words[diff->view]);
	write_json_comparison(out, &diff->tree.whole.at[0]);
	json_open(out, "functions", '[');
	vec_each(change, &diff->changes) {
		json_open(out, NULL, '{');
		json_string(out, "function", change->function);
		write_json_comparison(out, &change->own);
		json_integer(out, "old_total_ns", change->old_total_ns);
		json_integer(out, "new_total_ns", change->new_total_ns);
		json_close(out, '}');
	}
	json_close(out, ']');
	write_call_changes_json(out, &diff->calls);
	text_add(out, "}\n");
}
