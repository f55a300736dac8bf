// All runtimes at once. runtime.h says what each of these does.
#pragma once

#include "symbolize/runtimes/runtime.h"

// For a thread whose wait is as its system call says.
void runtimes_decode_wait(struct thread_view *thread, const struct thread_copy *copy);

void runtimes_examine(struct thread_view *thread);

// Whether a running thread is in a function that only polls.
bool runtimes_find_wait_loop(const struct thread_view *thread);

void runtimes_prepare(struct thread_view *thread, struct thread_copy *copy);
void runtimes_copy(struct thread_view *thread, struct thread_copy *copy);
void runtimes_secure(struct thread_view *thread, struct thread_copy *copy);
bool runtimes_add_frames(struct thread_view *thread, struct thread_copy *copy,
			 struct backtrace *backtrace);

// The context of a guide whose function is the next.
struct sighted {
	struct thread_view *thread;
	struct thread_copy *copy;
};
enum guidance runtimes_cross(struct crossing *crossing, void *sighted);

// For module_cache_use_tables().
struct own_tables runtimes_open_tables(const struct image *image);

bool runtimes_name_thread(struct thread_view *thread, struct text *name);
void runtimes_list_tasks(struct process_view *process, const struct task_visitor *visitor);
void runtimes_list_departures(struct process_view *process,
			      const struct departure_visitor *visitor);
void runtimes_list_locals(struct thread_view *thread, const struct local_visitor *visitor);
bool runtimes_name_test(struct thread_view *thread, struct text *name);
bool runtimes_read_poll(const struct process_view *process, const char *function,
			struct rank_call *call);
bool runtimes_is_at_rendezvous(const struct thread_view *thread);
bool runtimes_find_rank(struct process_view *process, struct rank_identity *identity);
