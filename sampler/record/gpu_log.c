#include "sampler/record/gpu_log.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "gpu/activity.h"
#include "gpu/feed.h"
#include "sampler/proc/gpu_queues.h"
#include "sampler/proc/procfs.h"
#include "sampler/record/launch_stacks.h"
#include "sampler/record/launches.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/rocm/rocm.h"

// The tree mostly learns of a fork or an exec at its next tick, and within this time at worst.
#define OWNER_PATIENCE_NS (300 * MILLISECOND)
enum {
	MAX_LINKS = 1024,
	NAME_BYTES = 64,
};

struct shim_link {
	struct gpu_log *log;
	int connection; // until its ring has come
	int pid;
	int64_t accepted_ns;
	struct process *process; // NULL if psamp never met it; the link is closed before its burial
	struct feed feed;
	struct gpu_sink sink;
	bool is_opencl, is_over;
	struct activity activity;
	struct opencl_log opencl;
	struct launch_stacks stacks;
	int64_t next_totals_ns;
};

// Of one process.
struct gpu_sources {
	bool has_shim, has_layer;
	uint64_t gpus_of_layer; // a bit for each key
};

static struct gpu_sources *sources_of(const struct process *process)
{
	static const struct part part = { .size = sizeof(struct gpu_sources) };
	return process_part(process, &part);
}

static bool has_opencl_loader(const struct process *process)
{
	vec_each(mapping, &process->view.space->mappings)
		if (starts_with(path_base(mapping->path), "libOpenCL"))
			return true;
	return false;
}

// Of a process that had a loader and no layer. It may only have imported a package, so that is
// told only if no process had the layer.
static char *name_with_loader(const struct targets *targets)
{
	static const struct part part = { .size = NAME_BYTES };
	return targets_part(targets, &part);
}

void gpu_note_unrecorded(const struct process *process)
{
	const struct sampler_config *config = process->targets->config;
	if (!config->shim_channel || process->is_bystander || sources_of(process)->has_layer)
		return;
	if (config->has_layer && has_opencl_loader(process))
		format_to(name_with_loader(process->targets), NAME_BYTES, "%s", process->stat.name);
	if (config->has_shim && rocm_of(&process->view)->has_run && !sources_of(process)->has_shim)
		notes_add(
			&process->targets->notes, "gpu-shim-not-started",
			"%s loaded a ROCm runtime but the shim never started, so its kernels are not recorded; it found no GPU, or HSA_TOOLS_LIB or %s was changed",
			process->stat.name, "PSAMP_SHIM_CHANNEL");
}

void gpu_log_init(struct gpu_log *log, struct targets *targets)
{
	const char *channel = targets->config->shim_channel;
	*log = (struct gpu_log){ .targets = targets,
				 .listener = channel ? feed_listen(channel) : -1 };
	if (targets->config->trace.apis & API_OPENCL && !targets->config->command_pid)
		notes_add(
			&targets->notes, "opencl-not-traced",
			"OpenCL takes psamp's layer only as a program starts, so --api opencl needs `psamp run`");
	if (channel && log->listener < 0)
		notes_add(
			&targets->notes, "gpu-shim-missing",
			"psamp cannot open a socket for its shim (%s), so no kernels are recorded",
			strerror(errno));
}

static int64_t thread_key(void *context, int tid)
{
	struct shim_link *link = context;
	struct process *process = link->process;
	for (size_t i = 0; process && i < process->threads.len; i++)
		if (process->threads.at[i]->seen.own_tid == tid)
			return recorder_thread_key(link->log->recorder, process->threads.at[i]);
	return recorder_add_unseen_thread(link->log->recorder, link->sink.process, tid);
}

static int64_t gpu_key(void *context, const struct gpu_row *gpu, struct gpu_identity identity)
{
	struct shim_link *link = context;
	struct targets *targets = link->log->targets;
	const struct gpu_device *device = gpu_devices_find(targets_gpus(targets), identity);
	struct gpu_row row = *gpu;
	if (device) {
		row.node = device->node;
		row.index = device->index;
		row.architecture = link->is_opencl ? device->architecture : row.architecture;
	} else if (!link->is_opencl) {
		notes_add(
			&targets->notes, "gpu-unknown",
			"a GPU (%s) is not among the driver's files that psamp can read, so it has no sensors and its number is psamp's own; see --sysfs",
			gpu->architecture);
	}
	int64_t key = recorder_gpu_key(link->log->recorder, &row, identity.own_number);
	if (link->is_opencl && link->process && key < 64)
		sources_of(link->process)->gpus_of_layer |= (uint64_t)1 << key;
	return key;
}

