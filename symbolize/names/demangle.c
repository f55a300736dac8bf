#include "symbolize/names/demangle.h"

#include <setjmp.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

// The demanglers recurse on, and keep tables in, the stack: about 100 bytes per input byte. Back
// references let a short name expand without bound, so the output is capped too.
#define MAX_MANGLED_BYTES (16 * KIB)
#define MAX_DEMANGLED_BYTES (128 * KIB)

struct output {
	struct text *text;
	size_t limit;
	jmp_buf too_long;
};

static void append(const char *piece, size_t size, void *context)
{
	struct output *output = context;
	if (output->text->len + size > output->limit)
		longjmp(output->too_long, 1);
	text_bytes(output->text, piece, size);
}

static bool try_demangler(int (*demangler)(const char *, int, demangle_callbackref, void *),
			  int options, const char *name, struct text *out)
{
	size_t start = out->len;
	struct output output = { .text = out, .limit = start + MAX_DEMANGLED_BYTES };
	if (setjmp(output.too_long) == 0 && demangler(name, options, append, &output))
		return true;
	text_truncate(out, start);
	return false;
}

void demangle_into(struct text *out, const char *name)
{
	scoped_text bare = { 0 };
	text_bytes(&bare, name, name[0] ? 1 + strcspn(name + 1, "@") : 0);
	// Rust first: its legacy names are valid C++ names too, with hashes and $LT$ left in.
	if (name[0] != '_' || bare.len > MAX_MANGLED_BYTES ||
	    !(try_demangler(rust_demangle_callback, 0, bare.at, out) ||
	      try_demangler(cplus_demangle_v3_callback,
			    DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, bare.at, out)))
		text_add(out, bare.at);
}
