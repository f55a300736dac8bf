// Keeps a reader that does not read from holding psamp up. Text waits in one queue, in order, and a
// thread of its own does the writing.
#pragma once

#include "core/base.h"

// From here on printer_write() does not wait for the reader, and neither does a library's stderr.
void printer_defer(void);
// Starts the thread, so it comes after any fork, with signals blocked. Until then, or if there can
// be no thread, each printer_write() writes what the reader will take at once.
void printer_start(void);

// From any thread. It can fail, with errno set, only before printer_defer().
bool printer_write(int fd, const void *bytes, size_t size);

// How many bytes are waiting.
size_t printer_backlog(void);

// Gives a reader that is keeping up a moment to get what is waiting. Safe in a signal handler.
void printer_settle(void);

// Waits for the reader as cli/linger.h says. Returns why text for stdout was lost, or 0.
int printer_finish(void);
