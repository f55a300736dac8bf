// The recorder itself, and its rows of processes, threads and the like.
#include <inttypes.h>
#include <sys/utsname.h>

#include "sampler/collect/tasks.h"
#include "sampler/record/recorder_internal.h"
#include "sampler/record/site_log.h"
#include "symbolize/runtimes/runtimes.h"

struct task_listing {
	struct recorder *recorder;
	struct process *process;
	const struct map *findings;
	struct moment time;
	int64_t count;
};

static void add_host(struct recorder *recorder)
{
	struct utsname host = { 0 };
	if (recorder->targets->system->is_this_host)
		uname(&host);
	journal_add(recorder->journal, TABLE_HOSTS,
		    &(struct host_row){ 1, host.nodename, host.release,
					recorder->boottime_at_zero_ns, NULL });
	// Each period asks the clock again, which may have been set meanwhile.
	scoped_text date = { 0 };
	format_utc(&date, clock_ns(CLOCK_REALTIME) - (now_ns() - recorder->zero_ns));
	journal_add_meta(recorder->journal, "start_utc", "%s", date.at);
}

static void begin_journal(struct recorder *recorder)
{
	struct journal *journal = recorder->journal;
	const struct targets *targets = recorder->targets;
	const struct sampler_config *config = targets->config;
	recorder->sites = site_log_new(journal, &recorder->targets->notes);
	const char *command = targets->processes.len ? targets->processes.at[0]->command : "";
	journal_add_meta(journal, "format_version", "%d", FORMAT_VERSION);
	journal_add_meta(journal, "psamp_version", PSAMP_VERSION);
	journal_add_meta(journal, "mode", "%s", config->mode);
	journal_add_meta(journal, "command", "%s", config->command ? config->command : command);
	add_host(recorder);
	journal_add_meta(journal, "duration_ns", "0");
	journal_add_meta(journal, "rate_hz", "%d", config->rate_hz);
	journal_add_meta(journal, "exit_status", "%s", "");
	journal_add_meta(journal, "verdict", "unknown");
	if (!config->recording_id)
		return;
	journal_add_meta(journal, "recording", "%016" PRIx64, config->recording_id);
	journal_add_meta(journal, "max_stacks", "%" PRId64, config->most_stacks);
}

struct recorder *recorder_new(struct journal *journal, struct targets *targets, int64_t zero_ns)
{
	struct recorder *recorder = must_calloc(1, sizeof(*recorder));
	*recorder =
		(struct recorder){ .journal = journal,
				   .targets = targets,
				   .zero_ns = zero_ns,
				   .boottime_at_zero_ns = zero_ns + boottime_lead_ns(),
				   .keys = { journal, .has_periods = targets->config->has_periods },
				   .counters.journal = journal };
	begin_journal(recorder);
	return recorder;
}

static struct clock_record clock_at(const struct recorder *recorder, struct moment moment)
{
	return (struct clock_record){ recorder_time(recorder, moment), moment.tick };
}

void recorder_flush(struct recorder *recorder, struct moment now)
{
	site_log_name_in_background(recorder->sites);
	recorder_flush_repeats(recorder, now, false);
	journal_tell_time(recorder->journal, clock_at(recorder, now));
}

static void end_journal(struct recorder *recorder, struct moment end)
{
	struct clock_record clock = clock_at(recorder, end);
	recorder_flush_repeats(recorder, end, true);
	counter_log_end_all(&recorder->counters);
	site_log_name_all(recorder->sites);
	journal_add(recorder->journal, RECORD_END, &clock);
}

void recorder_finish(struct recorder *recorder, struct moment end)
{
	vec_each(process, &recorder->targets->processes)
		recorder_end_process(recorder, *process, end);
	site_log_retry_nameless(recorder->sites);
	end_journal(recorder, end);
	site_log_free(recorder->sites);
	period_keys_fini(&recorder->keys);
	map_fini(&recorder->processes);
	map_fini(&recorder->threads);
	vec_fini(&recorder->repeaters);
	map_fini(&recorder->recent_threads);
	map_fini(&recorder->objects);
	strings_fini(&recorder->words);
	map_fini(&recorder->gpu_keys);
	vec_fini(&recorder->gpus);
	free(recorder);
}

