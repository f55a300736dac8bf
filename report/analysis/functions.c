#include "report/analysis/functions.h"

#include "report/analysis/fold.h"
#include "report/analysis/function_index.h"
#include "report/analysis/view.h"

struct node {
	int64_t cpu_ns, wall_ns; // first its own, then with all below it
	size_t function;
	int64_t first_child, next_sibling;
};

struct total {
	struct function_row row;
	size_t on_path; // how often it is on the stack being visited
};

static int compare_totals(const void *first, const void *second)
{
	const struct function_row *a = first, *b = second;
	if (a->self_cpu_ns != b->self_cpu_ns)
		return COMPARE(b->self_cpu_ns, a->self_cpu_ns);
	if (a->self_wall_ns != b->self_wall_ns)
		return COMPARE(b->self_wall_ns, a->self_wall_ns);
	return a->total_wall_ns != b->total_wall_ns ? COMPARE(b->total_wall_ns, a->total_wall_ns)
						    : strcmp(a->function, b->function);
}

// Depth first, so that a recursive function's total counts only its outermost call.
static void add_totals(const struct fold *fold, const struct node *nodes, struct total *totals)
{
	for (int64_t at = nodes[0].first_child; at;) {
		struct total *total = &totals[nodes[at].function];
		if (total->on_path++ == 0) {
			total->row.total_cpu_ns = sum_ns(total->row.total_cpu_ns, nodes[at].cpu_ns);
			total->row.total_wall_ns =
				sum_ns(total->row.total_wall_ns, nodes[at].wall_ns);
		}
		int64_t next = nodes[at].first_child;
		for (; at && !next; at = fold_parent(fold, at)) {
			totals[nodes[at].function].on_path--;
			next = nodes[at].next_sibling;
		}
		at = next;
	}
}

void profile_total_functions(struct profile *profile)
{
	scoped(fold_fini) struct fold fold;
	fold_init(&fold, profile);
	int64_t count = (int64_t)fold.stacks.len - 1;
	scoped_free struct node *nodes = must_calloc((size_t)count + 1, sizeof(*nodes));
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		struct node *node = &nodes[fold.shown[sample->stack]];
		node->cpu_ns = sum_ns(node->cpu_ns, view_weight_ns(profile, sample, VIEW_CPU));
		node->wall_ns = sum_ns(node->wall_ns, view_weight_ns(profile, sample, VIEW_WALL));
	}
	scoped_vec VEC(struct total) totals = { 0 };
	scoped(function_index_fini) struct function_index index;
	function_index_init(&index, profile);
	vec_each(function, &index.all) {
		const struct frame_row *frame = function->frame;
		const char *path = frame ? profile_frame_module(profile, frame) : NULL;
		if (frame)
			vec_push(&totals,
				 { .row = { function->name, frame->file,
					    .module_name = path ? path_base(path) : NULL } });
	}
	for (const struct stack_row *stack = fold.stacks.at + 1; stack <= fold.stacks.at + count;
	     stack++) {
		struct node *node = &nodes[stack->stack];
		node->function = index.of_frame[stack->frame];
		struct function_row *row = &vec_item(&totals, node->function)->row;
		row->self_cpu_ns = sum_ns(row->self_cpu_ns, node->cpu_ns);
		row->self_wall_ns = sum_ns(row->self_wall_ns, node->wall_ns);
	}
	for (int64_t at = count; at > 0; at--) {
		struct node *parent = &nodes[fold_parent(&fold, at)];
		parent->cpu_ns = sum_ns(parent->cpu_ns, nodes[at].cpu_ns);
		parent->wall_ns = sum_ns(parent->wall_ns, nodes[at].wall_ns);
		nodes[at].next_sibling = parent->first_child;
		parent->first_child = at;
	}
	if (totals.at)
		add_totals(&fold, nodes, totals.at);
	vec_sort(&totals, compare_totals);
	table_fini(&profile->tables[TABLE_FUNCTIONS]);
	vec_each(total, &totals)
		if (total->row.total_cpu_ns || total->row.total_wall_ns)
			profile_add(profile, TABLE_FUNCTIONS, &total->row);
}
