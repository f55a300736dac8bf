// Writes JSON. A value's `key` is NULL inside an array; commas come by themselves.
#pragma once

#include "core/table.h"

void json_open(struct text *out, const char *key, char bracket);
void json_close(struct text *out, char bracket);

// NULL, an empty string, UNKNOWN and NaN are null.
void json_string(struct text *out, const char *key, const char *value);
void json_integer(struct text *out, const char *key, int64_t value);
void json_real(struct text *out, const char *key, double value);
void json_boolean(struct text *out, const char *key, bool value);
void json_address(struct text *out, const char *key, int64_t value);
