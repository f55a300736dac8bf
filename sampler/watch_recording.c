// Starting, keeping up and ending the recording of samples, with the books of CPU time; and going
// from one period of it to the next.
#include "sampler/proc/processes.h"
#include "sampler/watch_internal.h"

enum {
	CLAIMS_PER_PAYMENT = 64 // enough that the steps of the kernel's total matter little
};

static void settle_threads(struct watch *watch)
{
	struct observer *observer = &watch->observer;
	vec_each(process, &watch->targets.processes) {
		vec_each(thread, &(*process)->threads) {
			if (!(*process)->is_bystander)
				ledger_settle(&observer->ledger, *thread, watch->targets.current);
			recorder_add_gap(observer->recorder, *thread, watch->targets.current);
		}
	}
}

// Returns the CPU time that no sample can stand for.
static int64_t pay_claims(struct watch *watch, int64_t tree_ns)
{
	struct ledger *ledger = &watch->observer.ledger;
	int64_t used_ns = tree_ns - watch->recording_start_cpu_ns;
	vec_each(process, &watch->targets.processes)
		vec_each(thread, &(*process)->threads)
			used_ns -= (*process)->is_bystander ? 0 : ledger_owed_ns(*thread);
	ledger_pay_claims(ledger, used_ns - ledger->credited_ns);
	return used_ns - ledger->credited_ns;
}

static void stop_recording(struct watch *watch)
{
	struct observer *observer = &watch->observer;
	struct moment now = watch->targets.current;
	observer_record_waits(observer);
	settle_threads(watch);
	int64_t unseen_ns = pay_claims(watch, tree_cpu_ns(&watch->tree, false));
	if (unseen_ns > MAX(observer->ledger.credited_ns / 200, 20 * MILLISECOND) ||
	    (unseen_ns > 0 && !observer->ledger.credited_ns))
		recorder_add_unseen_cpu(observer->recorder, now, unseen_ns);
	int rate_hz = watch->targets.config->rate_hz;
	double seconds = (double)(now.ns - watch->recording_start.ns) / SECOND,
	       ticks = (double)(now.tick - watch->recording_start.tick);
	if (seconds * rate_hz > 90 && ticks < 0.9 * seconds * rate_hz)
		notes_add(
			&watch->targets.notes, "rate-not-held",
			"psamp reached %.0f Hz of the %d asked for; the totals hold, but on busy cores short bursts of work can get the wrong share; lower --rate%s",
			ticks / seconds, rate_hz,
			watch->targets.config->no_stop ? "" : ", or use --no-stop");
}

void watch_set_recording(struct watch *watch, bool recording)
{
	struct observer *observer = &watch->observer;
	if (recording == observer->recording)
		return;
	observer_drain(observer, true);
	if (!recording)
		stop_recording(watch);
	bool from_birth = watch->targets.current.tick == 0 && watch->targets.config->command_pid;
	watch->recording_start = watch->targets.current;
	watch->recording_start_cpu_ns = from_birth ? 0 : tree_cpu_ns(&watch->tree, false);
	vec_each(process, &watch->targets.processes) {
		vec_each(thread, &(*process)->threads) {
			if (!recording || from_birth || (*process)->is_bystander)
				continue;
			thread_read_count(*thread);
			ledger_settle(&observer->ledger, *thread, watch->targets.current);
			sighting_unsettle(*thread);
			thread_set_active(*thread);
		}
	}
	observer->recording = recording;
	observer->ledger.recorder = recording ? observer->recorder : NULL;
	observer->ledger.credited_ns = 0;
}

void watch_follow_family(struct watch *watch)
{
	bool wanted = watch->observer.recording && watch->targets.config->no_stop;
	if (wanted && !watch->family.tried)
		family_open(&watch->family, &watch->tree, 0);
	else if (!wanted && watch->family.tried)
		family_close(&watch->family, &watch->tree);
	family_read(&watch->family, &watch->tree);
}

static bool is_running(const struct process *process)
{
	vec_each(thread, &live_process(process)->active)
		if ((*thread)->seen.state == STATE_RUNNING)
			return true;
	return false;
}

// A title that says what the process is busy with is kept while it rests.
void watch_record_titles(struct watch *watch)
{
	vec_each(process, &watch->targets.processes)
		if (watch->observer.recording && (*process)->ran_since_look &&
		    (!(*process)->title || is_running(*process)) && process_read_title(*process))
			recorder_update_process(watch->observer.recorder, *process);
}

void watch_record_tick(struct watch *watch)
{
	struct targets *targets = &watch->targets;
	if (!watch->observer.recording)
		return;
	counters_sample(&watch->counters, targets, watch->observer.recorder);
	struct ledger *ledger = &watch->observer.ledger;
	if (!watch->family.source)
		ledger_note_tick(ledger, targets->current.ns - targets->previous.ns);
	if (ledger->claims.len >= CLAIMS_PER_PAYMENT && !targets->has_ended)
		pay_claims(watch, tree_cpu_ns(&watch->tree, true));
}

static void record_state(struct watch *watch)
{
	observer_drain(&watch->observer, true);
	observer_record_waits(&watch->observer);
	look_log_add_last(&watch->looks, &watch->collector.diagnosis, watch->observer.recording);
	gpu_log_total(&watch->gpu_log);
	tracing_total(watch->tracing);
}

struct journal *watch_save(struct watch *watch)
{
	record_state(watch);
	notes_write(&watch->targets.notes, watch->journal, false);
	struct journal *so_far = recorder_save(watch->observer.recorder, watch->targets.current);
	look_log_withdraw_last(&watch->looks);
	return so_far;
}

// A thread that sleeps through the turn is not looked at again, so its sighting is carried over.
static void carry_sightings(struct watch *watch)
{
	struct recorder *recorder = watch->observer.recorder;
	watch->recording_start = watch->targets.current;
	watch->recording_start_cpu_ns = tree_cpu_ns(&watch->tree, false);
	watch->observer.ledger.credited_ns = 0;
	vec_each(process, &watch->targets.processes) {
		vec_each(thread, &(*process)->threads) {
			if ((*process)->is_bystander || (*thread)->ended || !(*thread)->seen.state)
				continue;
			recorder_add_sighting(recorder, *thread, watch->targets.current, 0);
			recorder_add_wait(recorder, *thread, 0, NULL);
		}
	}
}

struct journal *watch_turn(struct watch *watch, int next_fd)
{
	struct targets *targets = &watch->targets;
	struct recorder *recorder = watch->observer.recorder;
	record_state(watch);
	episode_log_close_ended(&watch->episodes, targets, recorder, watch->zero_ns);
	if (watch->observer.recording)
		stop_recording(watch);
	notes_write(&targets->notes, watch->journal, false);
	struct journal *past = recorder_turn(recorder, targets->current, next_fd);
	notes_forget(&targets->notes, "rate-not-held");
	notes_rewind(&targets->notes);
	gpu_log_forget_stacks(&watch->gpu_log);
	lull_end(&watch->collector.lull);
	lull_end(&watch->collector.lull);
	look_log_fini(&watch->looks);
	episode_log_fini(&watch->episodes);
	wait_log_fini(&watch->waits);
	if (watch->observer.recording)
		carry_sightings(watch);
	return past;
}
