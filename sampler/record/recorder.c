#include "sampler/record/recorder.h"

#include <inttypes.h>
#include <sys/utsname.h>

#include "sampler/collect/ranks.h"
#include "sampler/collect/tasks.h"
#include "sampler/record/site_log.h"
#include "symbolize/runtimes/runtimes.h"

struct thread_track {
	struct thread_row row;
	char *name;
	struct moment recorded; // the start of its last sighting or gap
	bool open;
	int64_t stack;
	int64_t wait_start_ns; // UNKNOWN until this sighting's wait is recorded
	uint64_t holders_hash;
	enum wait_role role;
	struct object_row object; // of that wait, without its name
	int64_t finding;
};

struct recorder {
	struct journal *journal;
	struct targets *targets;
	int64_t zero_ns, boottime_at_zero_ns;
	struct site_log *sites;
	struct map processes; // id: its row
	struct map threads;   // id: its track
	// A shim or a probe may tell of a thread before a tick meets it, or after it has gone. By
	// the process's key and the thread's own id: its key, and whether it is yet to be met.
	struct map recent_threads;
	struct map objects;
	struct strings words;
	struct map gpus; // node: its key, and whether it has a name
	int64_t last_key[TABLE_COUNT];
};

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
	int64_t age_ns = now_ns() - recorder->zero_ns;
	recorder->boottime_at_zero_ns = recorder->zero_ns + boottime_lead_ns();
	journal_add(recorder->journal, TABLE_HOSTS,
		    &(struct host_row){ 1, host.nodename, host.release,
					recorder->boottime_at_zero_ns, NULL });
	scoped_text date = { 0 };
	format_utc(&date, clock_ns(CLOCK_REALTIME) - age_ns);
	journal_add_meta(recorder->journal, "start_utc", "%s", date.at);
}

struct recorder *recorder_new(struct journal *journal, struct targets *targets, int64_t zero_ns)
{
	struct recorder *recorder = must_calloc(1, sizeof(*recorder));
	*recorder = (struct recorder){ .journal = journal,
				       .targets = targets,
				       .zero_ns = zero_ns,
				       .sites = site_log_new(journal, &targets->notes) };
	const struct sampler_config *config = targets->config;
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
	return recorder;
}

static int64_t time_of(const struct recorder *recorder, struct moment moment)
{
	return MAX(moment.ns - recorder->zero_ns, 0);
}

void recorder_flush(struct recorder *recorder, struct moment now)
{
	site_log_name_in_background(recorder->sites);
	journal_add(recorder->journal, RECORD_CLOCK,
		    &(struct clock_record){ time_of(recorder, now), now.tick });
	journal_flush(recorder->journal);
}

void recorder_finish(struct recorder *recorder, struct moment end)
{
	vec_each(process, &recorder->targets->processes)
		recorder_end_process(recorder, *process, end);
	site_log_finish(recorder->sites);
	journal_add(recorder->journal, RECORD_END,
		    &(struct clock_record){ time_of(recorder, end), end.tick });
	map_fini(&recorder->processes);
	map_fini(&recorder->threads);
	map_fini(&recorder->recent_threads);
	map_fini(&recorder->objects);
	strings_fini(&recorder->words);
	map_fini(&recorder->gpus);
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
		.start_ns = time_of(recorder, process->start),
		.end_ns = UNKNOWN,
		.exit_status = UNKNOWN,
		.name = process->stat.name,
		.role = process->is_bystander ? "holder" : "target",
		.last_look_ns = UNKNOWN,
		.title = process->title,
		.forked = process->stat.has_not_execed,
		.world_size = process->world_size,
	};
	map_put_pointer(&recorder->processes, process->id, 0, row);
	journal_add(recorder->journal, TABLE_PROCESSES, row);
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
	if (recent->len >= MAX_RECENT)
		map_fini(recent);
	map_put(recent, (uint64_t)process, (uint64_t)own_tid, 2 * (uint64_t)row.thread + is_unseen);
	return row;
}

static struct thread_track *track_of(struct recorder *recorder, struct thread *thread)
{
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (!track) {
		track = must_calloc(1, sizeof(*track));
		track->row = blank_thread(recorder, recorder_process_key(recorder, thread->process),
					  thread->tid, thread->seen.own_tid ?: thread->tid, false);
		track->row.start_ns = time_of(recorder, thread->start);
		if (thread->process->in_pid_namespace && thread->seen.own_tid)
			track->row.namespace_tid = thread->seen.own_tid;
		map_put_pointer(&recorder->threads, thread->id, 0, track);
	}
	if (!track->row.name || strcmp(track->name, thread_name(thread)) != 0) {
		free(track->name);
		track->row.name = track->name = must_strdup(thread_name(thread));
		journal_add(recorder->journal, TABLE_THREADS, &track->row);
	}
	return track;
}

