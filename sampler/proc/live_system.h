// This machine as a source of targets.
#pragma once

#include "sampler/system.h"

extern const struct system live_system;
