// The whole terminal, for `psamp top`. It is put back as it was on every exit, also by a fault.
#pragma once

#include "core/text.h"

// False if stdout is no terminal that can be drawn on.
bool screen_enter(void);
void screen_leave(void);
// The descriptor on which keys arrive, or -1.
int screen_key_fd(void);

struct screen_size {
	size_t rows, columns;
};

struct screen_size screen_size(void);
// Replaces all that is shown by these printable lines, cut to fit. Those at the margin are bold.
void screen_draw(const struct text *lines, bool colour);
