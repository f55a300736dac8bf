#include "instrument/literals.h"

#include "core/short_name.h"

enum {
	MAX_NESTING = 32
};

// What the demanglers write that is not spelt out in a mangled name.
static const char invented_words[] =
	"std allocator basic_string basic_istream basic_ostream basic_iostream char_traits operator "
	"new delete sizeof alignof co_await void bool wchar_t char8_t char16_t char32_t signed unsigned "
	"short int long __int128 float double __float128 _Float16 _Float32x _Float64x _Float128x half "
	"bfloat16_t decimal32 decimal64 decimal128 _Complex _Imaginary __vector _Sat _Accum _Fract "
	"const volatile restrict noexcept throw transaction_safe auto decltype nullptr true false this "
	"static_cast dynamic_cast const_cast reinterpret_cast typename template requires friend "
	"anonymous namespace lambda unnamed type default arg parm string literal abi clone non virtual "
	"covariant return thunk to TLS init wrapper function for global constructors destructors "
	"keyed hidden alias transaction initializer module "
	"i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64 str mut dyn fn unsafe extern as "
	"closure shim";

void literals_fini(struct literals *literals)
{
	vec_each(word, literals)
		free(*word);
	vec_fini(literals);
}

static size_t shortest(const struct literals *literals)
{
	size_t length = literals->len ? SIZE_MAX : 0;
	vec_each(word, literals)
		length = MIN(length, strlen(*word));
	return length;
}

// Takes over `other`.
static void keep_better(struct literals *best, struct literals *other)
{
	if (shortest(other) > shortest(best)) {
		struct literals worse = *best;
		*best = *other;
		*other = worse;
	}
	literals_fini(other);
}

static bool may_be_left_out(const char *after)
{
	return after[strspn(after, "+")] && strchr("*?{", after[strspn(after, "+")]);
}

// A number in a template's arguments can end in letters, as in 5ul.
static const char *read_word(const char *at, struct literals *found)
{
	size_t length = 1;
	while (is_word_character(at[length]))
		length++;
	char *word = must_format("%.*s", (int)(length - may_be_left_out(at + length)), at);
	if (strstr(invented_words, word) || !word[strspn(word, "0123456789abcdeful")])
		free(word);
	else
		vec_push(found, word);
	return at + length;
}

static const char *skip_brackets(const char *at)
{
	at += 1 + (at[1] == '^');
	for (at += *at == ']'; *at && *at != ']'; at++)
		if (*at == '[' && at[1] && strchr(":.=", at[1]))
			at = strchr(at + 2, ']') ?: at;
	return at + !!*at;
}

static const char *read_alternatives(const char *at, int depth, struct literals *all);

static const char *read_atom(const char *at, int depth, struct literals *found)
{
	if (is_word_character(*at))
		return read_word(at, found);
	if (*at == '[')
		return skip_brackets(at);
	if (*at == '{')
		return at + strcspn(at, "}");
	if (*at != '(')
		return at + 1 + (*at == '\\' && at[1]);
	at = read_alternatives(at + 1, depth + 1, found);
	at += *at == ')';
	if (may_be_left_out(at))
		literals_fini(found);
	return at;
}

// Up to the group's closing parenthesis.
static const char *read_alternatives(const char *at, int depth, struct literals *all)
{
	for (bool each_has_one = depth < MAX_NESTING;; at++) {
		struct literals best = { 0 };
		while (*at && *at != '|' && (*at != ')' || !depth)) {
			struct literals found = { 0 };
			at = read_atom(at, depth, &found);
			keep_better(&best, &found);
		}
		each_has_one &= best.len > 0;
		vec_each(word, &best)
			vec_push(all, *word);
		vec_fini(&best);
		if (*at == '|')
			continue;
		if (!each_has_one)
			literals_fini(all);
		return at;
	}
}

void literals_init(struct literals *literals, const char *pattern)
{
	*literals = (struct literals){ 0 };
	read_alternatives(pattern, 0, literals);
}

bool literals_allow(const struct literals *literals, const char *mangled)
{
	vec_each(word, literals)
		if (strstr(mangled, *word))
			return true;
	return !literals->len;
}
