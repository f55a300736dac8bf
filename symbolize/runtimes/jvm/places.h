// Places in common servers and libraries that say what a wait inside them is for.
#pragma once

#include "symbolize/runtimes/runtime.h"

enum jvm_place {
	PLACE_REST,	 // for work, or for the order to stop
	PLACE_BORROWING, // for a connection or the like, from a pool
	PLACE_REQUEST,	 // anything: a client waits for the thread
};

bool jvm_is_in(const struct thread_view *thread, enum jvm_place place);
