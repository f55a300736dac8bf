// Who could end a wait for a future, or for a thread pool.
#pragma once

#include "symbolize/runtimes/jvm/vm.h"

extern const struct wait_kind jvm_future, jvm_latch, jvm_pool_end;

// For `examine`, of a wait of one of those kinds.
void jvm_find_workers(struct jvm *jvm, struct thread_view *thread);
