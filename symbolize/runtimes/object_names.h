// Gives the object that a thread waits for the name that its program has for it, if there is DWARF.
#pragma once

#include "symbolize/runtimes/runtime.h"

// Serves only during `examine`. An object has one name, however many threads wait for it.
void object_names_examine(struct thread_view *thread);
