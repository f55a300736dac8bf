// The JVM's own records of its threads. Thread ids are those of the process's own pid namespace.
#pragma once

#include "symbolize/runtimes/jvm/vm.h"

// The thread's record, or 0. Unless it is known to run Java, an older list may be believed.
uint64_t jvm_thread_of(struct jvm *jvm, const struct thread_view *thread, bool runs_java);

// The same without a look at the process: what that last gave.
uint64_t jvm_known_thread(const struct thread_view *thread);

int jvm_thread_id(struct jvm *jvm, uint64_t record);

// Whether that is the record of a live thread.
bool jvm_has_thread(struct jvm *jvm, uint64_t record);

// Its java.lang.Thread, or 0.
uint64_t jvm_thread_object(struct jvm *jvm, uint64_t record);

// From 19 on, most of a Thread's fields are in an object of their own. Gives whichever has them.
uint64_t jvm_thread_fields(struct jvm *jvm, uint64_t object);

// The id of the thread that a java.lang.Thread stands for; 0 if it has ended or is virtual.
int jvm_id_of_object(struct jvm *jvm, uint64_t object);

// Whether it runs virtual threads.
bool jvm_is_carrier(struct jvm *jvm, uint64_t record);

// The id of the thread that has a monitor, or 0.
int jvm_monitor_owner(struct jvm *jvm, uint64_t monitor);

bool jvm_name_thread(struct thread_view *thread, struct text *name);
