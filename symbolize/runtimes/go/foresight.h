// What a goroutine would do with locks, channels and their kin if it went on. Go records no owner
// for any of them, so its code is followed on paper from each of its frames, along every branch and
// a few calls deep, with the values that its stack and the heap hold now.
#pragma once

#include "symbolize/runtimes/go/goroutines.h"

enum go_act {
	// It would release a lock without taking it first. The address is the mutex's, or that of a
	// read-write mutex's count of readers.
	ACT_RELEASE,
	ACT_DONE, // with a WaitGroup
	ACT_SIGNAL,
	ACT_SEND,
	ACT_CLOSE,
	ACT_RECEIVE,
};

// Start it with the first four, and zeros.
struct foresight {
	struct go *go;
	const struct goroutines *all;
	void (*note)(enum go_act act, uint64_t address, void *context);
	void *context;
	size_t steps;
	struct map callees;
	bool was_concerned; // the last goroutine may touch such an object, given other values
};

void foresight_follow(struct foresight *foresight, const struct goroutine *goroutine);
void foresight_fini(struct foresight *foresight);
