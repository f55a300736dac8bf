// Lists as users give them: "all", "none", or numbers and ranges with commas between.
#pragma once

#include "core/base.h"

// -1 if it is not such a list, and else whether it has that number. With a `uuid`, the list may
// also name GPUs as GPU-UUID.
int number_list_has(const char *list, int64_t number, const uint64_t *uuid);
