#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(struct error *err, int errnum, const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	vsnprintf(err->text, sizeof(err->text), fmt, args);
	va_end(args);
	err->errnum = errnum;
	size_t used = strlen(err->text);
	if (errnum)
		format_to(err->text + used, sizeof(err->text) - used, ": %s", strerror(errnum));
}

void error_advise(struct error *err, const char *fmt, ...)
{
	char advice[sizeof(err->text)];
	va_list args;
	va_start(args, fmt);
	vsnprintf(advice, sizeof(advice), fmt, args);
	va_end(args);
	size_t used = strlen(err->text);
	format_to(err->text + used, sizeof(err->text) - used, "; %s", advice);
}
