#include "sampler/record/episode_log.h"

#include "diagnose/thresholds.h"

struct open_episode {
	int tid;
	uint64_t thread_id;
	int64_t seen_ns; // of its sighting
	int64_t last_ns; // the latest look at which that stood
	struct episode_row row;
};

static bool holds_work_up(const struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	if (!wait->kind || wait->role || wait_class(wait) == CLASS_EXIT || thread->ended)
		return false;
	return wait_class(wait) == CLASS_LOCK || wait->holders.len ||
	       thread->seen.state == STATE_UNINTERRUPTIBLE;
}

// It began and ended somewhere between two looks, and the middle is the best guess.
void episode_log_close_ended(struct episode_log *log, struct targets *targets,
			     struct recorder *recorder, int64_t zero_ns)
{
	size_t kept = 0;
	vec_each(open, &log->open) {
		struct thread *thread = targets_thread(targets, open->tid);
		if (thread && thread->id == open->thread_id && !thread->ended &&
		    thread->seen_ns == open->seen_ns) {
			open->last_ns = targets->current.ns;
			if (!open->row.holder_thread && holds_work_up(thread))
				recorder_describe_episode(recorder, thread, &open->row);
			log->open.at[kept++] = *open;
			continue;
		}
		open->row.end_ns = (open->last_ns + targets->current.ns) / 2 - zero_ns;
		recorder_add_row(recorder, TABLE_EPISODES, &open->row);
		map_remove(&log->by_thread, open->thread_id, 0);
	}
	log->open.len = kept;
}

void episode_log_look(struct episode_log *log, struct targets *targets, struct recorder *recorder,
		      int64_t zero_ns)
{
	episode_log_close_ended(log, targets, recorder, zero_ns);
	int64_t now = targets->current.ns;
	vec_each(process, &targets->processes) {
		vec_each(entry, &(*process)->threads) {
			struct thread *thread = *entry;
			if ((*process)->is_bystander ||
			    now - thread->seen_ns < LOOK_PERIOD_NS / 2 || !holds_work_up(thread) ||
			    map_get(&log->by_thread, thread->id, 0))
				continue;
			int64_t start_ns =
				MAX((thread->since.ns + thread->seen_ns) / 2 - zero_ns, 0);
			vec_push(&log->open, { thread->tid,
					       thread->id,
					       thread->seen_ns,
					       now,
					       { start_ns, .kind = "wait" } });
			recorder_describe_episode(recorder, thread, &vec_last(&log->open).row);
			map_put(&log->by_thread, thread->id, 0, 1);
		}
	}
}

void episode_log_fini(struct episode_log *log)
{
	vec_fini(&log->open);
	map_fini(&log->by_thread);
}
