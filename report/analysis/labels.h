// What processes, threads and counters are called where there are many of them, as on a timeline.
#pragma once

#include "core/profile.h"

// "app 4101", with its rank, and its host if there are several.
void write_process_title(struct text *out, const struct profile *profile,
			 const struct process_row *process);
// "worker 4102", with its rank or else its process.
void write_thread_title(struct text *out, const struct profile *profile,
			const struct thread_row *thread);
// "GPU 0 busy" or "app 4101 rss".
void write_counter_title(struct text *out, const struct profile *profile,
			 const struct counter_row *counter);
// "GPU 0, queue 2", with its process if there are several.
void write_queue_title(struct text *out, const struct profile *profile,
		       const struct gpu_kernel_row *kernel);
// "sleeping in futex"
void write_state_title(struct text *out, int64_t state, const char *syscall);

// Numbers the distinct series of counters from 1.
uint64_t counter_series(struct map *numbers, const struct counter_row *counter, bool *added);
// The process or GPU that a counter is of, or NULL.
const struct process_row *counter_process(const struct profile *profile,
					  const struct counter_row *counter);
