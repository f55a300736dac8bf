#include "report/analysis/call_tree.h"

#include <inttypes.h>

#include "report/analysis/function_index.h"
#include "report/analysis/gpu.h"
#include "report/analysis/picture.h"
#include "report/analysis/range_index.h"
#include "report/text/frame_text.h"

// More ranks or processes than this share their boxes, so that the tree follows the distinct
// stacks.
enum {
	MAX_SEPARATE = 16
};

enum side {
	SIDE_ONLY,
	SIDE_OLD,
	SIDE_NEW,
};

// One of the stacks that a node joins.
struct visit {
	uint32_t node, parent; // the second is a visit's number, or 0
	int64_t line, time_ns;
};

// What only a picture needs.
struct artist {
	struct ownership ownership;
	struct picture picture;
	struct function_index functions;
	struct map namesakes; // a name: how many processes with any time have it
};

struct builder {
	struct artist *artist;	  // or NULL
	VEC(struct visit) visits; // from 1
	struct call_tree *tree;
	const struct profile *profile;
	struct fold fold;
	struct map *children; // (parent, name)
	enum side side;
	bool by_rank;
	struct map by_stack; // (the node that the stack hangs from, stack): its visit
	const char **frame_names;
	uint32_t *thread_nodes;
	VEC(int64_t) path;
	struct text scratch;
};

// Children with one name are one, unless their `tag` differs.
static uint32_t child_of(struct builder *builder, uint32_t parent, const char *interned_name,
			 int kind, uint32_t tag)
{
	bool added;
	struct call_tree *tree = builder->tree;
	uint32_t node = (uint32_t)map_number(builder->children, (uint64_t)tag << 32 | parent,
					     (uintptr_t)interned_name, &added);
	if (added)
		vec_push(&tree->nodes, { .name = interned_name,
					 .kind = kind,
					 .parent = parent,
					 .depth = tree->nodes.at[parent].depth + 1 });
	return node;
}

static uint32_t child_named(struct builder *builder, uint32_t parent, const char *name, int kind)
{
	return child_of(builder, parent, strings_intern(&builder->tree->names, name), kind, 0);
}

static uint32_t process_node(struct builder *builder, const struct process_row *process)
{
	if (builder->side != SIDE_ONLY)
		return 0;
	text_truncate(&builder->scratch, 0);
	text_add(&builder->scratch, process && process->name ? process->name : "process");
	if (process && process->rank >= 0 && builder->by_rank)
		text_printf(&builder->scratch, " (rank %" PRId64 ")", process->rank);
	else if (process && builder->artist &&
		 map_get(&builder->artist->namesakes, (uintptr_t)process->name, 0) > 1)
		text_printf(&builder->scratch, " %" PRId64, process->pid);
	return child_named(builder, 0, builder->scratch.at, NODE_GROUP);
}

static uint32_t thread_node(struct builder *builder, int64_t key)
{
	if (builder->thread_nodes[key])
		return builder->thread_nodes[key];
	const struct thread_row *thread = profile_thread(builder->profile, key);
	const struct process_row *process = profile_process(builder->profile, thread->process);
	uint32_t node = process_node(builder, process);
	if (node && thread->name && !same_string(thread->name, process->name))
		node = child_named(builder, node, thread->name, NODE_GROUP);
	return builder->thread_nodes[key] = node;
}

static const char *name_of(struct builder *builder, const struct frame_row *frame)
{
	const char **name = &builder->frame_names[frame->frame];
	if (*name)
		return *name;
	const struct function_index *functions =
		builder->artist ? &builder->artist->functions : NULL;
	text_truncate(&builder->scratch, 0);
	if (functions)
		text_add(&builder->scratch,
			 functions->all.at[functions->of_frame[frame->frame]].label);
	else
		frame_add_label(&builder->scratch, frame);
	return *name = strings_intern(&builder->tree->names, text_string(&builder->scratch));
}

