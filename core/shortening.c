#include "core/shortening.h"

// What a rare stack keeps: the outer frames that have this share of all time, and so many sites at
// its inner end.
static const struct {
	double outer_share;
	size_t inner_sites;
} severities[] = { { 0, 32 },  { 0.001, 16 }, { 0.01, 12 }, { 0.03, 8 }, { 0.1, 6 }, { 0.1, 4 },
		   { 0.3, 3 }, { 0.3, 2 },    { 0.3, 1 },   { 0.6, 1 },	 { 2, 1 } };

struct ranked {
	uint64_t weight;
	uint32_t node;
};

// No node outweighs its parent, which comes before it. So any start of this order is a tree.
static int compare_ranked(const void *first, const void *second)
{
	const struct ranked *a = first, *b = second;
	return COMPARE(b->weight, a->weight) ?: COMPARE(a->node, b->node);
}

static uint32_t add_node(struct shortening *shortening, struct common_node node)
{
	vec_extend(&shortening->nodes, 1);
	vec_push(&shortening->nodes, node);
	map_put(&shortening->children, node.parent, node.site, shortening->nodes.len - 1);
	shortening->rows += shortening->sites[node.site].rows;
	return (uint32_t)shortening->nodes.len - 1;
}

static void keep_heaviest(struct shortening *shortening, size_t most_rows)
{
	size_t count = shortening->nodes.len;
	scoped_free struct common_node *old = shortening->nodes.at;
	scoped_vec VEC(struct ranked) order = { 0 };
	for (uint32_t node = 1; node < count; node++)
		vec_push(&order, { old[node].weight, node });
	vec_sort(&order, compare_ranked);
	scoped_free uint32_t *numbers = must_calloc(count + 1, sizeof(*numbers));
	shortening->nodes = (__typeof__(shortening->nodes)){ 0 };
	shortening->rows = 0;
	map_fini(&shortening->children);
	vec_each(ranked, &order) {
		struct common_node node = old[ranked->node];
		if (shortening->rows + shortening->sites[node.site].rows > most_rows) {
			shortening->floor = MAX(shortening->floor, node.weight);
			return;
		}
		node.parent = numbers[node.parent];
		numbers[ranked->node] = add_node(shortening, node);
	}
}

static uint64_t heavier(uint64_t weight, uint64_t more)
{
	return more > UINT64_MAX - weight ? UINT64_MAX : weight + more;
}

// A new node starts with all that it may have had before it was dropped. Else a stack that is
// common only late in a long recording could never catch up.
void shortening_weigh(struct shortening *shortening, const struct site_path *path, uint64_t weight)
{
	if (shortening->rows > shortening->most_rows)
		shortening_settle(shortening);
	shortening->total = heavier(shortening->total, weight < WEIGHT_OF_EVIDENCE ? weight : 0);
	uint32_t parent = 0;
	vec_each(site, path) {
		uint32_t node = (uint32_t)map_get(&shortening->children, parent, *site);
		if (!node)
			node = add_node(shortening,
					(struct common_node){ parent, *site, shortening->floor });
		uint64_t *own = &vec_item(&shortening->nodes, node)->weight;
		*own = heavier(*own, weight);
		parent = node;
	}
}

// The other half is for the inner ends.
void shortening_settle(struct shortening *shortening)
{
	keep_heaviest(shortening, shortening->most_rows / 2);
}

// How many of its outer sites it keeps.
static size_t common_length(const struct shortening *shortening, const struct site_path *path)
{
	double least = severities[shortening->severity].outer_share;
	size_t length = 0, heavy_length = 0;
	for (uint64_t node = 0;
	     length < path->len && (node = map_get(&shortening->children, node, path->at[length]));
	     length++)
		heavy_length += least <= 1 && (double)vec_item(&shortening->nodes, node)->weight >=
						      least * (double)shortening->total;
	return length == path->len ? length : heavy_length;
}

// The innermost interpreted frame is the user's line more often than the innermost of all is, and
// may lie far out. So it has an inner end of its own.
bool shortening_apply(const struct shortening *shortening, struct site_path *path)
{
	size_t outer = common_length(shortening, path), length = path->len,
	       inner = severities[shortening->severity].inner_sites, line_end = length;
	while (line_end > outer && !shortening->sites[path->at[line_end - 1]].is_interpreted)
		line_end--;
	bool is_shortened = false;
	path->len = outer;
	for (size_t i = outer; i < length; i++) {
		bool is_kept = i + inner >= length || (i < line_end && i + inner >= line_end);
		is_shortened |= !is_kept;
		if (is_kept || !path->len || vec_last(path))
			path->at[path->len++] = is_kept ? path->at[i] : 0;
	}
	return is_shortened;
}

bool shortening_tighten(struct shortening *shortening)
{
	bool can = shortening->severity + 1 < ARRAY_SIZE(severities);
	shortening->severity += can;
	return can;
}

void shortening_fini(struct shortening *shortening)
{
	vec_fini(&shortening->nodes);
	map_fini(&shortening->children);
}
