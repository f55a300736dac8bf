#include "core/short_name.h"

#include <ctype.h>

bool is_word_character(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

// The character after the bracket that closes the one at `open`, or NULL.
static const char *skip_brackets(const char *open)
{
	int depth = 0;
	for (const char *at = open; (at = strpbrk(at, "<({>)}")); at++) {
		depth += (strchr("<({", *at) != NULL) -
			 (strchr(">)}", *at) && !(*at == '>' && at[-1] == '-'));
		if (depth == 0)
			return at + 1;
	}
	return NULL;
}

// Copies what follows the word "operator", and returns the rest.
static const char *copy_operator(struct text *out, const char *at)
{
	size_t length = starts_with(at, "()") ? 2 : strspn(at, "+-*/%^&|~!=<>[],");
	if (*at == ' ')
		length = strcspn(at, "(");
	text_bytes(out, at, length);
	return at + length + (at[length] == ' ');
}

static void strip_clone_suffix(struct text *out, size_t start)
{
	static const char *const suffixes[] = { ".cold",  ".constprop.", ".isra.", ".part.",
						".llvm.", ".lto_priv.",	 ".abi0" };
	bool has_dot = strchr(text_string(out) + start, '.');
	for (size_t i = 0; has_dot && i < ARRAY_SIZE(suffixes); i++) {
		const char *found = strstr(text_string(out) + start, suffixes[i]);
		if (found && found > out->at + start &&
		    (ends_with(suffixes[i], ".") || !is_word_character(found[strlen(suffixes[i])])))
			text_truncate(out, (size_t)(found - out->at));
	}
}

// False if the brackets do not pair up, as in a name that is not C++ or Rust.
static bool shorten(struct text *out, const char *name)
{
	size_t start = out->len, word = start;
	for (const char *at = name; *at;) {
		if (is_word_character(*at) && !starts_with(at, "operator")) {
			const char *first = at;
			while (is_word_character(*at))
				at++;
			text_bytes(out, first, (size_t)(at - first));
			continue;
		}
		bool follows_name =
			at > name && (is_word_character(at[-1]) || strchr(">)]}=+-*/<!&|", at[-1]));
		const char *after = strchr("<({", *at) ? skip_brackets(at) : at + 1;
		if (starts_with(at, "operator") && !is_word_character(at[8]) &&
		    (at == name || !is_word_character(at[-1]))) {
			text_add(out, "operator");
			at = copy_operator(out, at + 8);
		} else if (!after) {
			return false;
		} else if (*at == '(' &&
			   follows_name) { // parameters; a local class may follow them
			const char *local = strstr(after, "::");
			if (word > start) {
				memmove(out->at + start, out->at + word, out->len - word);
				text_truncate(out, start + out->len - word);
			}
			word = start;
			at = local && local - after <= 6 ? local : "";
		} else if (*at == '<' && (follows_name || (at - name > 2 && at[-1] == ':' &&
							   !starts_with(at, "<impl")))) {
			text_truncate(out, out->len - (follows_name ? 0 : 2));
			at = after;
		} else if (starts_with(at, "[abi:") && strchr(at, ']')) {
			at = strchr(at, ']') + 1;
		} else {
			text_bytes(out, at, (size_t)(after - at));
			word = *at == ' ' ? out->len : word;
			at = after;
		}
	}
	return out->len > start;
}

void short_name(struct text *out, const char *name)
{
	size_t start = out->len;
	if (name[0] == '[' || !shorten(out, name)) {
		text_truncate(out, start);
		text_add(out, name);
	}
	strip_clone_suffix(out, start);
}

void drop_trait(struct text *name)
{
	const char *trait = strstr(text_string(name), " as "),
		   *rest = trait && name->at[0] == '<' ? skip_brackets(name->at) : NULL;
	if (!rest || rest < trait)
		return;
	scoped_free char *brief =
		must_format("%.*s%s", (int)(trait - name->at - 1), name->at + 1, rest);
	text_truncate(name, 0);
	text_add(name, brief);
}
