// What the user's code calls an object.
#pragma once

#include "symbolize/runtimes/python/calls.h"

// By one call's globals and variables, and the attributes of its first argument. False, with
// nothing added, if none of those is the object.
bool name_in_call(struct python *python, const struct python_call *call, uint64_t object,
		  struct text *name);

// Searches further: several calls that are not the standard library's, and the attributes and items
// of their variables.
bool name_in_calls(struct python *python, const struct python_calls *calls, uint64_t object,
		   struct text *name);
