#include "sampler/record/counters.h"

#include <ctype.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include "core/io.h"
#include "core/number_list.h"
#include "sampler/proc/threads.h"

// Counters may take one part in this many of the time. Among more processes than that, only those
// that have run get rows.
enum {
	COUNTER_SHARE = 50,
	FEW_PROCESSES = 32
};

#define LIMITS_PERIOD_NS (500 * MILLISECOND)

struct rows {
	struct recorder *recorder;
	const char *scope;
	int64_t id;
};

static void add(const char *name, int64_t value, const char *unit, void *context)
{
	const struct rows *rows = context;
	if (value >= 0)
		recorder_add_counter(rows->recorder, (struct counter_row){ .scope = rows->scope,
									   .id = rows->id,
									   .name = name,
									   .value = value,
									   .unit = unit });
}

bool counters_check_list(const char *list, bool of_gpus, struct error *err)
{
	return !list || number_list_has(list, 0, of_gpus ? &(uint64_t){ 0 } : NULL) >= 0 ||
	       fail(err, 0, "give all, none, or a list such as 0,2-3%s",
		    of_gpus ? " or GPU-UUID" : "");
}

static void begin(struct counters *counters, struct targets *targets)
{
	const struct sampler_config *config = targets->config;
	counters->begun = true;
	cpu_set_t allowed;
	bool knows_allowed = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
	for (int cpu = 0, count = (int)sysconf(_SC_NPROCESSORS_CONF); cpu < count; cpu++)
		if (config->cpus ? number_list_has(config->cpus, cpu, NULL) > 0
				 : !knows_allowed || CPU_ISSET(cpu, &allowed))
			vec_push(&counters->cpus, { .number = cpu, .has_frequency = true });
	vec_each(device, targets_gpus(targets))
		if (number_list_has(config->gpus ?: "all", device->index, &device->unique_id) > 0)
			vec_push(&counters->gpus, device);
	if (config->gpus && !counters->gpus.len &&
	    (isdigit((unsigned char)*config->gpus) || *config->gpus == 'G'))
		notes_add(&targets->notes, "no-such-device",
			  "none of the %zu GPUs here is in --gpus %s", targets_gpus(targets)->len,
			  config->gpus);
	if (config->cpus && !counters->cpus.len && isdigit((unsigned char)*config->cpus))
		notes_add(&targets->notes, "no-such-device", "no CPU here is in --cpus %s",
			  config->cpus);
}

// From Linux 6.2 the folder's size says, without a listing.
static int64_t count_descriptors(const struct process *process)
{
	struct stat st;
	scoped_vec struct ids fds = { 0 };
	scoped_fd folder = procfs_open(O_PATH, "%d/fd", process->live_tid);
	if (fstat(folder, &st) == 0 && st.st_size > 0)
		return st.st_size;
	return procfs_list(&fds, "%d/fd", process->live_tid) ? (int64_t)fds.len : -1;
}

static void sample_process(struct process *process, struct recorder *recorder)
{
	struct rows rows = { recorder, "process", recorder_process_key(recorder, process) };
	struct task_stat stat;
	scoped_text text = { 0 };
	if (process->memory_blocked || !procfs_read(&text, "%d/stat", process->live_tid) ||
	    !task_stat_parse(text_string(&text), &stat) || !stat.virtual_bytes)
		return;
	add("cpu_time", live_process(process)->cpu_ns, "nanoseconds", &rows);
	add("rss", stat.resident_pages * PAGE_BYTES, "bytes", &rows);
	add("minor_faults", stat.minor_faults, "count", &rows);
	add("major_faults", stat.major_faults, "count", &rows);
	add("context_switches", (int64_t)live_process(process)->switches, "count", &rows);
	add("threads", stat.thread_count, "count", &rows);
	add("descriptors", count_descriptors(process), "count", &rows);
	if (!procfs_read(&text, "%d/io", process->live_tid))
		return;
	add("read", procfs_bytes_read(text_string(&text)), "bytes", &rows);
	add("written", procfs_number(text_string(&text), "wchar:", 10), "bytes", &rows);
}

