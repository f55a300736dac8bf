// A tick's time on CLOCK_MONOTONIC, and its number.
#pragma once

#include <stdint.h>

struct moment {
	int64_t ns, tick;
};