static uint32_t frame_node(struct builder *builder, uint32_t parent, const struct frame_row *frame)
{
	if ((size_t)frame->frame > builder->profile->tables[TABLE_FRAMES].len) {
		text_truncate(&builder->scratch, 0);
		frame_add_label(&builder->scratch, frame);
		return child_named(builder, parent, builder->scratch.at, (int)frame->kind);
	}
	uint32_t node =
		child_of(builder, parent, name_of(builder, frame), (int)frame->kind,
			 builder->artist ? builder->artist->functions.of_frame[frame->frame] : 0);
	builder->tree->nodes.at[node].frame = frame;
	return node;
}

static uint32_t stack_node(struct builder *builder, uint32_t base, int64_t stack, int64_t weight_ns)
{
	uint32_t visit = 0;
	for (; stack && !(visit = (uint32_t)map_get(&builder->by_stack, base, (uint64_t)stack));
	     stack = fold_parent(&builder->fold, stack))
		vec_push(&builder->path, stack);
	uint32_t node = visit ? vec_item(&builder->visits, visit)->node : base;
	while (builder->path.len) {
		stack = builder->path.at[--builder->path.len];
		const struct frame_row *frame = fold_leaf(&builder->fold, stack);
		node = frame_node(builder, node, frame);
		vec_push(&builder->visits, { node, visit, .line = frame->line });
		visit = (uint32_t)builder->visits.len - 1;
		map_put(&builder->by_stack, base, (uint64_t)stack, visit);
	}
	int64_t *time_ns = &vec_item(&builder->visits, visit)->time_ns;
	*time_ns = sum_ns(*time_ns, weight_ns);
	return node;
}

static int compare_lines(const void *first, const void *second)
{
	const struct node_line *a = first, *b = second;
	if (a->node != b->node)
		return COMPARE(a->node, b->node);
	return a->time_ns != b->time_ns ? COMPARE(b->time_ns, a->time_ns)
					: COMPARE(a->line, b->line);
}

static void total_lines(struct builder *builder)
{
	scoped(map_fini) struct map numbers = { 0 };
	struct call_tree *tree = builder->tree;
	scoped_free int64_t *nodes_ns = must_calloc(tree->nodes.len, sizeof(*nodes_ns));
	for (size_t i = builder->visits.len - 1; i > 0; i--) {
		const struct visit *visit = &builder->visits.at[i];
		struct visit *parent = &builder->visits.at[visit->parent];
		parent->time_ns = sum_ns(parent->time_ns, visit->time_ns);
		nodes_ns[visit->node] = sum_ns(nodes_ns[visit->node], visit->time_ns);
	}
	int64_t least_ns = (int64_t)((double)builder->visits.at[0].time_ns * LEAST_DRAWN_SHARE);
	vec_each(visit, &builder->visits) {
		if (visit->line <= 0 || nodes_ns[visit->node] < least_ns)
			continue;
		bool added;
		size_t number = map_number(&numbers, visit->node, (uint64_t)visit->line, &added);
		if (added)
			vec_push(&tree->lines, { visit->node, .line = visit->line });
		struct node_line *line = vec_item(&tree->lines, number - 1);
		line->time_ns = sum_ns(line->time_ns, visit->time_ns);
	}
	vec_sort(&tree->lines, compare_lines);
}

static void artist_init(struct artist *artist, struct fold *fold, enum view view)
{
	const struct profile *profile = fold->profile;
	ownership_init(&artist->ownership, profile);
	picture_init(&artist->picture, fold, &artist->ownership);
	function_index_init(&artist->functions, profile);
	scoped(map_fini) struct map shown = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct process_row *process =
			profile_process(profile, profile_thread(profile, sample->thread)->process);
		bool added = false;
		if (view_weight_ns(profile, sample, view))
			map_number(&shown, (uint64_t)process->pid, (uintptr_t)process->name,
				   &added);
		if (added)
			map_put(&artist->namesakes, (uintptr_t)process->name, 0,
				map_get(&artist->namesakes, (uintptr_t)process->name, 0) + 1);
	}
	if (shown.len > MAX_SEPARATE)
		map_fini(&artist->namesakes);
}

static void artist_fini(struct artist *artist)
{
	picture_fini(&artist->picture);
	ownership_fini(&artist->ownership);
	function_index_fini(&artist->functions);
	map_fini(&artist->namesakes);
}

