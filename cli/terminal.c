#include "cli/terminal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/printer.h"
#include "report/text/diagnostics.h"

static atomic_int progress_column; // from 1; 0 while there is no progress line

static void erase_progress(struct text *out)
{
	int column = atomic_exchange(&progress_column, 0);
	if (column)
		text_printf(out, column > 1 ? "\0337\033[%dG\033[K\0338" : "\033[%dG\033[K",
			    column);
}

void clear_progress(void)
{
	scoped_text out = { 0 };
	erase_progress(&out);
	printer_write(STDERR_FILENO, out.at, out.len);
}

void say(const char *fmt, ...)
{
	char message[2048];
	va_list args;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	scoped_text out = { 0 };
	erase_progress(&out);
	text_add(&out, "psamp: ");
	text_printable(&out, message);
	text_char(&out, '\n');
	printer_write(STDERR_FILENO, out.at, out.len);
}

void say_harms(const struct profile *profile)
{
	table_each(diagnostic_row, row, &profile->tables[TABLE_DIAGNOSTICS]) {
		if (!diagnostic_is_urgent(row))
			continue;
		scoped_text line = { 0 };
		write_diagnostic(&line, row);
		say("%s", text_string(&line));
	}
}

void say_skipped(const char *why)
{
	say("%s; it is left out", why);
}

int complain(const struct error *err, int status)
{
	say("%s", err->text);
	return status;
}

bool check_printed(int fd, bool written)
{
	if (written || errno == EPIPE)
		return true;
	say("cannot write to %s: %s", fd == STDOUT_FILENO ? "stdout" : "stderr", strerror(errno));
	return false;
}

bool print_text(int fd, const struct text *text)
{
	clear_progress();
	return check_printed(fd, printer_write(fd, text->at, text->len));
}

void finish_printing(void)
{
	errno = printer_finish();
	if (!check_printed(STDOUT_FILENO, !errno))
		printer_finish();
}

void write_where_saved(struct text *out, const char *path)
{
	text_add(out, "\nWrote ");
	text_printable(out, path);
	text_char(out, '\n');
}

static bool is_capable_terminal(int fd)
{
	return isatty(fd) && !same_string(getenv("TERM"), "dumb");
}

bool wants_colour(const struct settings *settings, int fd)
{
	const char *refusal = getenv("NO_COLOR");
	if (settings->colour != COLOUR_AUTO)
		return settings->colour == COLOUR_ALWAYS;
	return is_capable_terminal(fd) && !(refusal && *refusal);
}

void show_progress(bool aside, const char *fmt, ...)
{
	// A program that has taken the terminal out of line mode draws on it, or asks for a
	// password. And a line that had to wait for the terminal would be stale.
	struct termios modes;
	if (printer_backlog() || !is_capable_terminal(STDERR_FILENO) ||
	    tcgetpgrp(STDERR_FILENO) != getpgrp() || tcgetattr(STDERR_FILENO, &modes) < 0 ||
	    (modes.c_lflag & (ICANON | ECHO)) != (ICANON | ECHO))
		return;
	char message[256];
	va_list args;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	struct winsize size = { 0 };
	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
	size_t width = size.ws_col >= 20 ? size.ws_col : 80;
	scoped_text line = { 0 }, out = { 0 };
	text_printable_cut(&line, message, width - 2);
	erase_progress(&out);
	size_t length = utf8_length(text_string(&line));
	progress_column = aside && length + 2 <= width ? (int)(width - length) : 1;
	text_printf(&out, aside ? "\0337\033[%dG\033[2m%s\033[0m\0338" : "\033[%dG%s",
		    progress_column, text_string(&line));
	printer_write(STDERR_FILENO, out.at, out.len);
}

void show_download(const char *module_path, int64_t bytes, int64_t total_bytes)
{
	if (total_bytes == 0)
		say("asking debuginfod for %s", module_path);
	else
		show_progress(false, "psamp: downloading for %s: %" PRId64 " of %" PRId64 " KiB",
			      path_base(module_path), bytes / 1024, total_bytes / 1024);
}
