// The sampling thread's loop, and what passes between it and the thread that started it.
#include "sampler/sampler.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "core/thread.h"
#include "diagnose/thresholds.h"
#include "sampler/collect/ranks.h"
#include "sampler/collect/spin.h"
#include "sampler/crash.h"
#include "sampler/jitter.h"
#include "sampler/job/fellows.h"
#include "sampler/observe/cpu_presence.h"
#include "sampler/proc/access.h"
#include "sampler/proc/shortage.h"
#include "symbolize/runtimes/rank_calls.h"

#define FLUSH_PERIOD_NS (400 * MILLISECOND)
#define RING_PERIOD_NS (20 * MILLISECOND)
#define BURST_NS (20 * MILLISECOND)
#define STUCK_NS (5 * SECOND)

struct sampler {
	const struct sampler_config *config;
	struct watch watch;
	pthread_t thread;
	bool started;
	int64_t checked_cpu_ns, stuck_checks;

	// The sampling thread's own.
	int64_t next_look_ns, next_flush_ns, paid_until_ns;
	struct jitter jitter;
	int64_t spin_cpu_ns;
	int64_t idle_since_ns, stalled_since_ns; // as last reported
	int64_t finding_ns; // of the latest look that had one, until that is said to be over
	bool command_exited;
	uint32_t said; // a bit for each kind of event that is sent only once
	VEC(struct crash) crashes;
	struct fellows fellows;

	// Shared.
	atomic_bool command_known_dead, may_begin, finish_wanted, dump_wanted, pause_wanted, paused,
		ready, may_end, journal_wanted;
	int next_fd;
	_Atomic int64_t command_start_ns, heartbeat_ns, samples, threads, processes;
	_Atomic int64_t asleep_until_ns; // 0 unless that is further off than one poll
	int hold_errno;
	int event_fd;
	pthread_mutex_t lock;
	VEC(struct sampler_event) events;
};

static void send_event(struct sampler *sampler, struct sampler_event event)
{
	pthread_mutex_lock(&sampler->lock);
	vec_push(&sampler->events, event);
	pthread_mutex_unlock(&sampler->lock);
	eventfd_write(sampler->event_fd, 1);
}

static void send_once(struct sampler *sampler, enum sampler_event_kind kind)
{
	const struct progress *progress = &sampler->watch.progress;
	if (!(sampler->said >> kind & 1))
		send_event(sampler,
			   (struct sampler_event){
				   .kind = kind,
				   .errnum = sampler->watch.journal->write_errno,
				   .stall = progress_stall(progress, sampler->config->stall_ns),
				   .output_ns = progress->output_ns });
	sampler->said |= 1U << kind;
}

static bool on_trace_event(void *context, const struct trace_event *event)
{
	struct sampler *sampler = context;
	struct process *process = targets_process(&sampler->watch.targets, event->tid);
	bool is_command = event->tid == sampler->config->command_pid && !sampler->command_exited;
	if (event->kind == TRACE_EXITED && process)
		process->exit_status = event->exit_status;
	if (event->kind == TRACE_EXITED && is_command) {
		sampler->command_exited = true;
		send_event(sampler, (struct sampler_event){ .kind = EVENT_COMMAND_EXITED,
							    .signal = event->signal,
							    .exit_status = event->exit_status });
	}
	if (is_command && (event->kind == TRACE_CHILD_STOPPED || event->kind == TRACE_JOB_STOPPED))
		send_event(sampler, (struct sampler_event){ .kind = EVENT_COMMAND_STOPPED,
							    .signal = event->signal });
	struct crash crash;
	if (!sampler->config->catch_crash || !crash_is_fatal(event, &crash))
		return false;
	tracer_set_aside(event);
	vec_push(&sampler->crashes, crash);
	return true;
}

static void report_findings(struct sampler *sampler)
{
	struct profile *look = watch_record_findings(&sampler->watch);
	if (look)
		send_event(sampler,
			   (struct sampler_event){ .kind = EVENT_FINDING, .profile = look });
}

static void report_crashes(struct sampler *sampler)
{
	for (size_t i = 0; i < sampler->crashes.len; i++) {
		struct crash crash = sampler->crashes.at[i];
		crash_look(&sampler->watch, &crash);
		report_findings(sampler);
		tracer_release(&sampler->watch.observer.tracer, &crash.stop);
	}
	sampler->crashes.len = 0;
}

