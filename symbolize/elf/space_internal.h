#pragma once

#include "symbolize/elf/space.h"

// Gives an executable mapping its module and bias. The module comes from the cache, the file or the
// process's memory; failing all of them it has no image, and says why.
void bind_module(struct space *space, struct mapping *mapping);