int64_t recorder_process_key(struct recorder *recorder, struct process *process)
{
	struct process_row *row = map_get_pointer(&recorder->processes, process->id, 0);
	if (row)
		return row->process;
	const struct process_row *parent =
		map_get_pointer(&recorder->processes, process->parent_id, 0);
	row = must_malloc(sizeof(*row));
	*row = (struct process_row){
		.process = ++recorder->last_key[TABLE_PROCESSES],
		.host = 1,
		.pid = process->pid,
		.parent = parent ? parent->process : 0,
		.rank = process->rank,
		.command = process->command,
		.start_ns = recorder_time(recorder, process->start),
		.end_ns = UNKNOWN,
		.exit_status = UNKNOWN,
		.name = process->stat.name,
		.role = process->is_bystander ? "holder" : "target",
		.last_look_ns = UNKNOWN,
		.title = process->title,
		.forked = process->stat.has_not_execed,
		.world_size = process->world_size,
		.serial = (int64_t)process->id,
	};
	map_put_pointer(&recorder->processes, process->id, 0, row);
	period_keys_add(&recorder->keys, TABLE_PROCESSES, row);
	return row->process;
}

static struct thread_row blank_thread(struct recorder *recorder, int64_t process, int tid,
				      int own_tid, bool is_unseen)
{
	enum {
		MAX_RECENT = 1 << 16
	};
	struct map *recent = &recorder->recent_threads;
	uint64_t known = map_get(recent, (uint64_t)process, (uint64_t)own_tid);
	struct thread_row row;
	row_clear(&table_schemas[TABLE_THREADS], &row);
	row.thread = known % 2 ? (int64_t)known / 2 : ++recorder->last_key[TABLE_THREADS];
	row.process = process;
	row.tid = tid;
	recorder->first_thread = recorder->first_thread ?: row.thread;
	if (recent->len >= MAX_RECENT)
		map_fini(recent);
	map_put(recent, (uint64_t)process, (uint64_t)own_tid, 2 * (uint64_t)row.thread + is_unseen);
	return row;
}

struct thread_track *recorder_track(struct recorder *recorder, struct thread *thread)
{
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (!track) {
		track = must_calloc(1, sizeof(*track));
		track->row = blank_thread(recorder, recorder_process_key(recorder, thread->process),
					  thread->tid, thread->seen.own_tid ?: thread->tid, false);
		track->row.serial = (int64_t)thread->id;
		track->recorded = recorder->period_start;
		track->row.start_ns = MAX(recorder_time(recorder, thread->start),
					  recorder_time(recorder, track->recorded));
		if (thread->process->in_pid_namespace && thread->seen.own_tid)
			track->row.namespace_tid = thread->seen.own_tid;
		map_put_pointer(&recorder->threads, thread->id, 0, track);
	}
	if (!track->row.name || strcmp(track->name, thread_name(thread)) != 0) {
		free(track->name);
		track->row.name = track->name = must_strdup(thread_name(thread));
		period_keys_add(&recorder->keys, TABLE_THREADS, &track->row);
	}
	return track;
}

void recorder_add_process(struct recorder *recorder, struct process *process)
{
	recorder_process_key(recorder, process);
	vec_each(thread, &process->threads)
		recorder_track(recorder, *thread);
}

int64_t recorder_stack_key(struct recorder *recorder, const struct frame *frames, size_t count)
{
	return site_log_stack(recorder->sites, 0, frames, count);
}

int64_t recorder_stack_of(struct recorder *recorder, const struct thread *thread)
{
	int64_t stack = recorder_stack_key(recorder, thread->seen.backtrace.frames.at,
					   thread->seen.backtrace.frames.len);
	return site_log_stack(recorder->sites, stack, thread->kernel_frames.at,
			      thread->kernel_frames.len);
}

