// The target's end of the ring. Any thread may call these, and none of them waits for psamp.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "gpu/shim/ring.h"

#define EXPORTED __attribute__((visibility("default")))

// Each of the two libraries defines it.
extern const bool channel_is_opencl;

// Connects at the first call in each process. False if there is no psamp to tell.
bool channel_is_open(void);
// Fills in the thread, unless it is set. A full ring drops the record, counts it and gives false.
bool channel_send(struct ring_record record, const char *text, size_t length);
void channel_count_missed(void);
// NULL while the channel is not open.
struct ring_header *channel_header(void);

uint64_t boottime_ns(void);
uint32_t own_tid(void);