void recorder_add_process(struct recorder *recorder, struct process *process)
{
	recorder_process_key(recorder, process);
	vec_each(thread, &process->threads)
		track_of(recorder, *thread);
}

static void add_record(struct recorder *recorder, struct thread_track *track, struct moment since,
		       struct sighting_record record)
{
	track->recorded = (struct moment){ MAX(since.ns, track->recorded.ns),
					   MAX(since.tick, track->recorded.tick) };
	record.thread = track->row.thread;
	record.time_ns = time_of(recorder, track->recorded);
	record.tick = track->recorded.tick;
	journal_add(recorder->journal, RECORD_SIGHTING, &record);
	track->open = record.state != STATE_UNKNOWN;
	track->stack = record.stack;
	track->wait_start_ns = UNKNOWN;
	track->finding = 0;
}

int64_t recorder_stack_key(struct recorder *recorder, const struct frame *frames, size_t count)
{
	return site_log_stack(recorder->sites, 0, frames, count);
}

static int64_t stack_key(struct recorder *recorder, const struct thread *thread)
{
	int64_t stack = recorder_stack_key(recorder, thread->seen.backtrace.frames.at,
					   thread->seen.backtrace.frames.len);
	return site_log_stack(recorder->sites, stack, thread->kernel_frames.at,
			      thread->kernel_frames.len);
}

struct sighting_record recorder_add_sighting(struct recorder *recorder, struct thread *thread,
					     struct moment since, int64_t cpu_ns)
{
	struct thread_track *track = track_of(recorder, thread);
	struct sighting_record record = {
		.thread = track->row.thread,
		.cpu_ns = cpu_ns,
		.state = thread->seen.state,
		.syscall = strings_intern(&recorder->words, call_name(thread->seen.call.number)),
		.stack = stack_key(recorder, thread),
		.unwind = thread->seen.backtrace.quality,
		.fault = thread->is_in_fault,
		.rss_bytes = thread->is_in_fault ? thread->stat.resident_pages * PAGE_BYTES : 0,
	};
	add_record(recorder, track, since, record);
	return record;
}

void recorder_add_gap(struct recorder *recorder, struct thread *thread, struct moment since)
{
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (track && track->open)
		add_record(recorder, track, since, (struct sighting_record){ 0 });
}

void recorder_add_cpu(struct recorder *recorder, struct thread *thread,
		      const struct sighting_record *sample, struct moment at, int64_t cpu_ns)
{
	struct thread_track ended = { .row.thread = sample->thread };
	struct thread_track *track = thread ? track_of(recorder, thread) : &ended;
	struct sighting_record record = *sample;
	record.cpu_ns = cpu_ns;
	add_record(recorder, track, at, record);
	if (!thread)
		add_record(recorder, track, at, (struct sighting_record){ 0 });
}

static struct sighting_record marker_sample(struct recorder *recorder, int64_t thread,
					    enum marker marker)
{
	int64_t stack = recorder_stack_key(recorder, &(struct frame){ .address = marker }, 1);
	return (struct sighting_record){ .thread = thread, .state = STATE_RUNNING, .stack = stack };
}

struct sighting_record recorder_marker(struct recorder *recorder, struct thread *thread,
				       enum marker marker)
{
	return marker_sample(recorder, recorder_thread_key(recorder, thread), marker);
}

void recorder_add_unseen_cpu(struct recorder *recorder, struct moment at, int64_t cpu_ns)
{
	if (!recorder->last_key[TABLE_THREADS])
		return;
	struct sighting_record sample = marker_sample(recorder, 1, MARKER_TOO_SHORT);
	recorder_add_cpu(recorder, NULL, &sample, at, cpu_ns);
}

void recorder_end_thread(struct recorder *recorder, struct thread *thread, struct moment end)
{
	if (thread->process->is_bystander && !map_get(&recorder->threads, thread->id, 0))
		return;
	scoped_free struct thread_track *track = track_of(recorder, thread);
	recorder_add_gap(recorder, thread, end);
	track->row.end_ns = MAX(time_of(recorder, end), track->row.start_ns);
	track->row.cpu_ns =
		MAX(thread->count.cpu_ns, thread->sampled_cpu_ns) - thread->first_cpu_ns;
	track->row.system_ns = MAX(thread->stat.system_ns - thread->first_system_ns, 0);
	if (thread->count.waited_ns)
		track->row.runqueue_ns = MAX(thread->count.waited_ns - thread->first_waited_ns, 0);
	track->row.minor_faults = MAX(thread->stat.minor_faults - thread->first_minor_faults, 0);
	track->row.major_faults = MAX(thread->stat.major_faults - thread->first_major_faults, 0);
	journal_add(recorder->journal, TABLE_THREADS, &track->row);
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
	row->end_ns = MAX(time_of(recorder, end), row->start_ns);
	row->exit_status = process->exit_status;
	journal_add(recorder->journal, TABLE_PROCESSES, row);
	map_remove(&recorder->processes, process->id, 0);
}

