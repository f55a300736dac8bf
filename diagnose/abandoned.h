// Locks whose owner is gone.
#pragma once

#include "diagnose/rule.h"

void find_abandoned_locks(const struct inquiry *inquiry);