// Since the recording began.
static struct thread_row totals_of(const struct thread *thread)
{
	return (struct thread_row){
		.cpu_ns = MAX(thread->count.cpu_ns, thread->sampled_cpu_ns) - thread->first_cpu_ns,
		.system_ns = thread->stat.system_ns - thread->first_system_ns,
		.runqueue_ns = thread->count.waited_ns - thread->first_waited_ns,
		.minor_faults = thread->stat.minor_faults - thread->first_minor_faults,
		.major_faults = thread->stat.major_faults - thread->first_major_faults,
	};
}

static void write_thread_end(struct recorder *recorder, const struct thread *thread,
			     const struct thread_track *track, struct moment end)
{
	struct thread_row row = track->row, totals = totals_of(thread);
	const struct thread_row *earlier = &track->earlier;
	row.end_ns = MAX(recorder_time(recorder, end), row.start_ns);
	row.cpu_ns = MAX(totals.cpu_ns - earlier->cpu_ns, 0);
	row.system_ns = MAX(totals.system_ns - earlier->system_ns, 0);
	if (thread->count.waited_ns)
		row.runqueue_ns = MAX(totals.runqueue_ns - earlier->runqueue_ns, 0);
	row.minor_faults = MAX(totals.minor_faults - earlier->minor_faults, 0);
	row.major_faults = MAX(totals.major_faults - earlier->major_faults, 0);
	period_keys_add(&recorder->keys, TABLE_THREADS, &row);
}

static void write_process_end(struct recorder *recorder, const struct process *process,
			      struct process_row row, struct moment end)
{
	row.end_ns = MAX(recorder_time(recorder, end), row.start_ns);
	row.exit_status = process->exit_status;
	period_keys_add(&recorder->keys, TABLE_PROCESSES, &row);
}

void recorder_end_thread(struct recorder *recorder, struct thread *thread, struct moment end)
{
	if (thread->process->is_bystander && !map_get(&recorder->threads, thread->id, 0))
		return;
	scoped_free struct thread_track *track = recorder_track(recorder, thread);
	recorder_add_gap(recorder, thread, end);
	write_thread_end(recorder, thread, track, end);
	map_remove(&recorder->threads, thread->id, 0);
	free(track->name);
}

void recorder_end_process(struct recorder *recorder, struct process *process, struct moment end)
{
	vec_each(thread, &process->threads)
		recorder_end_thread(recorder, *thread, end);
	scoped_free struct process_row *row = map_get_pointer(&recorder->processes, process->id, 0);
	if (!row)
		return;
	write_process_end(recorder, process, *row, end);
	counter_log_end_process(&recorder->counters,
				period_key(&recorder->keys, TABLE_PROCESSES, row->process));
	map_remove(&recorder->processes, process->id, 0);
}

// The rows of all that live on: as if they had ended, or with NULL as open ones.
static void write_the_living(struct recorder *recorder, const struct moment *end)
{
	vec_each(process, &recorder->targets->processes) {
		const struct process_row *row =
			map_get_pointer(&recorder->processes, (*process)->id, 0);
		if (row && end)
			write_process_end(recorder, *process, *row, *end);
		else if (row)
			period_keys_add(&recorder->keys, TABLE_PROCESSES, row);
		vec_each(thread, &(*process)->threads) {
			const struct thread_track *track =
				map_get_pointer(&recorder->threads, (*thread)->id, 0);
			if (track && end)
				write_thread_end(recorder, *thread, track, *end);
			else if (track)
				period_keys_add(&recorder->keys, TABLE_THREADS, &track->row);
		}
	}
}

struct journal *recorder_save(struct recorder *recorder, struct moment now)
{
	write_the_living(recorder, &now);
	end_journal(recorder, now);
	struct journal *so_far = journal_so_far(recorder->journal);
	write_the_living(recorder, NULL);
	return so_far;
}

static void restart_tracks(struct recorder *recorder, struct moment now)
{
	recorder->first_thread = 0;
	vec_each(process, &recorder->targets->processes) {
		vec_each(thread, &(*process)->threads) {
			struct thread_track *track =
				map_get_pointer(&recorder->threads, (*thread)->id, 0);
			if (!track)
				continue;
			*track = (struct thread_track){ track->row, totals_of(*thread), track->name,
							.recorded = now };
			track->row.start_ns = recorder_time(recorder, now);
			recorder->first_thread = recorder->first_thread ?: track->row.thread;
		}
	}
}