// An object in memory may get a better name once its wait has lasted, and is still the same.
static int64_t object_key(struct recorder *recorder, struct thread *thread,
			  struct object_row *before)
{
	const struct wait *wait = &thread->seen.wait;
	struct object_row row = {
		.process = recorder_process_key(recorder, thread->process),
		.kind = wait->kind->word,
		.name = wait->name,
		.address = wait->address ? (int64_t)wait->address : UNKNOWN,
		.peer = UNKNOWN,
		.tag = UNKNOWN,
	};
	scoped_text description = { 0 };
	if (wait->call) {
		rank_call_describe(wait->call, &description);
		rank_call_store(wait->call, &row);
		row.name = description.at;
	}
	if (before->object && wait->in_memory && wait->address && before->address == row.address &&
	    before->kind == row.kind) {
		row.object = before->object;
		if (wait->name)
			journal_add(recorder->journal, TABLE_OBJECTS, &row);
		return row.object;
	}
	bool added;
	uint64_t identity = wait->address ^ (row.name ? hash_bytes(row.name, strlen(row.name)) : 0);
	uint64_t kind = hash_bytes(row.kind, strlen(row.kind)) << 32;
	row.object = (int64_t)map_number(&recorder->objects, kind | (uint64_t)row.process, identity,
					 &added);
	if (added)
		journal_add(recorder->journal, TABLE_OBJECTS, &row);
	*before = row;
	before->name = NULL;
	return row.object;
}

static void set_holder(struct recorder *recorder, struct wait_row *row, const struct holder *holder,
		       enum certainty certainty)
{
	struct process *process = targets_process(recorder->targets, holder->pid);
	struct thread *thread = holder_thread(recorder->targets, holder);
	if (!process || (holder->tid && !thread))
		return;
	row->holder_process = recorder_process_key(recorder, process);
	row->holder_thread = thread ? track_of(recorder, thread)->row.thread : 0;
	row->holder_stack = thread ? stack_key(recorder, thread) : 0;
	row->certainty = certainty;
}

void recorder_add_wait(struct recorder *recorder, struct thread *thread, int64_t finding,
		       const struct wait_detail *detail)
{
	const struct wait *wait = &thread->seen.wait;
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (!track || !track->open || !wait->kind)
		return;
	scoped_vec VEC(struct wait_row) rows = { 0 };
	bool is_guessed = detail && detail->guesses.len;
	const struct holders *holders = is_guessed ? &detail->guesses : &wait->holders;
	vec_extend(&rows, MAX(holders->len, 1));
	for (size_t i = 0; i < holders->len; i++)
		set_holder(recorder, &rows.at[i], &holders->at[i],
			   is_guessed ? CERTAINTY_LIKELY : wait->certainty);
	uint64_t hash =
		rows.at[0].holder_process ? hash_bytes(rows.at, rows.len * sizeof(*rows.at)) : 0;
	bool first = track->wait_start_ns == UNKNOWN, changed = hash != track->holders_hash;
	if (!first && !changed && !detail && wait->role == track->role)
		return;
	track->role = wait->role;
	// Holders that were merely unknown held it all along. Else a new stretch of the wait
	// begins.
	if (first)
		track->wait_start_ns = time_of(recorder, track->recorded);
	else if (changed && track->holders_hash)
		track->wait_start_ns =
			MAX(time_of(recorder, recorder->targets->previous), track->wait_start_ns);
	track->holders_hash = hash;
	track->finding = finding ? finding : track->finding;
	track->object.object = first ? 0 : track->object.object;
	int64_t object = object_key(recorder, thread, &track->object);
	int64_t since_ns = detail || wait->call ? wait_since_ns(thread) : UNKNOWN;
	vec_each(row, &rows) {
		row->start_ns = track->wait_start_ns;
		row->end_ns = row - rows.at;
		row->thread = track->row.thread;
		row->object = object;
		row->stack = track->stack;
		row->finding = track->finding;
		row->description = detail ? detail->description.at : NULL;
		row->wait_channel = detail ? detail->channel.at : NULL;
		row->kernel_stack = detail ? detail->kernel_stack.at : NULL;
		row->role = wait->role;
		row->since_ns =
			since_ns == UNKNOWN ? UNKNOWN : MAX(since_ns - recorder->zero_ns, 0);
		row->class = wait->kind->class;
		row->timeout_ns = wait->timeout_ns == FOREVER ? UNKNOWN : wait->timeout_ns;
		row->descriptor = wait->fd < 0 ? UNKNOWN : wait->fd;
		row->direction = wait->kind != &wait_rwlock ? wait->kind->direction
				 : wait->to_read	    ? "read"
							    : "write";
		row->endpoint = detail ? detail->endpoints.local : NULL;
		row->peer_endpoint = detail ? detail->endpoints.peer : NULL;
		journal_add(recorder->journal, RECORD_WAIT, row);
	}
}