// A finding may be missing from a look or two, and still be the same when it is back.
static void report_recovery(struct sampler *sampler)
{
	const struct watch *watch = &sampler->watch;
	if (watch->collector.diagnosis.findings.len) {
		sampler->finding_ns = watch->targets.current.ns;
	} else if (sampler->finding_ns &&
		   watch->progress.last.time_ns - sampler->finding_ns > RECOVERED_NS) {
		sampler->finding_ns = 0;
		send_event(sampler, (struct sampler_event){ .kind = EVENT_RECOVERED });
	}
}

// A rank that works with others stalls only with all of them.
static bool has_stalled(struct sampler *sampler)
{
	const struct watch *watch = &sampler->watch;
	enum stall stall = progress_stall(&watch->progress, sampler->config->stall_ns);
	fellows_tell(&sampler->fellows, watch->progress.last.time_ns);
	return stall &&
	       (stall == STALL_DEADLOCKED || !rank_totals_of(&watch->targets.context)->has_called ||
		fellows_have_stalled(&sampler->fellows));
}

static void flush(struct sampler *sampler)
{
	struct watch *watch = &sampler->watch;
	sampler->next_flush_ns = watch->targets.current.ns + FLUSH_PERIOD_NS;
	notes_write(&watch->targets.notes, watch->journal, false);
	recorder_flush(watch->observer.recorder, watch->targets.current);
	if (watch->journal->write_errno)
		send_once(sampler, EVENT_JOURNAL_FAILED);
	sampler->samples = watch->observer.samples;
	sampler->threads = (int64_t)watch->targets.by_tid.len;
	sampler->processes = (int64_t)watch->targets.processes.len;
}

static void send_journal(struct sampler *sampler)
{
	struct watch *watch = &sampler->watch;
	// No thread may stand in a stop while the last names are looked up, which may be slow.
	observer_collect(&watch->observer, now_ns() + 100 * MILLISECOND);
	sampler->heartbeat_ns = 0;
	struct journal *journal =
		sampler->next_fd < 0 ? watch_save(watch) : watch_turn(watch, sampler->next_fd);
	flush(sampler);
	sampler->heartbeat_ns = now_ns();
	sampler->journal_wanted = false;
	send_event(sampler,
		   (struct sampler_event){ .kind = EVENT_JOURNAL_SO_FAR, .journal = journal });
}

// Whether progress has ended for that long, and not since the time of the last such report.
static bool is_newly_idle(const struct progress *progress, int64_t span_ns, int64_t *reported_ns)
{
	if (progress->moving || progress->last.time_ns == *reported_ns ||
	    progress->idle_ns < span_ns)
		return false;
	*reported_ns = progress->last.time_ns;
	return true;
}

static void look(struct sampler *sampler)
{
	struct watch *watch = &sampler->watch;
	const struct diagnosis *diagnosis = &watch->collector.diagnosis;
	bool for_dump = atomic_exchange(&sampler->dump_wanted, false);
	bool for_journal = sampler->journal_wanted;
	// In a recording's first moments, one look may show neither stacks nor progress.
	if (for_dump)
		watch_look_until_sure(watch);
	else
		watch_look(watch, false);
	sampler->next_look_ns = watch->targets.current.ns + LOOK_PERIOD_NS;
	report_findings(sampler);
	report_recovery(sampler);
	if (for_dump)
		send_event(sampler, (struct sampler_event){ .kind = EVENT_DUMP,
							    .profile = watch_last_look(watch) });
	if (diagnosis->verdict == VERDICT_DEADLOCK &&
	    diagnosis->findings.at[0].certainty == CERTAINTY_PROVED && !watch->progress.moving &&
	    watch->targets.current.ns > watch->zero_ns + LOOK_PERIOD_NS / 2)
		send_once(sampler, EVENT_SETTLED);
	if (has_stalled(sampler))
		send_once(sampler, EVENT_STALLED);
	if (sampler->config->long_stall_ns &&
	    is_newly_idle(&watch->progress, sampler->config->long_stall_ns,
			  &sampler->stalled_since_ns))
		send_event(sampler,
			   (struct sampler_event){ .kind = EVENT_LONG_STALL,
						   .since_ns = sampler->stalled_since_ns });
	if (sampler->config->reports_idle &&
	    is_newly_idle(&watch->progress, IDLE_REPORT_NS, &sampler->idle_since_ns)) {
		send_event(sampler, (struct sampler_event){
					    .kind = EVENT_IDLE,
					    .has_dead_rank = ranks_outlive_one(&watch->targets),
					    .profile = watch_last_look(watch) });
	}
	if (for_journal)
		send_journal(sampler);
	if (sampler->config->window_ns &&
	    now_ns() + LOOK_PERIOD_NS / 2 >= watch->zero_ns + sampler->config->window_ns)
		send_event(sampler, (struct sampler_event){ .kind = EVENT_WINDOW,
							    .profile = watch_start_over(watch) });
}