struct journal *recorder_turn(struct recorder *recorder, struct moment now, int next_fd)
{
	write_the_living(recorder, &now);
	site_log_retry_nameless(recorder->sites);
	end_journal(recorder, now);
	site_log_free(recorder->sites);
	struct journal *past = journal_so_far(recorder->journal);
	journal_start_over(recorder->journal, next_fd);
	period_keys_turn(&recorder->keys);
	recorder->period_start = now;
	recorder->last_key[TABLE_FINDINGS] = 0;
	map_fini(&recorder->objects);
	begin_journal(recorder);
	journal_add_meta(recorder->journal, "from_ns", "%" PRId64, recorder_time(recorder, now));
	restart_tracks(recorder, now);
	write_the_living(recorder, NULL);
	vec_each(gpu, &recorder->gpus)
		journal_add(recorder->journal, TABLE_GPUS, gpu);
	return past;
}

static void add_task(const struct task *task, void *context)
{
	struct task_listing *listing = context;
	struct recorder *recorder = listing->recorder;
	struct thread *thread =
		task->thread ? process_thread_by_own_id(listing->process, task->thread) : NULL;
	struct task_row row = {
		.time_ns = recorder_time(recorder, listing->time),
		.process = recorder_process_key(recorder, listing->process),
		.name = task->name.at,
		.awaits = task->awaits.at,
		.stack = recorder_stack_key(recorder, task->frames.at, task->frames.len),
		.finding = (int64_t)map_get(listing->findings,
					    (uint64_t)task_id(listing->process, task->address), 0),
		.kind = task->kind,
		.state = task->state,
		.holder = task->holder.at,
		.role = task->wait.role,
		.thread = thread ? recorder_thread_key(recorder, thread) : 0,
		.started = recorder_stack_key(recorder, &task->start, task->start.module != NULL),
		.leads = task->leads,
	};
	period_keys_add(&recorder->keys, TABLE_TASKS, &row);
	listing->count++;
}

void recorder_add_tasks(struct recorder *recorder, struct process *process,
			const struct map *findings)
{
	struct task_listing listing = { recorder, process, findings,
					.time = recorder->targets->current };
	if (!process->is_bystander)
		runtimes_list_tasks(
			&process->view,
			&(struct task_visitor){ add_task, &listing, SIZE_MAX,
						findings->len ? STUDY_ALL : STUDY_NOTHING });
}

int64_t recorder_sample_tasks(struct recorder *recorder, struct process *process, size_t most)
{
	struct task_listing listing = { recorder, process, &(struct map){ 0 },
					.time.ns = now_ns() };
	runtimes_list_tasks(&process->view,
			    &(struct task_visitor){ add_task, &listing, .most = most });
	return listing.count;
}

void recorder_set_test(struct recorder *recorder, struct process *process, const char *test)
{
	struct process_row *row = map_get_pointer(&recorder->processes, process->id, 0);
	test = test ? strings_intern(&recorder->words, test) : NULL;
	if (!row || row->test == test)
		return;
	row->test = test;
	period_keys_add(&recorder->keys, TABLE_PROCESSES, row);
}

void recorder_update_process(struct recorder *recorder, struct process *process)
{
	struct process_row *row = map_get_pointer(&recorder->processes, process->id, 0);
	if (!row)
		return;
	row->title = process->title;
	row->rank = process->rank;
	row->world_size = process->world_size;
	period_keys_add(&recorder->keys, TABLE_PROCESSES, row);
}

int64_t recorder_add_finding(struct recorder *recorder, const struct finding *finding)
{
	scoped_text threads = { 0 };
	vec_each(tid, &finding->tids) {
		struct thread *thread = targets_thread(recorder->targets, *tid);
		if (thread)
			text_printf(&threads, "%s%" PRId64, threads.len ? " " : "",
				    period_key(&recorder->keys, TABLE_THREADS,
					       recorder_thread_key(recorder, thread)));
	}
	struct finding_row row = {
		.finding = ++recorder->last_key[TABLE_FINDINGS],
		.time_ns = recorder_time(recorder, recorder->targets->current),
		.kind = verdict_words[finding->kind],
		.cause = finding->cause,
		.certainty = finding->certainty,
		.threads = threads.at,
		.summary = finding->summary.at,
		.advice = finding->advice,
	};
	journal_add(recorder->journal, TABLE_FINDINGS, &row);
	return row.finding;
}