void recorder_describe_episode(struct recorder *recorder, struct thread *thread,
			       struct episode_row *row)
{
	struct wait_row held = { 0 };
	if (thread->seen.wait.holders.len == 1 ||
	    (thread->seen.wait.holders.len && wait_class(&thread->seen.wait) == CLASS_LOCK))
		set_holder(recorder, &held, &thread->seen.wait.holders.at[0], CERTAINTY_NONE);
	row->thread = recorder_thread_key(recorder, thread);
	row->object = object_key(recorder, thread, &(struct object_row){ 0 });
	row->stack = stack_key(recorder, thread);
	row->holder_thread = held.holder_thread;
	row->holder_stack = held.holder_stack;
}

static void add_task(const struct task *task, void *context)
{
	struct task_listing *listing = context;
	struct recorder *recorder = listing->recorder;
	struct thread *thread =
		task->thread ? process_thread_by_own_id(listing->process, task->thread) : NULL;
	struct task_row row = {
		.time_ns = time_of(recorder, listing->time),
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
	journal_add(recorder->journal, TABLE_TASKS, &row);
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
	journal_add(recorder->journal, TABLE_PROCESSES, row);
}

void recorder_update_process(struct recorder *recorder, struct process *process)
{
	struct process_row *row = map_get_pointer(&recorder->processes, process->id, 0);
	if (!row)
		return;
	row->title = process->title;
	row->rank = process->rank;
	row->world_size = process->world_size;
	journal_add(recorder->journal, TABLE_PROCESSES, row);
}

int64_t recorder_add_finding(struct recorder *recorder, const struct finding *finding)
{
	scoped_text threads = { 0 };
	vec_each(tid, &finding->tids) {
		struct thread *thread = targets_thread(recorder->targets, *tid);
		if (thread)
			text_printf(&threads, "%s%" PRId64, threads.len ? " " : "",
				    track_of(recorder, thread)->row.thread);
	}
	struct finding_row row = {
		.finding = ++recorder->last_key[TABLE_FINDINGS],
		.time_ns = time_of(recorder, recorder->targets->current),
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
	return track_of(recorder, thread)->row.thread;
}

int64_t recorder_gpu_key(struct recorder *recorder, const struct gpu_row *gpu, int64_t own_number)
{
	struct gpu_row row = *gpu;
	const char *name = gpu->name ?: "";
	bool has_name = *name;
	uint64_t place = gpu->node >= 0 ? (uint64_t)gpu->node : (uint64_t)own_number,
		 kind = gpu->node >= 0 ? 0 : hash_bytes(name, strlen(name)) | 1;
	uint64_t known = map_get(&recorder->gpus, place, kind);
	row.gpu = known ? (int64_t)known / 2 : ++recorder->last_key[TABLE_GPUS];
	if (known && (known % 2 || !has_name))
		return row.gpu;
	map_put(&recorder->gpus, place, kind, 2 * (uint64_t)row.gpu + has_name);
	journal_add(recorder->journal, TABLE_GPUS, &row);
	return row.gpu;
}

int64_t recorder_boottime_at_zero_ns(const struct recorder *recorder)
{
	return recorder->boottime_at_zero_ns;
}

int64_t recorder_add_unseen_process(struct recorder *recorder, int pid, const char *name)
{
	int64_t now = time_of(recorder, recorder->targets->previous);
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
				   .world_size = UNKNOWN };
	journal_add(recorder->journal, TABLE_PROCESSES, &row);
	return row.process;
}

int64_t recorder_add_unseen_thread(struct recorder *recorder, int64_t process, int tid)
{
	uint64_t known = map_get(&recorder->recent_threads, (uint64_t)process, (uint64_t)tid);
	if (known)
		return (int64_t)known / 2;
	struct thread_row row = blank_thread(recorder, process, tid, tid, true);
	row.start_ns = row.end_ns = time_of(recorder, recorder->targets->previous);
	row.cpu_ns = 0;
	journal_add(recorder->journal, TABLE_THREADS, &row);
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

int64_t recorder_add_row(struct recorder *recorder, enum table_id table, const void *row)
{
	union any_row copy;
	memcpy(&copy, row, table_schemas[table].row_size);
	if (table_schemas[table].keyed)
		copy.cells[0] = ++recorder->last_key[table];
	journal_add(recorder->journal, (int)table, &copy);
	return recorder->last_key[table];
}

void recorder_add_counter(struct recorder *recorder, struct counter_row row)
{
	row.time_ns = time_of(recorder, recorder->targets->current);
	row.host = 1;
	journal_add(recorder->journal, TABLE_COUNTERS, &row);
}
