// psamp's end of the shims' rings. The target can write to a ring at any time, so each record is
// copied out before it is checked, and nothing in it is trusted.
#pragma once

#include "core/text.h"
#include "gpu/shim/ring.h"

// A socket for shims to connect to, or -1.
int feed_listen(const char *name);

struct feed {
	struct ring_header *ring;
	uint64_t consumed;
	bool damaged;
};

// Takes the ring that a connection brings. False with EAGAIN if it has not come yet.
bool feed_open(struct feed *feed, int connection);
// The next record and its text, up to the position `limit` from feed_written(). False at that, or
// for good at one that makes no sense.
bool feed_next(struct feed *feed, uint64_t limit, struct ring_record *record, struct text *text);
uint64_t feed_written(const struct feed *feed);
void feed_close(struct feed *feed);
