#include "core/base.h"

#include <stdarg.h>
#include <stdio.h>

static void say_and_exit(void)
{
	fputs("psamp: out of memory\n", stderr);
	_exit(125);
}

void (*on_out_of_memory)(void) = say_and_exit;

static void *checked(void *memory)
{
	if (memory)
		return memory;
	on_out_of_memory();
	abort();
}

void *must_malloc(size_t size)
{
	return checked(malloc(size ? size : 1));
}

void *must_calloc(size_t count, size_t size)
{
	return checked(calloc(count ? count : 1, size));
}

void *must_realloc(void *old, size_t count, size_t size)
{
	return checked(reallocarray(old, count ? count : 1, size));
}

char *must_strdup(const char *string)
{
	return checked(strdup(string));
}

char *must_format(const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	char *string;
	int length = vasprintf(&string, fmt, args);
	va_end(args);
	return checked(length < 0 ? NULL : string);
}

void format_to(char *buffer, size_t size, const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	vsnprintf(buffer, size, fmt, args);
	va_end(args);
}
