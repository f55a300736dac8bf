// glibc's condition variables, in their three layouts.
#pragma once

#include "symbolize/runtimes/futex.h"

const struct wait_kind *glibc_try_condition(struct futex *futex, bool is_named);
