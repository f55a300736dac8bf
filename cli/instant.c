#include "cli/instant.h"

#include <strings.h>

#define DAY_NS (SECOND * 24 * 3600)

bool parse_span(const char *text, int64_t *span_ns)
{
	static const struct {
		const char *suffix;
		int64_t ns;
	} units[] = { { "", SECOND },	      { "ns", 1 },     { "us", MICROSECOND },
		      { "ms", MILLISECOND },  { "s", SECOND }, { "m", 60 * SECOND },
		      { "h", 3600 * SECOND }, { "d", DAY_NS } };
	*span_ns = FOREVER;
	if (strcasecmp(text, "forever") == 0)
		return true;
	char *end;
	size_t digits = strspn(text, "0123456789.");
	double number = strtod(text, &end);
	for (size_t i = 0; digits && end == text + digits && i < ARRAY_SIZE(units); i++) {
		if (strcasecmp(end + strspn(end, " "), units[i].suffix) == 0) {
			double ns = number * (double)units[i].ns;
			*span_ns = ns < 1e18 ? (int64_t)ns : FOREVER;
			return true;
		}
	}
	return false;
}

struct clock_time {
	struct tm fields;
	bool has_date, has_zone;
	int64_t fraction_ns;
};

// The last of each kind is as in the names of the files of --rotate.
static const char *parse_date_and_time(const char *text, struct clock_time *time)
{
	static const char *const formats[] = { "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S",
					       "%Y-%m-%dT%H:%M",    "%Y-%m-%d %H:%M",
					       "%Y-%m-%d",	    "%Y%m%dT%H%M%S",
					       "%H:%M:%S",	    "%H:%M" };
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		*time = (struct clock_time){ .has_date = formats[i][1] == 'Y' };
		const char *rest = strptime(text, formats[i], &time->fields);
		if (rest)
			return rest;
	}
	return NULL;
}

static bool parse_clock_time(const char *text, struct clock_time *time)
{
	const char *rest = parse_date_and_time(text, time);
	if (rest && *rest && strchr(".,", *rest)) {
		rest++;
		for (int64_t unit_ns = SECOND / 10; *rest >= '0' && *rest <= '9'; unit_ns /= 10)
			time->fraction_ns += unit_ns * (*rest++ - '0');
	}
	time->has_zone = rest && *rest;
	if (time->has_zone && strcasecmp(rest + strspn(rest, " "), "UTC") == 0)
		rest = "Z";
	if (time->has_zone)
		rest = strptime(rest, " %z", &time->fields);
	struct tm normal = time->fields;
	timegm(&normal);
	return rest && !*rest &&
	       (!time->has_date || (normal.tm_mday == time->fields.tm_mday &&
				    time->fields.tm_year >= 70 && time->fields.tm_year <= 200));
}

bool instant_check(const char *text, struct error *err)
{
	return parse_span(text, &(int64_t){ 0 }) ||
	       parse_clock_time(text, &(struct clock_time){ 0 }) ||
	       fail(err, 0,
		    "give a time since the start, such as 30s or 5m, or a clock time such as 03:10 or 2026-01-31T03:10:00Z");
}

// A time without a date is taken on the day of `near_ns`.
static int64_t utc_of(const struct clock_time *time, int64_t near_ns)
{
	struct tm fields = time->fields, day;
	long zone_seconds = fields.tm_gmtoff;
	time_t seconds = near_ns / SECOND + zone_seconds;
	(time->has_zone ? gmtime_r : localtime_r)(&seconds, &day);
	if (!time->has_date) {
		fields.tm_year = day.tm_year;
		fields.tm_mon = day.tm_mon;
		fields.tm_mday = day.tm_mday;
	}
	fields.tm_isdst = -1;
	return (time->has_zone ? timegm(&fields) - zone_seconds : mktime(&fields)) * SECOND +
	       time->fraction_ns;
}

static int64_t distance_ns(struct span span, int64_t time_ns)
{
	return MAX(MAX(span.start_ns - time_ns, time_ns - span.end_ns), 0);
}

bool instant_in(const struct profile *profile, const char *text, int64_t *time_ns,
		struct error *err)
{
	struct clock_time time;
	if (parse_span(text, time_ns) || !parse_clock_time(text, &time))
		return true;
	int64_t zero_ns = profile_start_utc_ns(profile);
	if (zero_ns == UNKNOWN)
		return fail(
			err, 0,
			"the recording does not say when it began, so %s cannot be placed; give a time since its start, such as 30s",
			text);
	struct span span = profile_span(profile);
	span = (struct span){ MIN(span.start_ns, 10000 * DAY_NS),
			      MIN(span.end_ns, 10000 * DAY_NS) };
	*time_ns = utc_of(&time, zero_ns + span.start_ns - DAY_NS) - zero_ns;
	for (int64_t days = 0; !time.has_date && days < 3; days++) {
		int64_t later_ns = utc_of(&time, zero_ns + span.start_ns + days * DAY_NS) - zero_ns;
		if (!distance_ns(span, later_ns) && !distance_ns(span, *time_ns) &&
		    later_ns != *time_ns)
			return fail(
				err, 0,
				"the recording has %s on more than one day; give the date too, as in 2026-01-31T03:10",
				text);
		if (distance_ns(span, later_ns) < distance_ns(span, *time_ns))
			*time_ns = later_ns;
	}
	return true;
}

void write_clock_time(struct text *out, int64_t utc_ns)
{
	time_t seconds = utc_ns / SECOND;
	struct tm fields;
	text_commit(out, strftime(text_room(out, 64), 64, "%Y-%m-%d %H:%M:%S %Z",
				  localtime_r(&seconds, &fields)));
}
