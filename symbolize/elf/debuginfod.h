// Downloads debug files from the servers in $DEBUGINFOD_URLS. The client library, with its thirty
// dependencies, is loaded only when this is called, and psamp runs without it.
#pragma once

#include "symbolize/elf/debug_query.h"

// Returns a descriptor, or -1. Sets *problem unless the servers simply lack the file.
// A download may be silent for 5 s and last 60 s. After one that took too long, none is tried.
int debuginfod_fetch(const struct debug_query *query, struct error *problem);
