#include "report/analysis/launch_lines.h"

#include "report/analysis/gpu.h"

// A kernel's launches with one grid mostly come from one line, so they are a group. The time of a
// group that has no stack goes where the same kernel's other time does.
struct group {
	size_t kernel; // the index of the group of all its launches
	int64_t time_ns, since_stack;
	double weight;
	int64_t placed_ns; // in a kernel's: the time of its groups that have stacks
};

struct groups {
	VEC(struct group) all;
	struct map numbers;
};

static size_t index_of(struct groups *groups, const char *kernel, uint64_t grid)
{
	size_t number = map_number(&groups->numbers, (uintptr_t)kernel, grid, &(bool){ false });
	vec_extend(&groups->all, number);
	return number - 1;
}

static struct group *group_of(struct groups *groups, const struct gpu_kernel_row *row)
{
	const int64_t grid[] = { row->grid_x, row->grid_y, row->grid_z };
	size_t kernel = index_of(groups, row->kernel, 0),
	       index = index_of(groups, row->kernel, hash_bytes(grid, sizeof(grid)) | 1);
	struct group *group = vec_item(&groups->all, index);
	group->kernel = kernel;
	return group;
}

// A launch that has a stack stands for those of its group since the last that had one.
static double weigh(struct group *group, const struct gpu_kernel_row *row)
{
	double weight = (double)++group->since_stack * (double)kernel_duration_ns(row);
	group->since_stack = row->stack ? 0 : group->since_stack;
	return row->stack ? weight : 0;
}

static bool has_stacks(const struct profile *profile)
{
	table_scan_each(gpu_kernel_row, row, &profile->tables[TABLE_GPU_KERNELS])
		if (row->stack)
			return true;
	return false;
}

int64_t spots_add_launches(struct spots *spots, const struct profile *profile)
{
	if (!has_stacks(profile))
		return 0;
	struct groups groups = { 0 };
	int64_t total_ns = 0;
	table_scan_each(gpu_kernel_row, row, &profile->tables[TABLE_GPU_KERNELS]) {
		struct group *group = group_of(&groups, row),
			     *kernel = &groups.all.at[group->kernel];
		group->time_ns = sum_ns(group->time_ns, kernel_duration_ns(row));
		group->weight += weigh(group, row);
		kernel->time_ns = sum_ns(kernel->time_ns, kernel_duration_ns(row));
		total_ns = sum_ns(total_ns, kernel_duration_ns(row));
	}
	vec_each(group, &groups.all) {
		int64_t *placed_ns = &groups.all.at[group->kernel].placed_ns;
		*placed_ns = sum_ns(*placed_ns, group->weight > 0 ? group->time_ns : 0);
		group->since_stack = 0;
	}
	table_scan_each(gpu_kernel_row, row, &profile->tables[TABLE_GPU_KERNELS]) {
		struct group *group = group_of(&groups, row);
		const struct group *kernel = &groups.all.at[group->kernel];
		double weight = weigh(group, row);
		if (weight > 0)
			spots_add(spots, row->stack, row->thread,
				  (int64_t)MIN(weight / group->weight * (double)group->time_ns /
						       (double)kernel->placed_ns *
						       (double)kernel->time_ns,
					       1e18));
	}
	vec_fini(&groups.all);
	map_fini(&groups.numbers);
	spots_finish(spots);
	return total_ns;
}
