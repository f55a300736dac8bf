#include "symbolize/runtimes/rust/channels.h"

#include <inttypes.h>

const struct wait_kind rust_receive = { "channel", CLASS_WAKE, "waits for a message on",
					"the channel", .waker = WAKER_THREAD },
		       rust_send = { "channel",
				     CLASS_WAKE,
				     "waits to send on",
				     "the full channel",
				     .waker = WAKER_THREAD,
				     .is_never_idle = true };

enum {
	MAX_WAITERS = 1024,
	THREAD_BYTES = 64, // from the start of a Thread's allocation to its futex, at most
	CACHE_LINE_BYTES = 128,
};

struct channel {
	uint64_t address;
	const struct wait_kind *kind;
	uint64_t senders_at; // where it counts them; 0 if it has only ever had one
};

struct seeker {
	const struct futex *futex;
	const struct words *pointers;
};

// Whether this is an Arc of the waiter's that leads to the thread which it is to wake.
static bool is_own_token(const struct seeker *seeker, uint64_t address)
{
	uint64_t words[7];
	if (!words_contain(seeker->pointers, address) ||
	    !view_read(seeker->futex->thread, address, words, sizeof(words)) ||
	    !is_count(words[0]) || words[1] != 1)
		return false;
	for (size_t i = 2; i < ARRAY_SIZE(words); i++)
		if (seeker->futex->address - words[i] <= THREAD_BYTES)
			return true;
	return false;
}

// A vector of entries of three words. The order of its pointer and capacity varies, as does theirs.
static bool lists_waiter(const struct seeker *seeker, const uint64_t vector[3])
{
	uint64_t start = MAX(vector[0], vector[1]), capacity = MIN(vector[0], vector[1]);
	if (!could_be_pointer(start) || !is_count(capacity) || !vector[2] || vector[2] > capacity)
		return false;
	scoped_vec struct words entries = { 0 };
	words_read(seeker->futex->thread, start, start + 24 * MIN(vector[2], MAX_WAITERS),
		   &entries);
	vec_each(word, &entries)
		if (is_own_token(seeker, *word))
			return true;
	return false;
}

// In words: where each flavour has those who wait to send and to receive, and its counts of Senders
// and Receivers.
struct flavour {
	int sending, receiving, counts;
};

static bool try_flavour(const struct seeker *seeker, uint64_t address, const uint64_t *words,
			struct flavour flavour, struct channel *out)
{
	if (!is_count(words[flavour.counts]) || !is_count(words[flavour.counts + 1]))
		return false;
	*out = (struct channel){ address, .senders_at = address + 8 * (uint64_t)flavour.counts };
	if (lists_waiter(seeker, words + flavour.receiving))
		out->kind = &rust_receive;
	else if (flavour.sending && lists_waiter(seeker, words + flavour.sending))
		out->kind = &rust_send;
	return out->kind;
}

static bool try_buffered(const struct seeker *seeker, uint64_t address, struct channel *out)
{
	static const struct flavour list = { 0, 33, 48 }, array = { 33, 41, 64 };
	uint64_t words[66] = { 0 };
	if (address % CACHE_LINE_BYTES)
		return false;
	memory_read_some(&seeker->futex->thread->process->space->source.memory, address, words,
			 sizeof(words));
	// An array has a power of two that is above its capacity, and twice that.
	bool is_array = false;
	for (size_t i = 48; i < 52; i++)
		is_array |= words[i + 1] > 1 && words[i] == 2 * words[i + 1] &&
			    !(words[i] & (words[i] - 1));
	return (is_array && try_flavour(seeker, address, words, array, out)) ||
	       try_flavour(seeker, address, words, list, out);
}

static bool try_rendezvous(const struct seeker *seeker, uint64_t address, struct channel *out)
{
	uint64_t words[16];
	return view_read(seeker->futex->thread, address, words, sizeof(words)) &&
	       (uint32_t)words[0] <= 2 &&
	       try_flavour(seeker, address, words, (struct flavour){ 1, 7, 14 }, out);
}

// Those who wait for room are a list of nodes on their stacks: a token, and the next.
static bool is_in_old_queue(const struct seeker *seeker, uint64_t address)
{
	uint64_t node[2] = { 0, address };
	for (int i = 0; i < MAX_WAITERS && could_be_pointer(node[1]) &&
			view_read(seeker->futex->thread, node[1], node, sizeof(node));
	     i++)
		if (is_own_token(seeker, node[0]))
			return true;
	return false;
}

