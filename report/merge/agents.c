#include "report/merge/agents.h"

#include <strings.h>

#include "report/store/csv_scan.h"

enum {
	MAX_AGENTS = 1024
};

bool agents_add(struct agents *agents, struct agent agent)
{
	if (agents->all.len == MAX_AGENTS)
		return false;
	vec_push(&agents->all, agent);
	return true;
}

bool agents_read_csv(struct agents *agents, struct strings *strings, struct byte_source source,
		     const char *name, struct error *err)
{
	static const char *const names[] = { "Node_Id",	   "Logical_Node_Id",
					     "Agent_Type", "Product_Name",
					     "Name",	   NULL };
	scoped(csv_scan_fini) struct csv_scan scan = { .reader.source = source, .name = name };
	csv_scan_header(&scan, names);
	int columns[ARRAY_SIZE(names) - 1];
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
		columns[i] = csv_scan_column(&scan, names[i]);
	if (columns[0] < 0 || columns[1] < 0 || columns[2] < 0)
		return fail(
			err, 0,
			"%s must have one column each of Node_Id, Logical_Node_Id and Agent_Type; use the file as rocprofv3 wrote it",
			name);
	while (csv_scan_next(&scan, err)) {
		const char *type = csv_scan_word(&scan, columns[2]);
		struct agent agent = { UNKNOWN, UNKNOWN, strcasecmp(type, "GPU") == 0,
				       strings_intern(strings, csv_scan_word(&scan, columns[3])),
				       strings_intern(strings, csv_scan_word(&scan, columns[4])) };
		if (!*type || same_string(type, "NIC") || same_string(type, "UNK"))
			continue;
		if (!agent.is_gpu && strcasecmp(type, "CPU") != 0)
			return csv_scan_fail(&scan, err,
					     "its Agent_Type is \"%.40s\", and must be CPU or GPU",
					     type);
		if (csv_scan_integer(&scan, columns[0], names[0], &agent.node, err) &&
		    csv_scan_integer(&scan, columns[1], names[1], &agent.logical, err) &&
		    !agents_add(agents, agent))
			return csv_scan_fail(&scan, err, "it has more than %d agents", MAX_AGENTS);
	}
	return !scan.failed;
}

const struct agent *agents_numbered(struct agents *agents, int64_t number)
{
	const struct agent *logical = NULL, *node = NULL;
	vec_each(agent, &agents->all) {
		logical = agent->is_gpu && agent->logical == number ? agent : logical;
		node = agent->is_gpu && agent->node == number ? agent : node;
	}
	agents->has_met_node |= node && !logical;
	agents->has_met_either |= node && logical && node != logical;
	return logical ?: node;
}

// GPUs follow the CPUs, in both numberings.
static int64_t count_cpus(const struct agents *agents)
{
	int64_t count = 0;
	vec_each(agent, &agents->all)
		count += !agent->is_gpu;
	return count;
}

const struct agent *agents_nth_gpu(const struct agents *agents, int64_t number)
{
	int64_t cpus = count_cpus(agents);
	vec_each(agent, &agents->all)
		if (agent->is_gpu && agent->logical >= cpus && agent->logical - cpus == number)
			return agent;
	return NULL;
}

struct gpu_row agents_gpu_row(const struct agents *agents, const struct agent *gpu)
{
	int64_t cpus = count_cpus(agents);
	return (struct gpu_row){ .node = gpu->node,
				 .name = gpu->name,
				 .architecture = gpu->architecture,
				 .index = cpus && gpu->node >= cpus ? gpu->node - cpus : UNKNOWN };
}
