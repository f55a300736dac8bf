// Which stored frames are CPython's own, its packages' and the user's.
#pragma once

#include "symbolize/runtimes/origin.h"

enum code_origin python_origin_of(const struct stored_frame *frame);
// Of Python code, by its file.
enum code_origin python_file_origin(const char *file);
