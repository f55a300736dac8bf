#include "cli/screen.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "core/base.h"
#include "core/io.h"

// The other screen, no cursor, and no wrapping; and back.
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[0m\033[?7h\033[?25h\033[?1049l"

static struct {
	volatile sig_atomic_t entered, has_keys;
	struct termios modes;
} screen;

void screen_leave(void)
{
	if (screen.entered)
		write_all(STDOUT_FILENO, LEAVE, strlen(LEAVE));
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &screen.modes);
	screen.entered = screen.has_keys = false;
}

static void on_fault(int signal)
{
	screen_leave();
	raise(signal);
}

bool screen_enter(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT };
	static bool guarded;
	if (screen.entered)
		return true;
	pid_t in_front = tcgetpgrp(STDOUT_FILENO);
	if (!isatty(STDOUT_FILENO) || same_string(getenv("TERM"), "dumb") ||
	    (in_front > 0 && in_front != getpgrp()))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigaction(faults[i],
			  &(struct sigaction){ .sa_handler = on_fault, .sa_flags = SA_RESETHAND },
			  NULL);
	guarded = guarded || atexit(screen_leave) == 0;
	screen.has_keys = tcgetattr(STDIN_FILENO, &screen.modes) == 0;
	struct termios keys = screen.modes;
	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VMIN] = keys.c_cc[VTIME] = 0;
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	screen.entered = true;
	write_all(STDOUT_FILENO, ENTER, strlen(ENTER));
	return true;
}

int screen_key_fd(void)
{
	return screen.has_keys ? STDIN_FILENO : -1;
}

struct screen_size screen_size(void)
{
	struct winsize size = { 0 };
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	return (struct screen_size){ size.ws_row ?: 24, size.ws_col ?: 80 };
}

void screen_draw(const struct text *lines, bool colour)
{
	struct screen_size size = screen_size();
	scoped_text out = { 0 };
	scoped_free char *copy = must_strdup(text_string(lines));
	char *rest = copy;
	for (size_t row = 1; row <= size.rows; row++) {
		const char *line = strsep(&rest, "\n") ?: "";
		text_printf(&out, "\033[%zuH\033[K%s", row,
			    colour && *line != ' ' ? "\033[1m" : "");
		text_printable_cut(&out, line, size.columns);
		text_add(&out, colour ? "\033[0m" : "");
	}
	write_all(STDOUT_FILENO, out.at, out.len);
}
