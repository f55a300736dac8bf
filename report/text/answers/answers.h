// The answer to "why is it slow?": one screen, the most useful first. The summary prints it, and
// report.html links each line to its evidence.
#pragma once

#include "report/text/answers/parts.h"

// With the verdict and the extent of a recording above them, they make 24.
enum {
	ANSWER_LINES = 21
};

// The profile's totals must be up to date. What does not fit in so many lines is left out.
void answers_find(struct answers *answers, const struct profile *profile, size_t most_lines);
void answers_fini(struct answers *answers);

void write_answers(struct text *out, const struct answers *answers);