static void hold_still(struct sampler *sampler)
{
	struct observer *observer = &sampler->watch.observer;
	observer_collect(observer, now_ns() + 100 * MILLISECOND);
	sampler->paused = true;
	while (sampler->pause_wanted) {
		tracer_sleep(now_ns() + 10 * MILLISECOND);
		observer_serve(observer);
	}
	sampler->paused = false;
}

static bool is_look_wanted(const struct sampler *sampler)
{
	return sampler->dump_wanted || sampler->journal_wanted;
}

// As tracer_sleep(). Nothing can get stuck meanwhile, so the main thread may sleep too.
static bool rest(struct sampler *sampler, int64_t deadline_ns)
{
	if (tracer_unmute())
		return true;
	bool is_long = deadline_ns - now_ns() > SAMPLER_POLL_MS * MILLISECOND;
	sampler->asleep_until_ns = is_long ? deadline_ns : 0;
	bool is_early = tracer_sleep(deadline_ns);
	sampler->asleep_until_ns = 0;
	if (is_long && is_early)
		eventfd_write(sampler->event_fd, 1);
	return is_early;
}

static void sleep_until(struct sampler *sampler, int64_t deadline_ns)
{
	struct observer *observer = &sampler->watch.observer;
	while (!sampler->finish_wanted && !is_look_wanted(sampler) && now_ns() < deadline_ns) {
		sampler->heartbeat_ns = now_ns();
		bool has_served = gpu_log_serve(&sampler->watch.gpu_log);
		if (tracing_serve(sampler->watch.tracing) || has_served ||
		    (!sampler->crashes.len && rest(sampler, deadline_ns)))
			observer_serve(observer);
		report_crashes(sampler);
		if (sampler->pause_wanted)
			hold_still(sampler);
		if (observer->tracer.spared_has_ended && !(sampler->said >> EVENT_ALL_GONE & 1))
			break;
	}
}

static void sample(struct sampler *sampler)
{
	const struct sampler_config *config = sampler->config;
	struct watch *watch = &sampler->watch;
	int64_t first_ns = time_after(watch->zero_ns, config->delay_ns),
		last_ns = time_after(first_ns, config->duration_ns);
	int64_t sample_period_ns = SECOND / MAX(config->rate_hz, 1);
	// The first tick of a command comes at a random point in its first period, like any other.
	int64_t next_ns =
		watch->zero_ns +
		(config->command_pid
			 ? MIN(jittered(&sampler->jitter, SECOND / MAX(config->rate_hz, 99)) / 2,
			       5 * MILLISECOND)
			 : 0);
	watch_set_recording(watch, config->rate_hz && !config->delay_ns);
	for (sleep_until(sampler, next_ns); !sampler->finish_wanted;
	     sleep_until(sampler, next_ns)) {
		int64_t now = now_ns(), cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		sampler->heartbeat_ns = now;
		bool recording = watch->observer.recording;
		int64_t period_ns = recording ? sample_period_ns : LOOK_PERIOD_NS;
		// A ring must be read often, whatever the rate.
		period_ns = watch->gpu_log.links.len || config->trace.apis
				    ? MIN(period_ns, RING_PERIOD_NS)
				    : period_ns;
		// It takes many samples to tell a wait loop from work.
		if (!recording && spin_total_ns(&watch->targets) > sampler->spin_cpu_ns &&
		    watch->collector.diagnosis.verdict != VERDICT_SPINNING &&
		    !watch->progress.moving)
			period_ns = DOUBT_PERIOD_NS;
		if (watch_doubts_work(watch) ||
		    (config->stall_ns != FOREVER && watch_needs_close_look(watch)))
			period_ns = MIN(period_ns, DOUBT_PERIOD_NS);
		sampler->spin_cpu_ns = spin_total_ns(&watch->targets);
		next_ns = MAX(next_ns, now - period_ns) + jittered(&sampler->jitter, period_ns);
		if (now + period_ns / 2 >= sampler->next_look_ns || is_look_wanted(sampler))
			look(sampler);
		else
			watch_tick(watch, next_ns, false);
		watch_set_recording(watch, config->rate_hz && now >= first_ns && now < last_ns);
		if (now + period_ns / 2 >= sampler->next_flush_ns)
			flush(sampler);
		if (!tree_is_alive(&watch->tree) && !tracing_has_users(watch->tracing))
			send_once(sampler, EVENT_ALL_GONE);
		// Whatever the rate, sampling takes at most half a core, on average.
		sampler->paid_until_ns = MAX(sampler->paid_until_ns, now - BURST_NS) +
					 2 * MIN(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns,
						 period_ns + 10 * MILLISECOND);
		next_ns = MAX(next_ns, sampler->paid_until_ns);
		if (!watch->observer.recording && config->rate_hz && now < first_ns)
			next_ns = MIN(next_ns, first_ns);
		else if (recording != watch->observer.recording)
			next_ns = now + jittered(&sampler->jitter, sample_period_ns);
	}
}

