// Hangs that form no knot, because one party only sleeps or polls: output that nobody reads, a
// connection that nobody accepts, and a cancellation that a task ignores. They are at most
// possible, and give way to any other finding but a possible lost wake-up.
#pragma once

#include "diagnose/rule.h"

void find_unheeded(const struct inquiry *inquiry);
