#include "report/analysis/stretches.h"

enum {
	MAX_STRETCHES = 8192
};

struct stretch_edge {
	uint64_t time_ns;
	double weight; // its change here; once finished, its sum from here on
	double area;   // up to here
};

void stretches_add(struct stretches *stretches, int64_t start_ns, int64_t end_ns, double weight)
{
	if (start_ns < 0 || end_ns <= start_ns ||
	    stretches->offered++ % ((uint64_t)1 << stretches->thinned))
		return;
	vec_push(&stretches->edges, { (uint64_t)start_ns, .weight = weight });
	vec_push(&stretches->edges, { (uint64_t)end_ns, .weight = -weight });
	if (stretches->edges.len < 2 * (size_t)MAX_STRETCHES)
		return;
	for (size_t i = 0; i < MAX_STRETCHES; i++)
		stretches->edges.at[i] = stretches->edges.at[i / 2 * 4 + i % 2];
	stretches->edges.len = MAX_STRETCHES;
	stretches->thinned++;
}

void stretches_finish(struct stretches *stretches)
{
	vec_sort(&stretches->edges, compare_leading_u64);
	struct stretch_edge last = { 0 };
	vec_each(edge, &stretches->edges) {
		edge->area = last.area + last.weight * (double)(edge->time_ns - last.time_ns);
		edge->weight += last.weight;
		last = *edge;
	}
}

static double area_up_to(const struct stretches *stretches, int64_t time_ns)
{
	size_t count = vec_count_up_to(&stretches->edges, (uint64_t)time_ns);
	if (!count)
		return 0;
	const struct stretch_edge *edge = &stretches->edges.at[count - 1];
	return edge->area + (count < stretches->edges.len
				     ? edge->weight * (double)((uint64_t)time_ns - edge->time_ns)
				     : 0);
}

int64_t stretches_overlap(const struct stretches *stretches, const struct sample_row *sample)
{
	int64_t start_ns = MAX(sample->time_ns, 0);
	double area = area_up_to(stretches, sum_ns(start_ns, sample->duration_ns)) -
		      area_up_to(stretches, start_ns);
	return (int64_t)MIN(MAX(area, 0), 1e18);
}

void stretches_fini(struct stretches *stretches)
{
	vec_fini(&stretches->edges);
}