// What could keep the busiest process from a CPU.
static void sample_limits(struct counters *counters, struct process *process,
			  struct recorder *recorder)
{
	struct rows rows = { recorder, "process", recorder_process_key(recorder, process) };
	cpu_set_t allowed;
	if (sched_getaffinity(process->live_tid, sizeof(allowed), &allowed) == 0)
		add("cpus_allowed", CPU_COUNT(&allowed), "count", &rows);
	struct cpu_quota quota = cgroup_read_quota(process);
	if (!quota.group)
		return;
	if (quota.group == counters->quota.group)
		counters->throttled_ns += MAX(quota.throttled_ns - counters->quota.throttled_ns, 0);
	counters->quota = quota;
	add("cpu_limit", quota.percent, "percent", &rows);
	add("cpu_throttled", counters->throttled_ns, "nanoseconds", &rows);
}

static void sample_frequency(struct cpu_counter *cpu, const char *sysfs, struct rows *rows)
{
	scoped_free char *path = must_format("%s/devices/system/cpu/cpu%d/cpufreq/scaling_cur_freq",
					     sysfs, cpu->number);
	scoped_fd fd = cpu->has_frequency ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	char kilohertz[12] = "";
	cpu->has_frequency = fd >= 0;
	if (read_at(fd, kilohertz, sizeof(kilohertz) - 1, 0) && isdigit((unsigned char)*kilohertz))
		add("frequency", 1000 * strtoll(kilohertz, NULL, 10), "hertz", rows);
}

static void sample_cpus(struct counters *counters, const char *sysfs, struct recorder *recorder)
{
	enum {
		IDLE = 3,
		WAITING_FOR_IO = 4,
		FIELDS = 8
	};
	scoped_text text = { 0 };
	if (counters->cpus.len)
		procfs_read(&text, "stat");
	const char *rest = text_string(&text);
	vec_each(cpu, &counters->cpus) {
		struct rows rows = { recorder, "cpu", cpu->number };
		char key[24];
		format_array(key, "cpu%d ", cpu->number);
		char *fields = (char *)procfs_field(rest, key);
		uint64_t busy = 0, total = 0;
		for (int i = 0; fields && i < FIELDS; i++) {
			uint64_t ticks = strtoull(fields, &fields, 10);
			total += ticks;
			busy += i == IDLE || i == WAITING_FOR_IO ? 0 : ticks;
		}
		if (cpu->total && total > cpu->total && busy >= cpu->busy)
			add("load",
			    (int64_t)MIN(100 * (busy - cpu->busy) / (total - cpu->total), 100),
			    "percent", &rows);
		cpu->busy = busy;
		cpu->total = total;
		rest = fields ?: rest;
		sample_frequency(cpu, sysfs, &rows);
	}
}

void counters_sample(struct counters *counters, struct targets *targets, struct recorder *recorder)
{
	const struct sampler_config *config = targets->config;
	int64_t start_ns = now_ns();
	if (!config->counter_rate_hz || start_ns < counters->next_ns)
		return;
	if (!counters->begun)
		begin(counters, targets);
	int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID),
		period_ns = SECOND / config->counter_rate_hz;
	struct process *busiest = NULL;
	int64_t most_ns = -1;
	vec_each(entry, &targets->processes) {
		static const struct part counted_part = { .size = sizeof(int64_t) };
		struct process *process = *entry;
		int64_t *counted_cpu_ns = process_part(process, &counted_part);
		int64_t used_ns = live_process(process)->cpu_ns - *counted_cpu_ns;
		*counted_cpu_ns += used_ns;
		if (process->is_bystander || process->ended)
			continue;
		if (targets->processes.len <= FEW_PROCESSES || used_ns)
			sample_process(process, recorder);
		busiest = used_ns > most_ns ? process : busiest;
		most_ns = MAX(most_ns, used_ns);
	}
	if (busiest && start_ns >= counters->next_limits_ns) {
		counters->next_limits_ns = start_ns + LIMITS_PERIOD_NS;
		sample_limits(counters, busiest, recorder);
	}
	sample_cpus(counters, config->sysfs, recorder);
	vec_each(entry, &counters->gpus) {
		const struct gpu_device *device = *entry;
		struct gpu_row row = {
			0, 1, device->node, device->name, device->architecture, device->index, NULL
		};
		gpu_device_read_sensors(
			device, add,
			&(struct rows){ recorder, "gpu", recorder_gpu_key(recorder, &row, 0) });
	}
	cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	counters->next_ns = MAX(MAX(counters->next_ns, start_ns - period_ns / 2) + period_ns,
				start_ns + cpu_ns * COUNTER_SHARE);
}

void counters_fini(struct counters *counters)
{
	vec_fini(&counters->cpus);
	vec_fini(&counters->gpus);
}
