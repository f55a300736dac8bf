#include "sampler/proc/rank.h"

#include "sampler/proc/procfs.h"

static const struct {
	const char *rank, *size;
} variables[] = {
	{ "RANK", "WORLD_SIZE" },
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "PMIX_RANK", "PMIX_SIZE" },
	{ "PMI_RANK", "PMI_SIZE" },
	{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" },
};

static int64_t parse_count(const char *value)
{
	size_t digits = value ? strspn(value, "0123456789") : 0;
	return digits && digits < 10 && !value[digits] ? strtoll(value, NULL, 10) : UNKNOWN;
}

int64_t rank_of_process(int pid)
{
	scoped_text environment = { 0 };
	procfs_read(&environment, "%d/environ", pid);
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		size_t length = strlen(variables[i].rank);
		for (size_t at = 0; at < environment.len; at += strlen(environment.at + at) + 1) {
			const char *entry = environment.at + at;
			if (starts_with(entry, variables[i].rank) && entry[length] == '=' &&
			    parse_count(entry + length + 1) >= 0)
				return parse_count(entry + length + 1);
		}
	}
	return UNKNOWN;
}

static size_t own_variable(void)
{
	size_t i = 0;
	while (i < ARRAY_SIZE(variables) && parse_count(getenv(variables[i].rank)) < 0)
		i++;
	return i;
}

int64_t rank_of_self(void)
{
	size_t i = own_variable();
	return i < ARRAY_SIZE(variables) ? parse_count(getenv(variables[i].rank)) : UNKNOWN;
}

bool rank_self_is_one_of_several(void)
{
	size_t i = own_variable();
	if (i == ARRAY_SIZE(variables))
		return false;
	int64_t size = parse_count(getenv(variables[i].size));
	// Slurm sets rank 0 for a batch script too, with no step.
	bool batch_script = same_string(variables[i].rank, "SLURM_PROCID") && rank_of_self() == 0;
	return size == UNKNOWN ? !batch_script : size > 1;
}
