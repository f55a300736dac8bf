// The values of --from and --to: a time since the recording's start, or a time on the clock.
#pragma once

#include "core/profile.h"

// 500ms, 30s, 5m, 2h, 1d, bare seconds or forever.
bool parse_span(const char *text, int64_t *span_ns);

bool instant_check(const char *text, struct error *err);

// As a time of that profile, which may lie before its start or after its end.
bool instant_in(const struct profile *profile, const char *text, int64_t *time_ns,
		struct error *err);

// "2026-01-31 03:10:00 CET", in the zone that a value without one is read in.
void write_clock_time(struct text *out, int64_t utc_ns);
