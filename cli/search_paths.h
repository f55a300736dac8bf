// What the loader's search means for a file that `psamp rewrite` has just written.
#pragma once

#include "cli/settings.h"
#include "symbolize/elf/image.h"

// Says how to have a rewritten library loaded, and when an RPATH or RUNPATH stands in the way.
void say_how_to_load(const struct settings *settings, const struct image *input);