// AMD's OpenCL runs on the same runtime as HIP, so the shim sees its work too.
static bool is_layers_too(const struct shim_link *link, enum table_id table, const void *row)
{
	const struct gpu_copy_row *copy = row;
	int64_t gpu = table == TABLE_GPU_KERNELS  ? ((const struct gpu_kernel_row *)row)->gpu
		      : table == TABLE_GPU_COPIES ? copy->destination_gpu ?: copy->source_gpu
						  : 0;
	return !link->is_opencl && link->process && gpu < 64 &&
	       sources_of(link->process)->gpus_of_layer >> gpu & 1;
}

// A row with no time is of the whole recording.
static void add_row(void *context, enum table_id table, const void *row, int64_t time_ns)
{
	const struct shim_link *link = context;
	if ((time_ns == UNKNOWN || config_records_at(link->log->targets->config, time_ns)) &&
	    !is_layers_too(link, table, row))
		recorder_add_row(link->log->recorder, table, row);
}

static void note_launch(void *context, int tid, const struct gpu_kernel_row *kernel)
{
	launches_add(((struct shim_link *)context)->process, tid, kernel);
}

static void note(void *context, const char *code, const char *message)
{
	notes_add(&((struct shim_link *)context)->log->targets->notes, code, "%s", message);
}

static void accept_links(struct gpu_log *log)
{
	for (int fd; log->links.len < MAX_LINKS &&
		     (fd = accept4(log->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
		struct ucred peer;
		if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) <
			    0 ||
		    (peer.uid != getuid() && !targets_process(log->targets, peer.pid))) {
			close(fd);
			continue;
		}
		struct shim_link *link = must_malloc(sizeof(*link));
		*link = (struct shim_link){
			.log = log, .connection = fd, .pid = peer.pid, .accepted_ns = now_ns()
		};
		vec_push(&log->links, link);
	}
}

// Around an exec, the program that psamp has under that pid may be the one before or after.
static struct process *find_owner(const struct shim_link *link)
{
	char text[sizeof(link->feed.ring->stat) + 1] = "";
	memcpy(text, link->feed.ring->stat, sizeof(text) - 1);
	struct task_stat writer;
	bool is_described = task_stat_parse(text, &writer);
	const struct targets *targets = link->log->targets;
	for (size_t i = targets->processes.len; i-- > 0;) {
		struct process *process = targets->processes.at[i];
		bool can_tell = is_described && process->stat.image[2];
		if (process->pid == link->pid && !process->is_bystander &&
		    !(can_tell && process_has_execed(process, &writer)))
			return process;
	}
	return NULL;
}

static bool is_started(const struct shim_link *link)
{
	return link->sink.context;
}

static void start_link(struct shim_link *link)
{
	struct gpu_log *log = link->log;
	struct process *process = link->process;
	char name[sizeof(link->feed.ring->name) + 1] = "";
	memcpy(name, link->feed.ring->name, sizeof(name) - 1);
	const struct trace_options *options = &log->targets->config->trace;
	link->is_opencl = link->feed.ring->is_opencl;
	link->activity.sink = link->opencl.sink = &link->sink;
	link->sink = (struct gpu_sink){
		.context = link,
		.process = process ? recorder_process_key(log->recorder, process)
				   : recorder_add_unseen_process(log->recorder, link->pid, name),
		.boottime_at_zero_ns = recorder_boottime_at_zero_ns(log->recorder),
		.least_call_ns = options->least_ns,
		.thread_key = thread_key,
		.gpu_key = gpu_key,
		.demangle = demangle_into,
		.add_row = add_row,
		.note = note,
		.launched =
			process && options->apis & API_HIP && !link->is_opencl ? note_launch : NULL,
	};
	log->has_met_layer |= link->is_opencl;
	if (process && link->is_opencl) {
		sources_of(process)->has_layer = true;
		gpu_set_opencl(process, &link->opencl, log->zero_ns);
	}
	log->doorbell.thread = pthread_self();
	if (process && options->apis & GPU_APIS)
		launch_stacks_start(&link->stacks, link->feed.ring, &log->doorbell);
}

// Takes its ring, and starts it once its owner is known. False if the link is of no use.
static bool open_link(struct shim_link *link)
{
	const struct targets *targets = link->log->targets;
	if (!link->feed.ring && !feed_open(&link->feed, link->connection))
		return errno == EAGAIN;
	fd_drop(&link->connection);
	if (targets->config->no_children && link->pid != targets->config->command_pid)
		return false;
	link->process = find_owner(link);
	if (link->process || link->log->finishing ||
	    targets->current.ns - link->accepted_ns > OWNER_PATIENCE_NS)
		start_link(link);
	return true;
}

static void take_stack(struct shim_link *link)
{
	launch_stacks_take(&link->stacks, link->process, link->log->recorder, &link->sink);
}

