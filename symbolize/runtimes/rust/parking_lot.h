// The locks of the parking_lot crate, in a program that has its symbols.
#pragma once

#include "symbolize/runtimes/futex.h"

// NULL if the futex is not one of its.
const struct wait_kind *rust_try_parking_lot(struct futex *futex);