static void say_looked(void *context)
{
	struct sampler *sampler = context;
	sampler->heartbeat_ns = 0; // naming may be slow, and is no reason to give up
	send_once(sampler, EVENT_LOOKED);
}

static void finish(struct sampler *sampler)
{
	struct watch *watch = &sampler->watch;
	report_crashes(sampler);
	if (sampler->journal_wanted)
		send_journal(sampler);
	bool exited = sampler->command_exited ||
		      (sampler->config->command_pid && sampler->command_known_dead);
	int64_t deadline_ns = now_ns() + DUMP_PATIENCE_NS;
	if (exited) {
		watch_tick(watch, now_ns() + 10 * MILLISECOND, false);
		findings_clear(&watch->collector.diagnosis.findings);
		watch->collector.diagnosis.verdict = VERDICT_EXITED;
	} else if (sampler->config->command_pid || sampler->config->window_ns) {
		watch_look(watch, true);
	} else {
		watch_look_until_sure(watch);
	}
	if (!sampler->config->window_ns)
		watch_outlast_doubt(watch, deadline_ns);
	observer_collect(&watch->observer, now_ns() + 10 * MILLISECOND);
	watch_end(watch, say_looked, sampler);
	shortage_tell(&watch->targets);
	notes_write(&watch->targets.notes, watch->journal, false);
	journal_flush(watch->journal);
}

static void *run(void *argument)
{
	struct sampler *sampler = argument;
	struct watch *watch = &sampler->watch;
	const struct sampler_config *config = sampler->config;
	prctl(PR_SET_NAME, "psamp-sampler");
	prctl(PR_SET_TIMERSLACK, 1000);
	cpu_presence_ask_for_prompt_wake_ups();
	if (config->catch_crash)
		sampler->hold_errno = tracer_hold(config->command_pid);
	watch->observer.tracer.holding = config->catch_crash && !sampler->hold_errno;
	watch->tracing = tracing_new(&watch->tree);
	sampler->ready = true;
	while (!sampler->may_begin && !sampler->finish_wanted) {
		tracer_sleep(now_ns() + SECOND);
		observer_serve(&watch->observer);
	}
	watch_begin(watch, watch->journal, sampler->command_start_ns ?: now_ns());
	if (config->command_pid)
		tree_add(&watch->tree, (struct origin){ .pid = config->command_pid });
	tracing_begin(watch->tracing, watch->zero_ns);
	if (!config->one_look)
		sample(sampler);
	finish(sampler);
	send_once(sampler, EVENT_FINISHED);
	while (watch->observer.tracer.spared_has_ended && !sampler->may_end)
		tracer_sleep(now_ns() + SECOND);
	return NULL;
}

static bool add_named(struct sampler *sampler, struct error *err)
{
	struct watch *watch = &sampler->watch;
	bool any = false;
	vec_each(given, &sampler->config->pids) {
		int pid = *given;
		bool valid = access_check_pid(&pid, err);
		// In the middle of an exec it has no memory to speak of.
		for (int tries = 0; valid && !targets_process(&watch->targets, pid) && tries < 100;
		     tries++)
			if (!process_add(&watch->targets, (struct origin){ .pid = pid }))
				usleep(1000);
		struct process *process = valid ? targets_process(&watch->targets, pid) : NULL;
		if (process && process->readable)
			any = true;
		else if (process)
			*err = *process->refusal;
		else if (valid)
			error_set(err, 0, "process %d has exited", pid);
		if (!process)
			notes_add(&watch->targets.notes, "unreadable-process", "%s", err->text);
	}
	if (any)
		tree_search_all(&watch->tree);
	return any;
}

struct sampler *sampler_new(const struct sampler_config *config, struct error *err)
{
	struct sampler *sampler = must_calloc(1, sizeof(*sampler));
	sampler->config = config;
	sampler->jitter = jitter_new();
	sampler->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_mutex_init(&sampler->lock, NULL);
	watch_init(&sampler->watch, config);
	sampler->watch.observer.listener = on_trace_event;
	sampler->watch.observer.listener_context = sampler;
	sampler->may_begin = !config->command_pid;
	if (config->command_pid || add_named(sampler, err))
		return sampler;
	sampler_free(sampler);
	return NULL;
}

