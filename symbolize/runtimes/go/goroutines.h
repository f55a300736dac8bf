// The goroutines of a process at one moment: where each is, and on what it waits.
#pragma once

#include "symbolize/runtimes/go/errands.h"
#include "symbolize/runtimes/go/program.h"

enum {
	MAX_GOROUTINES = 200000
};

enum go_wait {
	GO_FREE,    // it runs or is ready to, or waits for what psamp does not follow
	GO_SLEEP,   // for time, or for good and on purpose
	GO_NETWORK, // or for any descriptor that the runtime polls
	// From here on, only another goroutine ends it.
	GO_MUTEX,
	GO_READ_LOCK,
	GO_WRITE_LOCK, // it has its turn, and waits for the readers to leave
	GO_GROUP,
	GO_CONDITION,
	GO_SEND,
	GO_RECEIVE,
	GO_SELECT,
};

// Offsets in sync's types, whose code is inlined into every program.
enum {
	MUTEX_SEMAPHORE = 4,
	GROUP_SEMAPHORE = 8,
	RWMUTEX_WRITER_SEMAPHORE = 8,
	RWMUTEX_READER_SEMAPHORE = 12,
	RWMUTEX_READERS = 16,
	RWMUTEX_DEPARTING = 20,
	CONDITION_LOCK = 8,
	CONDITION_WAITERS = 16,
	CONDITION_SELF = 48,
};

// What goroutines with the same stack have in common.
struct go_shape {
	VEC(struct frame) frames;	// each `sp` is how far below the top of the stack it is
	size_t first_caller;		// the frames before this one only do the waiting
	enum go_wait wait;		// by its frames
	const struct go_errand *errand; // the innermost, or NULL
	const char *called; // the function of Go's library that its own code has called, or NULL
	bool has_own_code, panics;
	bool is_housekeeping, is_main;
	bool accepts;	      // it waits for clients
	bool serves_request;  // one of those waits for it
	bool is_in_main_main; // and in nothing that this has called
};

struct go_target {
	uint64_t address; // of the channel, the lock or the like; 0 for a nil channel
	uint64_t waiter;  // the runtime's record of the wait, or 0
	bool sends;
};

struct goroutine {
	uint64_t address, id, creator, defers, closure;
	uint64_t sp, low, high; // the first is 0 if it is running
	uint64_t identity;	// differs once it has been seen to move
	int thread;
	const char *state;
	struct go_shape *shape;
	enum go_wait wait;
	size_t first_target, target_count;
	int fd; // for GO_NETWORK, or -1
	bool writes;
};

struct goroutines {
	struct goroutine *at;
	size_t len, cap;
	VEC(struct go_target) targets;
	struct map shapes;
	bool has_running;
	bool has_busy; // one of the program's runs or is ready to, so its values may be in
		       // registers
	bool has_server, is_cut_short;
};

// False, with none read, if there are more than `most`.
bool goroutines_read(struct go *go, size_t most, struct goroutines *out);
void goroutines_fini(struct goroutines *all);

static inline bool awaits_goroutine(const struct goroutine *goroutine)
{
	return goroutine->wait >= GO_MUTEX && !goroutine->shape->is_housekeeping;
}

static inline bool wants_lock(const struct goroutine *goroutine)
{
	return goroutine->wait >= GO_MUTEX && goroutine->wait <= GO_WRITE_LOCK;
}

// NULL if it is on none.
static inline const struct go_errand *errand_of(const struct goroutine *goroutine)
{
	bool waits = goroutine->wait >= GO_NETWORK && !wants_lock(goroutine);
	return waits && goroutine->shape->has_own_code ? goroutine->shape->errand : NULL;
}

#define each_target(target, all, goroutine)                                                        \
	for (const struct go_target *target =                                                      \
		     (goroutine)->target_count ? (all)->targets.at + (goroutine)->first_target     \
					       : NULL;                                             \
	     (target) &&                                                                           \
	     (target) < (all)->targets.at + (goroutine)->first_target + (goroutine)->target_count; \
	     (target)++)

// The first, which is all zeros if it has none.
static inline struct go_target target_of(const struct goroutines *all,
					 const struct goroutine *goroutine)
{
	return goroutine->target_count ? *vec_item(&all->targets, goroutine->first_target)
				       : (struct go_target){ 0 };
}

struct go_channel {
	uint64_t capacity;
	uint64_t type; // of its elements
	bool has_receivers;
};

struct go_channel go_channel_at(struct go *go, uint64_t address);
