// A process that waits for the end of a server, as a script does whose `wait` takes in too much.
#pragma once

#include "diagnose/rule.h"

void find_awaited_servers(const struct inquiry *inquiry);
