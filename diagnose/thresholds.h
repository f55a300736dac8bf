// Every number that decides a verdict, with its reason. docs/hangs.md and progress.md tell them to
// users.
#pragma once

#include "core/base.h"

// How long a finding must last.

// A wait that ends by itself sooner than this is no hang. Services retry and time out within a
// minute; longer timeouts are there as a last resort, and users do not wait for them.
#define LONG_TIMEOUT_NS (60 * SECOND)
// For what is not proved, in a recording: four looks in a row, which chance does not give.
#define LASTING_NS SECOND
// A busy disk keeps a thread in uninterruptible sleep for over a second.
#define LASTING_IO_NS (2 * SECOND)
// Healthy kernels run for longer still.
#define LASTING_GPU_NS (3 * SECOND)

// How long a dump watches. Someone is waiting for it, so all of these are short.

// At most, if something may become a finding.
#define DUMP_PATIENCE_NS (450 * MILLISECOND)
// What is not proved must last this long, which leaves time to find it in the first place.
#define DUMP_LASTING_NS (DUMP_PATIENCE_NS * 3 / 4)
// For what is only possible, in a thread that has been seen to come back to its wait. A dump
// watches such a thread for twice as long.
#define SETTLED_NS (100 * MILLISECOND)
// A wait loop shows late in a thread that was first left alone, the more so if it shares its core.
#define DUMP_SPIN_PATIENCE_NS (DUMP_PATIENCE_NS + 250 * MILLISECOND)
// Before a thread that wakes now and then is called idle: two periods of the usual 100 ms timer.
#define DUMP_IDLE_NS (200 * MILLISECOND)
// For the stack of a thread that could not be stopped at first.
#define DUMP_STACK_PATIENCE_NS (150 * MILLISECOND)

// How often a recording looks.

#define LOOK_PERIOD_NS (250 * MILLISECOND)
// While a wait loop is suspected, since it takes many samples to tell one from work.
#define DOUBT_PERIOD_NS (10 * MILLISECOND)
// The search for a wait's holders is repeated when the wait is twice as old, but at least this
// often.
#define LONGEST_SEARCH_GAP_NS (30 * SECOND)
// Counting bytes costs a few files for each thread, so every other look does it.
#define TRAFFIC_PERIOD_NS (400 * MILLISECOND)
// A look that is due comes by this time after the last, if psamp is let run.
#define LATE_LOOK_NS (2 * LOOK_PERIOD_NS)
// A finding that comes back after progress this long after its end is another hang, and is told.
#define RECOVERED_NS (3 * SECOND)
// `attach` says what it sees once nothing has moved for this long.
#define IDLE_REPORT_NS (3 * SECOND)

// What counts as progress, per second.

// 1 % of a core, or of the time in waits for a disk. Timers and housekeeping threads use less.
#define PROGRESS_CPU_NS 1e7
// More than a log grows by.
#define PROGRESS_FILE_BYTES (64.0 * 1024)
// By a thread that waits on a pipe, a socket or in poll, where the other end sets the pace.
#define PROGRESS_PACED_BYTES 1024.0
// A page that is committed every few seconds. The kernel flushes a log only every thirty.
#define PROGRESS_FLUSHED_BYTES 512.0
// Over TCP. Keep-alives and heartbeats are less.
#define PROGRESS_TCP_BYTES 256.0
// Where Linux counts no bytes, and beyond a thread's own timers. Heartbeats come once a second at
// most.
#define PROGRESS_WAKE_UPS 1.5

// What the loader and the C library read for any program, even `sleep`.
#define PROGRAM_START_BYTES ((int64_t)8 * 1024)
// The share of a thread's turns on a CPU that come after a preemption, above which it causes them
// itself. One for each sleep makes a half.
#define PREEMPTED_BY_SERVER 0.3
// How long one sign of where a thread's data comes from holds. A poll that data ends now and then
// still mostly times out.
#define LATELY_NS (10 * SECOND)

// Whether brief connections are a thread's own.

// The share of its bursts of work that must have one. By chance it takes some 30 a second.
#define CLIENT_SHARE 0.5
// Fewer than so many say nothing, since one request can be several.
#define CLIENT_FIRST_BURSTS 6
// A longer tick than this says too little of what came together.
#define CLIENT_TICK_NS (3 * DOUBT_PERIOD_NS)
// How long the ticks wait for its next request.
#define CLIENT_WATCH_NS (30 * SECOND)

// Those rates are averages over this time.
#define PROGRESS_WINDOW_NS SECOND
// A wake-up now and then can look like work for one window, but not for two.
#define PROGRESS_SUSTAINED_NS (2 * PROGRESS_WINDOW_NS)
// Work that is enough for this long is progress at once, however long the pause before it.
#define PROGRESS_BURST_NS (10.0 * PROGRESS_WINDOW_NS)
// Children's CPU time comes in steps of 10 ms, so the total may fall back by a few of them.
#define MAX_CPU_DEBT_NS (30 * MILLISECOND)

// What it takes to believe that a loop only tries again.

// Sightings in a row, before any wait loop can be said to last. Work has short loops that look so.
#define SPIN_SIGHTINGS 3
// Sightings in a row on a CPU, if its code has calls that could work. Work of a quarter of its time
// would show in 99 of 100 such series.
#define RETRY_SIGHTINGS 16
// If it has none, but may have other ways round.
#define RETRY_SIGHTINGS_IF_PLAIN 8
// The same, once it has been seen at work. That holds for work of a fourteenth.
#define RETRY_SIGHTINGS_AFTER_WORK 64
// After so many elsewhere, the thread has left the loop, and what it did since says nothing of it.
#define RETRY_LEFT_SIGHTINGS 32
// Most loops that only make system calls spend over half their time in the kernel. One whose user
// time gets ahead by two of /proc's steps may do something else too.
#define USER_LEAD_NS (20 * MILLISECOND)
// The kernel splits the two by sampling. With 45 % of user time, fewer than one loop in a thousand
// ever gets this far ahead.
#define SURE_USER_LEAD_NS (8 * USER_LEAD_NS)
// Neither lead counts for more than chance could undo, so a change shows well within LASTING_NS.
#define MAX_USER_LEAD_NS (10 * USER_LEAD_NS)
// The most that one round of a loop with a sleep costs, in an interpreter with cold caches.
#define WAKE_UP_CPU_NS (250 * MICROSECOND)
// With longer sleeps than this, such rounds cannot pass for progress.
#define RETRY_SHORT_SLEEP_NS ((int64_t)(WAKE_UP_CPU_NS / PROGRESS_CPU_NS * SECOND))
