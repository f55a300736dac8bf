#include "report/analysis/labels.h"

#include <inttypes.h>

#include "report/analysis/gpu.h"

static void write_host(struct text *out, const struct profile *profile, int64_t key)
{
	const struct host_row *host = profile_row(profile, TABLE_HOSTS, key);
	if (!host || !host->name || profile->tables[TABLE_HOSTS].len < 2)
		return;
	text_add(out, " on ");
	text_printable(out, host->name);
}

static void write_named(struct text *out, const char *name, int64_t id)
{
	text_printable(out, name);
	if (id >= 0)
		text_printf(out, " %" PRId64, id);
}

void write_process_title(struct text *out, const struct profile *profile,
			 const struct process_row *process)
{
	if (process->rank >= 0)
		text_printf(out, "rank %" PRId64 ": ", process->rank);
	write_named(out, process->name ?: "process", process->pid);
	write_host(out, profile, process->host);
}

void write_thread_title(struct text *out, const struct profile *profile,
			const struct thread_row *thread)
{
	const struct process_row *process = profile_process(profile, thread->process);
	if (process->rank >= 0)
		text_printf(out, "rank %" PRId64 ": ", process->rank);
	write_named(out, thread->name ?: "thread", thread->tid);
	if (process->rank >= 0 || thread->tid == process->pid ||
	    profile->tables[TABLE_PROCESSES].len < 2)
		return;
	text_add(out, " of ");
	write_process_title(out, profile, process);
}

static const void *owner(const struct profile *profile, const struct counter_row *counter,
			 const char *scope, enum table_id id)
{
	return same_string(counter->scope, scope) &&
			       (uint64_t)counter->id <= profile->tables[id].len
		       ? profile_row(profile, id, counter->id)
		       : NULL;
}

const struct process_row *counter_process(const struct profile *profile,
					  const struct counter_row *counter)
{
	return owner(profile, counter, "process", TABLE_PROCESSES);
}

void write_counter_title(struct text *out, const struct profile *profile,
			 const struct counter_row *counter)
{
	const struct gpu_row *gpu = owner(profile, counter, "gpu", TABLE_GPUS);
	if (gpu) {
		write_gpu_label(out, profile, gpu);
	} else if (counter_process(profile, counter)) {
		write_process_title(out, profile, counter_process(profile, counter));
	} else {
		write_named(out, same_string(counter->scope, "cpu") ? "CPU" : counter->scope ?: "", counter->id);
		write_host(out, profile, counter->host);
	}
	text_char(out, ' ');
	text_printable(out, counter->name ?: "");
}

uint64_t counter_series(struct map *numbers, const struct counter_row *counter, bool *added)
{
	return map_number(numbers, (uintptr_t)counter->name * 31 + (uintptr_t)counter->scope,
			  (uint64_t)counter->id << 24 ^ (uint64_t)counter->host, added);
}

void write_queue_title(struct text *out, const struct profile *profile,
		       const struct gpu_kernel_row *kernel)
{
	write_gpu_label(out, profile, profile_row(profile, TABLE_GPUS, kernel->gpu));
	if (kernel->queue >= 0)
		text_printf(out, ", queue %" PRId64, kernel->queue);
	if (!kernel->process || profile->tables[TABLE_PROCESSES].len < 2)
		return;
	text_add(out, " of ");
	write_process_title(out, profile, profile_process(profile, kernel->process));
}

void write_state_title(struct text *out, int64_t state, const char *syscall)
{
	text_add(out, state_words[state]);
	text_add(out, syscall ? " in " : "");
	text_printable(out, syscall ?: "");
}