const struct task_stat *sampler_first_process(const struct sampler *sampler, int *pid)
{
	*pid = sampler->watch.targets.processes.at[0]->pid;
	return &sampler->watch.targets.processes.at[0]->stat;
}

bool sampler_start(struct sampler *sampler, struct journal *journal, struct error *err)
{
	sampler->watch.journal = journal;
	sampler->fellows = (struct fellows){ sampler->config->fellows_path,
					     .stall_ns = sampler->config->stall_ns };
	int errnum = thread_create(&sampler->thread, NULL, run, sampler);
	if (errnum)
		return fail(err, errnum, "cannot start the sampling thread");
	sampler->started = true;
	while (sampler->config->command_pid && !sampler->ready)
		usleep(50);
	if (!sampler->hold_errno)
		return true;
	sampler_request_finish(sampler, true);
	return fail(err, sampler->hold_errno,
		    "--catch-crash cannot trace the command (see `psamp doctor`)");
}

static void wake(struct sampler *sampler, atomic_bool *request)
{
	*request = true;
	pthread_kill(sampler->thread, SIGCHLD);
}

void sampler_command_started(struct sampler *sampler, int64_t start_ns)
{
	sampler->command_start_ns = start_ns;
	wake(sampler, &sampler->may_begin);
}

void sampler_request_dump(struct sampler *sampler)
{
	wake(sampler, &sampler->dump_wanted);
}

void sampler_request_journal(struct sampler *sampler, int next_fd)
{
	sampler->next_fd = next_fd;
	wake(sampler, &sampler->journal_wanted);
}

void sampler_request_finish(struct sampler *sampler, bool command_has_exited)
{
	sampler->command_known_dead = command_has_exited;
	wake(sampler, &sampler->finish_wanted);
}

void sampler_pause(struct sampler *sampler)
{
	wake(sampler, &sampler->pause_wanted);
	for (int waited_ms = 0; !sampler->paused && waited_ms < 1000; waited_ms++)
		usleep(1000);
}

void sampler_resume(struct sampler *sampler)
{
	sampler->pause_wanted = false;
}

int sampler_event_fd(const struct sampler *sampler)
{
	return sampler->event_fd;
}

int64_t sampler_poll_until_ns(const struct sampler *sampler)
{
	int64_t wake_ns = sampler->asleep_until_ns;
	return MAX(wake_ns, now_ns()) + SAMPLER_POLL_MS * MILLISECOND;
}

bool sampler_next_event(struct sampler *sampler, struct sampler_event *event)
{
	eventfd_t count;
	eventfd_read(sampler->event_fd, &count);
	if (now_ns() - sampler->heartbeat_ns > 10 * MILLISECOND)
		tracer_rescue(&sampler->watch.observer.tracer);
	pthread_mutex_lock(&sampler->lock);
	bool any = sampler->events.len > 0;
	if (any) {
		*event = sampler->events.at[0];
		memmove(sampler->events.at, sampler->events.at + 1,
			--sampler->events.len * sizeof(*event));
	}
	pthread_mutex_unlock(&sampler->lock);
	return any;
}

struct sampler_status sampler_status(struct sampler *sampler)
{
	// Slow work, such as indexing, uses CPU time. A thread that is blocked does not.
	clockid_t clock;
	int64_t cpu_ns = pthread_getcpuclockid(sampler->thread, &clock) == 0 ? clock_ns(clock) : 0;
	if (cpu_ns != sampler->checked_cpu_ns || !sampler->heartbeat_ns)
		sampler->stuck_checks = 0;
	sampler->checked_cpu_ns = cpu_ns;
	bool stuck = ++sampler->stuck_checks > STUCK_NS / (SAMPLER_POLL_MS * MILLISECOND);
	return (struct sampler_status){ sampler->samples, sampler->threads, sampler->processes,
					stuck };
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	if (sampler->started) {
		wake(sampler, &sampler->may_end);
		pthread_join(sampler->thread, NULL);
	}
	watch_fini(&sampler->watch);
	vec_each(event, &sampler->events) {
		profile_free(event->profile);
		journal_free(event->journal);
	}
	vec_fini(&sampler->events);
	vec_fini(&sampler->crashes);
	fd_drop(&sampler->event_fd);
	free(sampler);
}
