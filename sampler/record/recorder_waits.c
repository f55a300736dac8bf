// Waits, with their objects and holders.
#include "sampler/collect/ranks.h"
#include "sampler/record/recorder_internal.h"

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
			period_keys_add(&recorder->keys, TABLE_OBJECTS, &row);
		return row.object;
	}
	bool added;
	uint64_t identity = wait->address ^ (row.name ? hash_bytes(row.name, strlen(row.name)) : 0);
	uint64_t kind = hash_bytes(row.kind, strlen(row.kind)) << 32;
	row.object = (int64_t)map_number(&recorder->objects, kind | (uint64_t)row.process, identity,
					 &added);
	if (added)
		period_keys_add(&recorder->keys, TABLE_OBJECTS, &row);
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
	row->holder_thread = thread ? recorder_track(recorder, thread)->row.thread : 0;
	row->holder_stack = thread ? recorder_stack_of(recorder, thread) : 0;
	row->certainty = certainty;
}

// A repeat of a sighting says that its wait is the same too.
static void write_wait(struct recorder *recorder, struct thread_track *track,
		       const struct wait_row *rows, size_t count)
{
	struct wait_row timeless = rows[0];
	timeless.start_ns = 0;
	bool is_plain = count == 1 && !rows->description && !rows->finding;
	uint64_t hash = is_plain ? hash_bytes(&timeless, sizeof(timeless)) | 1 : 0;
	if (hash && hash == track->wait_hash &&
	    rows->start_ns == recorder_time(recorder, track->recorded))
		return;
	recorder_write_repeats(recorder, track);
	for (size_t i = 0; i < count; i++)
		period_keys_add(&recorder->keys, RECORD_WAIT, &rows[i]);
	track->wait_hash = hash;
}

void recorder_add_wait(struct recorder *recorder, struct thread *thread, int64_t finding,
		       const struct wait_detail *detail)
{
	const struct wait *wait = &thread->seen.wait;
	struct thread_track *track = map_get_pointer(&recorder->threads, thread->id, 0);
	if (!track || !track->last.state || !wait->kind)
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
		track->wait_start_ns = recorder_time(recorder, track->recorded);
	else if (changed && track->holders_hash)
		track->wait_start_ns = MAX(recorder_time(recorder, recorder->targets->previous),
					   track->wait_start_ns);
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
		row->stack = track->last.stack;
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
	}
	write_wait(recorder, track, rows.at, rows.len);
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
	row->stack = recorder_stack_of(recorder, thread);
	row->holder_thread = held.holder_thread;
	row->holder_stack = held.holder_stack;
}
