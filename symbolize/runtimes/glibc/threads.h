// What a thread is to glibc: one of its own, or the one that ends the process.
#pragma once

#include "symbolize/runtimes/frames.h"

void glibc_examine_thread(struct thread_view *thread);
