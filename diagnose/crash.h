// Signals that end a process with a core dump.
#pragma once

#include "diagnose/rule.h"

// "SIGSEGV", or NULL for a signal of another kind.
const char *crash_signal_name(int signal);
void find_crash(const struct inquiry *inquiry);