// Up to 1.66: an Arc of one of four kinds of packet, to which each end has one reference.
static bool try_old_arc(const struct seeker *seeker, uint64_t address, struct channel *out)
{
	enum {
		// In words, from the start of the Arc.
		ONESHOT_TOKEN = 2,
		STREAM_TOKEN = 20,
		SHARED_TOKEN = 6,
		SHARED_SENDERS = 7,
		SYNC_SENDERS = 2,
		SYNC_QUEUE = 4,
		SYNC_IS_RECEIVER = 6,
		SYNC_TOKEN = 7,
		COUNTS_BYTES = 16, // the first three point past those of their token
	};
	uint64_t words[STREAM_TOKEN + 1] = { 0 };
	memory_read_some(&seeker->futex->thread->process->space->source.memory, address, words,
			 sizeof(words));
	if (address % 16 || !is_count(words[0]) || words[1] != 1)
		return false;
	*out = (struct channel){ address, &rust_receive, 0 };
	if (words[0] == 2 &&
	    (is_own_token(seeker, words[ONESHOT_TOKEN] - COUNTS_BYTES) ||
	     (address % 64 == 0 && is_own_token(seeker, words[STREAM_TOKEN] - COUNTS_BYTES))))
		return true;
	out->senders_at = address + 8 * (uint64_t)SHARED_SENDERS;
	if (words[0] == words[SHARED_SENDERS] + 1 &&
	    is_own_token(seeker, words[SHARED_TOKEN] - COUNTS_BYTES))
		return true;
	out->senders_at = address + 8 * (uint64_t)SYNC_SENDERS;
	if (words[0] != words[SYNC_SENDERS] + 1)
		return false;
	bool is_blocker = words[SYNC_IS_RECEIVER] <= 1 && is_own_token(seeker, words[SYNC_TOKEN]);
	out->kind = is_blocker && words[SYNC_IS_RECEIVER] ? &rust_receive : &rust_send;
	return is_blocker || is_in_old_queue(seeker, words[SYNC_QUEUE]);
}

// A channel becomes a shared one when its Sender is first cloned. Who is asleep then, sleeps on.
static bool try_old_upgraded(const struct seeker *seeker, uint64_t address, struct channel *out)
{
	enum {
		DISCONNECTED = 2,
		MAX_PACKET_BYTES = 512
	};
	const struct thread_view *thread = seeker->futex->thread;
	scoped_vec struct words packet = { 0 };
	if (word_at(thread, address) == DISCONNECTED && word_at(thread, address - 8) == 1)
		words_read(thread, address, address + MAX_PACKET_BYTES, &packet);
	vec_each(word, &packet)
		if (could_be_pointer(*word) && try_old_arc(seeker, *word, out))
			return true;
	return false;
}

// The stack may have only the packet, which follows the counts or the next cache line.
static bool try_old(const struct seeker *seeker, uint64_t address, struct channel *out)
{
	return try_old_arc(seeker, address, out) || try_old_arc(seeker, address - 16, out) ||
	       (address % 64 == 0 && try_old_arc(seeker, address - 64, out)) ||
	       try_old_upgraded(seeker, address, out) ||
	       try_old_upgraded(seeker, address + 16, out);
}

static void describe(struct thread_view *waiter, struct text *out)
{
	uint64_t senders = waiter->object.address ? word_at(waiter, waiter->object.address) : 1;
	if (waiter->wait.kind == &rust_receive && is_count(senders))
		text_printf(out, " (%" PRIu64 " Sender%s alive)", senders,
			    senders == 1 ? " is" : "s are");
}

const struct wait_kind *rust_try_channel(struct futex *futex, const struct words *pointers)
{
	static const struct object_reader reader = { .describe = describe };
	static const char *const senders[] = { "Sender<", "SyncSender<", NULL },
				 *const receivers[] = { "Receiver<", NULL };
	// A part of a buffered channel looks like a whole one without a buffer, so the order
	// counts.
	static bool (*const tries[])(const struct seeker *, uint64_t,
				     struct channel *) = { try_buffered, try_rendezvous, try_old };
	const struct seeker seeker = { futex, pointers };
	struct channel channel;
	for (size_t i = 0; i < ARRAY_SIZE(tries); i++)
		vec_each(pointer, pointers) {
			if (!tries[i](&seeker, *pointer, &channel))
				continue;
			futex->thread->object =
				(struct wait_object){ &reader, .address = channel.senders_at };
			futex->thread->object.foreign_types =
				channel.kind == &rust_send ? receivers : senders;
			futex->thread->wait.address = channel.address;
			return channel.kind;
		}
	return NULL;
}
