// Names a saved profile's frames afresh, from the files that are on this machine now.
#pragma once

#include "symbolize/elf/module.h"

// Frames without a name always get one. With `improve`, so does every frame of a module for which
// a debug file with its build id turns up. A module that nothing better is found for stays as it
// is. Returns whether one turned up.
bool profile_rename(struct profile *profile, const struct debug_options *options, bool improve);