int64_t recorder_thread_key(struct recorder *recorder, struct thread *thread)
{
	return recorder_track(recorder, thread)->row.thread;
}

int64_t recorder_gpu_key(struct recorder *recorder, const struct gpu_row *gpu, int64_t own_number)
{
	struct gpu_row row = *gpu;
	const char *name = gpu->name ?: "";
	uint64_t place = gpu->node >= 0 ? (uint64_t)gpu->node : (uint64_t)own_number,
		 kind = gpu->node >= 0 ? 0 : hash_bytes(name, strlen(name)) | 1;
	bool is_new;
	row.gpu = (int64_t)map_number(&recorder->gpu_keys, place, kind, &is_new);
	vec_extend(&recorder->gpus, (size_t)row.gpu);
	struct gpu_row *known = vec_item(&recorder->gpus, row.gpu - 1);
	if (!is_new && (*(known->name ?: "") || !*name))
		return row.gpu;
	row.name = strings_intern(&recorder->words, row.name);
	row.architecture = strings_intern(&recorder->words, row.architecture);
	*known = row;
	journal_add(recorder->journal, TABLE_GPUS, &row);
	return row.gpu;
}

int64_t recorder_boottime_at_zero_ns(const struct recorder *recorder)
{
	return recorder->boottime_at_zero_ns;
}

int64_t recorder_add_unseen_process(struct recorder *recorder, int pid, const char *name)
{
	int64_t now = recorder_time(recorder, recorder->targets->previous);
	struct process_row row = { .process = ++recorder->last_key[TABLE_PROCESSES],
				   .host = 1,
				   .pid = pid,
				   .rank = UNKNOWN,
				   .command = name,
				   .start_ns = now,
				   .end_ns = now,
				   .exit_status = UNKNOWN,
				   .name = name,
				   .role = "target",
				   .last_look_ns = UNKNOWN,
				   .world_size = UNKNOWN,
				   .serial = (int64_t)++recorder->targets->last_id };
	period_keys_add(&recorder->keys, TABLE_PROCESSES, &row);
	return row.process;
}

int64_t recorder_add_unseen_thread(struct recorder *recorder, int64_t process, int tid)
{
	uint64_t known = map_get(&recorder->recent_threads, (uint64_t)process, (uint64_t)tid);
	if (known)
		return (int64_t)known / 2;
	struct thread_row row = blank_thread(recorder, process, tid, tid, true);
	row.start_ns = row.end_ns = recorder_time(recorder, recorder->targets->previous);
	row.cpu_ns = 0;
	row.serial = (int64_t)++recorder->targets->last_id;
	period_keys_add(&recorder->keys, TABLE_THREADS, &row);
	return row.thread;
}

void recorder_ensure_command(struct recorder *recorder)
{
	const struct sampler_config *config = recorder->targets->config;
	if (!config->command_pid || recorder->last_key[TABLE_PROCESSES])
		return;
	scoped_free char *program =
		must_format("%.*s", (int)strcspn(config->command, " "), config->command);
	int64_t process =
		recorder_add_unseen_process(recorder, config->command_pid, path_base(program));
	recorder_add_unseen_thread(recorder, process, config->command_pid);
}

void recorder_add_row(struct recorder *recorder, enum table_id table, const void *row)
{
	assert(!table_schemas[table].keyed);
	period_keys_add(&recorder->keys, (int)table, row);
}

void recorder_add_counter(struct recorder *recorder, struct counter_row row)
{
	row.time_ns = recorder_time(recorder, recorder->targets->current);
	row.host = 1;
	if (same_string(row.scope, "process"))
		row.id = period_key(&recorder->keys, TABLE_PROCESSES, row.id);
	counter_log_add(&recorder->counters, &row);
}
