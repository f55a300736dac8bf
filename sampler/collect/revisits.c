#include "sampler/collect/revisits.h"

#include "sampler/collect/rounds.h"

struct memo {
	uint64_t key;
	struct searched searched;
	struct wait wait;
	struct wait_object object;
};

struct memos {
	struct memo at[MAX_PLACES];
	int64_t loop_since_ns;
};

static void memos_fini(void *state)
{
	struct memos *memos = state;
	for (size_t i = 0; i < ARRAY_SIZE(memos->at); i++)
		wait_clear(&memos->at[i].wait);
	*memos = (struct memos){ 0 };
}

// The one with that key, or else the one that is the first to be out of date.
static struct memo *memo_of(const struct thread *thread, uint64_t key)
{
	static const struct part part = { sizeof(struct memos), memos_fini };
	struct memos *memos = thread_part(thread, &part);
	if (memos->loop_since_ns != rounds_of(thread).since_ns)
		memos_fini(memos);
	memos->loop_since_ns = rounds_of(thread).since_ns;
	struct memo *spare = memos->at;
	for (struct memo *memo = memos->at; memo < memos->at + ARRAY_SIZE(memos->at); memo++) {
		if (memo->key == key)
			return memo;
		spare = memo->searched.next_ns < spare->searched.next_ns ? memo : spare;
	}
	return spare;
}

void wait_copy(struct wait *to, const struct wait *from)
{
	wait_clear(to);
	*to = *from;
	to->name = from->name ? must_strdup(from->name) : NULL;
	to->holders = (struct holders){ 0 };
	vec_each(holder, &from->holders)
		vec_push(&to->holders, *holder);
}

uint64_t revisit_key(const struct thread *thread)
{
	const struct wait *wait = &thread->seen.wait;
	struct rounds rounds = rounds_of(thread);
	if (wait->timeout_ns == FOREVER || !rounds.count || !rounds.place)
		return 0;
	return ((rounds.place * 31 + (uintptr_t)wait->kind) * 31 + wait->inode) | 1;
}

void revisit_recall(struct thread *thread, uint64_t key, struct searched *searched)
{
	const struct memo *memo = memo_of(thread, key);
	// With more places than memos, each has to wait for its turn.
	searched->next_ns = memo->searched.next_ns;
	if (memo->key != key)
		return;
	*searched = memo->searched;
	int64_t timeout_ns = thread->seen.wait.timeout_ns;
	wait_copy(&thread->seen.wait, &memo->wait);
	if (memo->wait.timeout_ns != FOREVER)
		thread->seen.wait.timeout_ns = timeout_ns;
	thread->seen.object = memo->object;
}

void revisit_remember(const struct thread *thread, uint64_t key, struct searched searched)
{
	struct memo *memo = memo_of(thread, key);
	memo->key = key;
	memo->searched = searched;
	wait_copy(&memo->wait, &thread->seen.wait);
	memo->object = thread->seen.object;
}
