// All that psamp prints. It never reads the terminal or changes its modes. In `run` and `attach`
// nothing here waits for the reader; see cli/printer.h.
#pragma once

#include "cli/settings.h"
#include "core/profile.h"

// One line on stderr, "psamp: ...", with whatever could drive a terminal made visible.
void say(const char *fmt, ...) PRINTF(1, 2);

// A line for each change that psamp made to the target's results, and for tracing that failed.
void say_harms(const struct profile *profile);

// For struct archive_visitor.
void say_skipped(const char *why);

// Says what is wrong, and returns `status`.
int complain(const struct error *err, int status);

// Text that is safe already. False, with a message, if it could not be written.
bool print_text(int fd, const struct text *text);
// The same result for a write that the caller has just made. A reader that has gone is no failure.
bool check_printed(int fd, bool written);

// Before psamp exits: sees the text that is still waiting on its way.
void finish_printing(void);

// A summary's last line.
void write_where_saved(struct text *out, const char *path);

bool wants_colour(const struct settings *settings, int fd);

// A line on stderr that the next one replaces, if that is a terminal that psamp has in front.
// With `aside` it goes to the right margin and leaves the cursor alone, for a shared terminal.
void show_progress(bool aside, const char *fmt, ...) PRINTF(2, 3);
void clear_progress(void);

// For struct debug_options.
void show_download(const char *module_path, int64_t bytes, int64_t total_bytes);
