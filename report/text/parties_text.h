// The lines of a headline: who waits for what, and where in their own code.
#pragma once

#include "report/analysis/chain.h"

// A headline fits a small terminal, and the top of a CI log.
enum {
	MAX_HEADLINE_LINES = 25
};

struct headline {
	struct text *out;
	const struct look *look;
	struct chains chains;
	bool colour, has_many_processes, has_told_of_ranks;
	bool has_stand_in;	    // the latest finding shows a thread that could yet end it
	size_t start;		    // of its text in `out`
	size_t reserved;	    // lines that what comes later needs
	struct seen_list told;	    // the first of each group that has had its lines
	bool *is_told;		    // by the key of a thread
	struct map with_tasks_told; // processes
	struct map tasks_told;	    // rows
};

void headline_init(struct headline *headline, struct text *out, const struct look *look,
		   bool colour);
void headline_fini(struct headline *headline);

size_t count_lines(const char *text);
// How many more lines there is room for.
size_t headline_room(const struct headline *headline);

// "DEADLOCK (proved): SENTENCE". The certainty may be "".
void write_title(struct headline *headline, const char *word, const char *certainty,
		 const char *sentence);

// Gives each of them that has not had them its lines, with equal ones told once, for as long as
// there is room. `before` starts the first line of each.
void write_parties(struct headline *headline, const char *before, const struct seen_list *parties);

// "      in f a.c:3 < g a.c:9", as whole lines; or nothing.
void write_story(struct text *out, const struct profile *profile, int64_t stack);

// Keeps a line for saying what was left out, unless this is the last.
bool add_if_it_fits(struct headline *headline, const struct text *lines, bool is_last);

// The tests that the processes of those told so far are running.
void write_running_tests(struct headline *headline);

// "4 threads "worker-*" (11-14)"
void write_crowd(struct text *out, const struct seen_list *members);
