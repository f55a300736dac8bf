// Writes the wire format of Protocol Buffers.
#pragma once

#include "core/text.h"

void proto_varint(struct text *out, uint64_t value);
void proto_integer(struct text *out, int field, int64_t value);
void proto_fixed64(struct text *out, int field, uint64_t value);
// Made printable, and so valid UTF-8. NULL is an empty string.
void proto_string(struct text *out, int field, const char *value);
// A message or a packed list: what is added between these two calls.
size_t proto_open(struct text *out, int field);
void proto_close(struct text *out, size_t opened);