// `count` is that of its samples, or negative for a time that was measured.
static void add_time(struct builder *builder, uint32_t node, int64_t state, int64_t weight_ns,
		     int64_t count)
{
	if (builder->side != SIDE_ONLY) {
		vec_extend(&builder->tree->own, (size_t)node + 1);
		comparison_add(&builder->tree->own.at[node],
			       &(struct comparison){
				       builder->side == SIDE_OLD ? weight_ns : 0,
				       builder->side == SIDE_NEW ? weight_ns : 0,
				       count < 0 ? 0 : sampling_variance(weight_ns, count) });
		return;
	}
	struct call_node *leaf = &builder->tree->nodes.at[node];
	leaf->self_ns = leaf->total_ns = sum_ns(leaf->self_ns, weight_ns);
	leaf->state_ns[state] = sum_ns(leaf->state_ns[state], weight_ns);
}

static void add_sample(struct builder *builder, const struct sample_row *sample, int64_t weight_ns)
{
	uint32_t node = thread_node(builder, sample->thread);
	if (sample->unwind == UNWIND_TRUNCATED)
		node = child_named(builder, node, "[truncated]", NODE_DOUBT);
	node = stack_node(builder, node,
			  builder->artist ? picture_stack(&builder->artist->picture, sample)
					  : builder->fold.shown[sample->stack],
			  weight_ns);
	if (sample->state != STATE_RUNNING && builder->side == SIDE_ONLY) {
		text_truncate(&builder->scratch, 0);
		text_printf(&builder->scratch, "[%s%s%s]", state_words[sample->state],
			    sample->syscall ? " in " : "", sample->syscall ? sample->syscall : "");
		node = child_named(builder, node, builder->scratch.at, NODE_STATE);
	}
	if (sample->unwind == UNWIND_INFERRED && builder->side == SIDE_ONLY)
		node = child_named(builder, node, "[inferred]", NODE_DOUBT);
	add_time(builder, node, sample->state, weight_ns, MAX(sample->count, 0));
}

static void add_kernels(struct builder *builder)
{
	enum {
		MAX_RANGES = 256
	};
	scoped_vec struct range_index ranges;
	range_index_init(&ranges, builder->profile, domain_is_roctx);
	table_scan_each(gpu_kernel_row, kernel, &builder->profile->tables[TABLE_GPU_KERNELS]) {
		const char *names[MAX_RANGES];
		size_t count = 0;
		for (const struct indexed_range *range =
			     range_index_find(&ranges, kernel->thread, kernel->submit_ns);
		     range && count < MAX_RANGES; range = range_around(range, kernel->submit_ns))
			names[count++] = range->name ?: "[unnamed]";
		uint32_t node =
			process_node(builder, profile_process(builder->profile, kernel->process));
		while (count--)
			node = child_named(builder, node, names[count], NODE_RANGE);
		text_truncate(&builder->scratch, 0);
		const struct function_index *functions =
			builder->artist ? &builder->artist->functions : NULL;
		if (functions)
			text_add(&builder->scratch,
				 function_index_kernel_label(functions, kernel->kernel));
		else
			frame_add_label(&builder->scratch,
					&(struct frame_row){ .function = kernel->kernel });
		add_time(builder,
			 child_named(builder, node, text_string(&builder->scratch), NODE_KERNEL),
			 STATE_RUNNING, kernel_duration_ns(kernel), -1);
	}
}

static void add_profile(struct call_tree *tree, struct map *children, const struct profile *profile,
			enum view view, enum side side, struct artist *artist)
{
	scoped_free const char **frame_names =
		must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*frame_names));
	scoped_free uint32_t *thread_nodes =
		must_calloc(profile->tables[TABLE_THREADS].len + 1, sizeof(*thread_nodes));
	scoped(map_fini) struct map ranks = { 0 };
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		if (process->rank >= 0)
			map_put(&ranks, (uint64_t)process->rank, 0, 1);
	struct builder builder = { .artist = artist,
				   .tree = tree,
				   .profile = profile,
				   .children = children,
				   .side = side,
				   .by_rank = ranks.len <= MAX_SEPARATE,
				   .frame_names = frame_names,
				   .thread_nodes = thread_nodes };
	fold_init(&builder.fold, profile);
	vec_extend(&builder.visits, 1);
	if (artist)
		artist_init(artist, &builder.fold, view);
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		int64_t weight_ns = view_weight_ns(profile, sample, view);
		if (weight_ns)
			add_sample(&builder, sample, weight_ns);
	}
	if (view == VIEW_GPU)
		add_kernels(&builder);
	if (artist) {
		total_lines(&builder);
		artist_fini(artist);
	}
	fold_fini(&builder.fold);
	vec_fini(&builder.visits);
	map_fini(&builder.by_stack);
	vec_fini(&builder.path);
	text_fini(&builder.scratch);
}

