#include "sampler/record/gpu_log.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "sampler/proc/procfs.h"
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/rocm/rocm.h"

// The tree mostly learns of a fork or an exec at its next tick, and within this time at worst.
#define OWNER_PATIENCE_NS (300 * MILLISECOND)
enum {
	MAX_LINKS = 1024
};

struct shim_link {
	struct gpu_log *log;
	int connection; // until its ring has come
	int pid;
	int64_t accepted_ns;
	struct process *process; // NULL if psamp never met it; the link is closed before its burial
	struct feed feed;
	struct activity activity;
};

static bool *has_shim(const struct process *process)
{
	static const struct part part = { .size = sizeof(bool) };
	return process_part(process, &part);
}

void gpu_note_missing_shim(const struct process *process)
{
	if (process->targets->config->shim_channel && rocm_of(&process->view)->has_run &&
	    !*has_shim(process) && !process->is_bystander)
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
	return recorder_add_unseen_thread(link->log->recorder, link->activity.sink.process, tid);
}

static int64_t gpu_key(void *context, const struct gpu_row *gpu)
{
	return recorder_gpu_key(((struct shim_link *)context)->log->recorder, gpu);
}

static void add_row(void *context, enum table_id table, const void *row, int64_t time_ns)
{
	const struct gpu_log *log = ((struct shim_link *)context)->log;
	const struct sampler_config *config = log->targets->config;
	if (time_ns >= config->delay_ns &&
	    time_ns < time_after(config->delay_ns, config->duration_ns))
		recorder_add_row(log->recorder, table, row);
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
	return link->activity.sink.context;
}

static void start_link(struct shim_link *link)
{
	struct gpu_log *log = link->log;
	struct process *process = link->process;
	char name[sizeof(link->feed.ring->name) + 1] = "";
	memcpy(name, link->feed.ring->name, sizeof(name) - 1);
	link->activity.sink = (struct activity_sink){
		.context = link,
		.process = process ? recorder_process_key(log->recorder, process)
				   : recorder_add_unseen_process(log->recorder, link->pid, name),
		.boottime_at_zero_ns = recorder_boottime_at_zero_ns(log->recorder),
		.thread_key = thread_key,
		.gpu_key = gpu_key,
		.demangle = demangle_into,
		.add_row = add_row,
		.note = note,
	};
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

static void read_link(struct shim_link *link)
{
	struct ring_record record;
	scoped_text text = { 0 };
	uint64_t ended = link->activity.kernels_ended;
	for (uint64_t limit = feed_written(&link->feed);
	     feed_next(&link->feed, limit, &record, &text);)
		activity_add(&link->activity, &record, text.at);
	link->log->kernels_ended += link->activity.kernels_ended - ended;
	if (link->process)
		*has_shim(link->process) |= link->activity.started;
}

static void close_link(struct shim_link *link)
{
	struct gpu_log *log = link->log;
	struct notes *notes = &log->targets->notes;
	if (is_started(link)) {
		struct ring_header header = *link->feed.ring;
		int64_t end_ns = clock_ns(CLOCK_BOOTTIME) - link->activity.sink.boottime_at_zero_ns;
		activity_finish(&link->activity, end_ns, header.dropped_ends || link->feed.damaged);
		if (link->feed.damaged)
			notes_add(
				notes, "gpu-ring-damaged",
				"process %d overwrote the shim's ring, so its later GPU records are lost",
				link->pid);
		if (!link->feed.damaged && header.dropped)
			notes_count(notes, "gpu-records-dropped", header.dropped,
				    "the shim's ring was full, so a GPU record was dropped");
		if (!link->feed.damaged && header.stalls)
			notes_count(
				notes, "gpu-queue-full", header.stalls,
				"a launch waited in the shim for room in a full queue, as ROCm 5 would else abort");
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
	size_t kept = 0;
	vec_each(entry, &log->links) {
		struct shim_link *link = *entry;
		bool lives = is_started(link) || open_link(link);
		if (is_started(link)) {
			lives = link->process ? !link->process->ended : kill(link->pid, 0) == 0;
			read_link(link);
		}
		if (lives)
			log->links.at[kept++] = link;
		else
			close_link(link);
	}
	log->links.len = kept;
}

void gpu_log_finish(struct gpu_log *log)
{
	log->finishing = true;
	gpu_log_drain(log);
	vec_each(link, &log->links)
		close_link(*link);
	log->links.len = 0;
}

void gpu_log_fini(struct gpu_log *log)
{
	vec_fini(&log->links);
	fd_drop(&log->listener);
}
