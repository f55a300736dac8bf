// Whose code a Java method is.
#pragma once

#include "symbolize/runtimes/origin.h"

bool jvm_is_in_jdk(const char *function);

enum code_origin jvm_origin_of(const struct stored_frame *frame);