static void add_up(struct call_tree *tree)
{
	for (size_t i = tree->nodes.len - 1; i > 0; i--) {
		const struct call_node *node = &tree->nodes.at[i];
		struct call_node *parent = &tree->nodes.at[node->parent];
		parent->total_ns = sum_ns(parent->total_ns, node->total_ns);
		for (int state = 0; state < STATE_COUNT; state++)
			parent->state_ns[state] =
				sum_ns(parent->state_ns[state], node->state_ns[state]);
		if (tree->whole.len)
			comparison_add(&tree->whole.at[node->parent], &tree->whole.at[i]);
	}
}

static void plant(struct call_tree *tree)
{
	*tree = (struct call_tree){ 0 };
	vec_push(&tree->nodes, { .name = "all", .kind = NODE_GROUP });
}

void call_tree_build(struct call_tree *tree, const struct profile *profile, enum view view)
{
	scoped(map_fini) struct map children = { 0 };
	plant(tree);
	add_profile(tree, &children, profile, view, SIDE_ONLY, NULL);
	add_up(tree);
}

void call_tree_build_picture(struct call_tree *tree, const struct profile *profile, enum view view)
{
	scoped(map_fini) struct map children = { 0 };
	plant(tree);
	add_profile(tree, &children, profile, view, SIDE_ONLY, &(struct artist){ 0 });
	add_up(tree);
}

void call_tree_compare(struct call_tree *tree, const struct profile *old, const struct profile *new,
		       enum view view)
{
	scoped(map_fini) struct map children = { 0 };
	plant(tree);
	add_profile(tree, &children, old, view, SIDE_OLD, NULL);
	add_profile(tree, &children, new, view, SIDE_NEW, NULL);
	vec_extend(&tree->own, tree->nodes.len);
	vec_each(node, &tree->nodes) {
		const struct comparison *own = &tree->own.at[tree->whole.len];
		node->self_ns = node->total_ns = MAX(own->old_ns, own->new_ns);
		vec_push(&tree->whole, *own);
	}
	add_up(tree);
	// The totals come from the kernel's clocks, not from counting samples.
	tree->whole.at[0].variance =
		view == VIEW_BLOCKED || view == VIEW_ACTIVE ? tree->whole.at[0].variance : 0;
}

void call_tree_fini(struct call_tree *tree)
{
	vec_fini(&tree->nodes);
	vec_fini(&tree->lines);
	vec_fini(&tree->own);
	vec_fini(&tree->whole);
	strings_fini(&tree->names);
}

void write_folded(struct text *out, const struct call_tree *tree)
{
	scoped_vec VEC(const char *) path = { 0 };
	vec_each(leaf, &tree->nodes) {
		if (leaf->self_ns < MICROSECOND || !leaf->depth)
			continue;
		for (const struct call_node *node = leaf; node->depth;
		     node = &tree->nodes.at[node->parent])
			vec_push(&path, node->name);
		while (path.len) {
			size_t start = out->len;
			text_printable(out, path.at[--path.len]);
			for (size_t i = start; i < out->len; i++)
				if (out->at[i] == ';')
					out->at[i] = ':';
			text_char(out, path.len ? ';' : ' ');
		}
		const struct comparison *own =
			tree->own.len ? &tree->own.at[leaf - tree->nodes.at] : NULL;
		if (own)
			text_printf(out, "%" PRId64 " ", own->old_ns / MICROSECOND);
		text_printf(out, "%" PRId64 "\n",
			    (own ? own->new_ns : leaf->self_ns) / MICROSECOND);
	}
}
