// Monitors and the locks of java.util.concurrent, which record their owners.
#pragma once

#include "symbolize/runtimes/jvm/vm.h"

// Each makes the thread's wait one for its kind of lock, if it is. `record` is the JVM's of the
// thread.
bool jvm_decode_monitor(struct jvm *jvm, struct thread_view *thread, uint64_t record);
bool jvm_decode_lock(struct jvm *jvm, struct thread_view *thread, uint64_t record);

// For `examine`: a reader that waits although no writer has the lock waits for the next writer.
void jvm_find_queued_writers(struct thread_view *thread);

// For `examine`: these locks can be taken again, so one with no owner that psamp knows is not the
// waiter's own, and nothing can be said of it.
void jvm_allow_for_unseen_owner(struct thread_view *thread);

// What a parked thread has said that it waits for, or 0.
uint64_t jvm_blocker(struct jvm *jvm, uint64_t record);

// The object that has the state of the lock that a parked thread wants, or 0.
uint64_t jvm_wanted_lock(struct jvm *jvm, uint64_t record);

// Changes the kind of the thread's wait, and keeps its timeout.
void jvm_set_wait(struct thread_view *thread, const struct wait_kind *kind, uint64_t address);
