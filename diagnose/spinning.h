// Threads that burn CPU in wait loops.
#pragma once

#include "diagnose/rule.h"

void find_spinning(const struct inquiry *inquiry);