// Ever more rarely, so that they take little room in the journal of a long recording.
static void write_totals(struct shim_link *link)
{
	uint64_t counts[RING_MAX_CALLS];
	memcpy(counts, link->feed.ring->calls, sizeof(counts));
	if (link->is_opencl && !link->feed.damaged)
		opencl_log_total(&link->opencl, counts);
	link->next_totals_ns = now_ns() + MAX((now_ns() - link->accepted_ns) / 2, SECOND);
}

static void read_link(struct shim_link *link)
{
	struct ring_record record;
	scoped_text text = { 0 };
	uint64_t ended = link->sink.kernels_ended, count = 0;
	take_stack(link);
	if (link->sink.launched)
		launches_age(link->process);
	for (uint64_t limit = feed_written(&link->feed);
	     feed_next(&link->feed, limit, &record, &text);) {
		if (link->is_opencl)
			opencl_log_add(&link->opencl, &record, text.at);
		else
			activity_add(&link->activity, &record, text.at);
		if (++count % 64 == 0)
			gpu_log_serve(link->log);
	}
	link->log->kernels_ended += link->sink.kernels_ended - ended;
	if (link->process)
		sources_of(link->process)->has_shim |= link->activity.started;
	if (link->is_opencl && now_ns() >= link->next_totals_ns)
		write_totals(link);
}

static void note_losses(struct shim_link *link, const struct ring_header *header)
{
	struct notes *notes = &link->log->targets->notes;
	if (link->feed.damaged) {
		notes_add(notes, "gpu-ring-damaged",
			  "process %d overwrote the shim's ring, so its later GPU records are lost",
			  link->pid);
		return;
	}
	if (header->dropped)
		notes_count(notes, "gpu-records-dropped", header->dropped,
			    "the shim's ring was full, so a GPU record was dropped");
	if (header->missed)
		notes_count(
			notes, "gpu-kernels-missed", header->missed,
			"a GPU took packets that the shim had not seen, as when a program rings the doorbell itself (DEBUG_CLR_DIRECT_DOORBELL)");
}

static void close_link(struct shim_link *link)
{
	if (is_started(link)) {
		struct ring_header header = *link->feed.ring;
		int64_t end_ns = clock_ns(CLOCK_BOOTTIME) - link->sink.boottime_at_zero_ns;
		bool lacks_ends = header.dropped_ends || link->feed.damaged;
		launch_stacks_stop(&link->stacks);
		write_totals(link);
		activity_finish(&link->activity, end_ns, lacks_ends);
		opencl_log_finish(&link->opencl, end_ns, lacks_ends);
		if (link->process && link->is_opencl)
			gpu_set_opencl(link->process, NULL, 0);
		note_losses(link, &header);
		sink_fini(&link->sink);
	}
	feed_close(&link->feed);
	fd_drop(&link->connection);
	free(link);
}

void gpu_log_drain(struct gpu_log *log)
{
	if (log->listener < 0)
		return;
	accept_links(log);
	vec_each(entry, &log->links) {
		struct shim_link *link = *entry;
		bool lives = is_started(link) || open_link(link);
		if (is_started(link)) {
			lives = link->process ? !link->process->ended : kill(link->pid, 0) == 0;
			read_link(link);
		}
		link->is_over = !lives;
	}
	size_t kept = 0;
	vec_each(link, &log->links)
		if ((*link)->is_over)
			close_link(*link);
		else
			log->links.at[kept++] = *link;
	log->links.len = kept;
}

bool gpu_log_serve(struct gpu_log *log)
{
	if (!log->doorbell.has_rung)
		return false;
	log->doorbell.has_rung = false;
	vec_each(link, &log->links)
		take_stack(*link);
	return true;
}

void gpu_log_total(struct gpu_log *log)
{
	vec_each(link, &log->links)
		if (is_started(*link))
			write_totals(*link);
}

void gpu_log_forget_stacks(struct gpu_log *log)
{
	vec_each(link, &log->links)
		map_fini(&(*link)->sink.stacks);
}

void gpu_log_finish(struct gpu_log *log)
{
	log->finishing = true;
	gpu_log_drain(log);
	vec_each(link, &log->links)
		close_link(*link);
	log->links.len = 0;
	vec_each(process, &log->targets->processes)
		gpu_note_unrecorded(*process);
	if (!log->targets->config->has_layer || log->has_met_layer)
		return;
	if (*name_with_loader(log->targets))
		notes_add(
			&log->targets->notes, "opencl-not-traced",
			"%s has an OpenCL loader that never started psamp's layer; it made no call, or changed OPENCL_LAYERS, or the loader is too old for layers: use ocl-icd 2.3 or Khronos's of 2021, or later",
			name_with_loader(log->targets));
	else
		notes_add(
			&log->targets->notes, "api-not-loaded",
			"no process loaded OpenCL's library, libOpenCL, so --api opencl had nothing to record");
}

void gpu_log_fini(struct gpu_log *log)
{
	vec_fini(&log->links);
	fd_drop(&log->listener);
}
