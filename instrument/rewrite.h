// A copy of an ELF file that traces itself: the patched file, a page for the stub's state, and the
// region, with new program headers after it.
#pragma once

#include "instrument/plan.h"

bool image_is_rewritten(const struct image *image);

// Fails, with the reason, for a file that would not work as a copy. `name` is for the message.
bool rewrite_check(const struct image *image, const char *name, struct error *err);

struct rewrite_request {
	const struct plan *plan;
	const struct trace_options *options;
	const char *psamp;		    // the program that the copy starts
	const struct string_list *settings; // NAME=VALUE
};

// Into an empty file. The error's text follows that file's name.
bool rewrite_write(const struct rewrite_request *request, int fd, struct error *err);
