// Output of any length in little memory: a text that is moved to a file as it grows.
#pragma once

#include "core/text.h"

// Start it with only `fd` set, which is borrowed.
struct spool {
	int fd;
	struct text text;
	uint64_t written;
	int errnum; // of the first write that failed
};

// Writes the text out if it has grown long. Call it between the pieces of the output.
void spool_drain(struct spool *spool);
// Writes the rest, and frees the text. False, with errno set, if anything was lost.
bool spool_finish(struct spool *spool);
