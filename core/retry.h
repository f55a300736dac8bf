// What a wait loop keeps trying, as plain data.
#pragma once

#include "core/base.h"

// From the vaguest to the most telling, since one loop may do several of these.
enum retry_kind {
	RETRY_NONE,
	RETRY_SLEEP,
	RETRY_MEMORY,	// tests a variable
	RETRY_QUESTION, // calls a function that only answers
	RETRY_POLL,
	RETRY_FILE,
	RETRY_CHILD,
	RETRY_LOCK,
	RETRY_WRITE,
	RETRY_READ,
	RETRY_END_OF_FILE,
	RETRY_KIND_COUNT,
};

struct retry {
	enum retry_kind kind;
	char subject[96]; // the variable, or the call with its object; may be empty
};
