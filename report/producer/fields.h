// Reads the wire format of Protocol Buffers, from untrusted bytes.
#pragma once

#include "core/cursor.h"

struct field {
	uint64_t number;
	uint64_t value;	     // 0 unless it is an integer
	struct cursor bytes; // empty unless it is a string or a message
};

// False at the end, and at something malformed, which sets message->failed.
bool field_next(struct cursor *message, struct field *field);

// The last field with that number. If there is none, all of it is zeros.
struct field field_find(struct cursor message, uint64_t number);

bool field_is_text(struct field field, const char *text);
