#include "symbolize/runtimes/python/locals.h"

#include <inttypes.h>

#include "symbolize/runtimes/python/study.h"

enum {
	MAX_ITEMS = 4,
	MAX_STRING_COLUMNS = 80,
	MAX_FRAMES_WITH_LOCALS = 32
};

static void add_string(struct python *python, uint64_t object, struct text *out)
{
	scoped_text value = { 0 };
	object_string(python, object, &value);
	text_char(out, '\'');
	text_printable_cut(out, text_string(&value), MAX_STRING_COLUMNS);
	text_char(out, '\'');
}

// The length is in digits of 30 bits, with the sign in its own sign, and from 3.12 in two low bits.
static void add_integer(struct python *python, uint64_t object, struct text *out)
{
	int64_t size = (int64_t)peek_content(python, object);
	bool is_negative = python->at.minor < 12 ? size < 0 : (size & 3) == 2;
	uint64_t digits = python->at.minor >= 12 ? (uint64_t)size >> 3
			  : is_negative		 ? -(uint64_t)size
						 : (uint64_t)size;
	unsigned __int128 value = 0;
	for (int64_t i = digits <= 3 ? (int64_t)digits : 0; i--;)
		value = value << 30 |
			peek_number(python, object, python->at.object_size + 8 + 4 * i, 4);
	if (digits > 3 || value >> 64)
		text_add(out, "<a large int>");
	else
		text_printf(out, "%s%" PRIu64, is_negative ? "-" : "", (uint64_t)value);
}

// With the fewest digits that give the same number back.
static void add_float(struct python *python, uint64_t object, struct text *out)
{
	double value = 0;
	peek(python, object + (uint64_t)python->at.object_size, &value, sizeof(value));
	char digits[40];
	for (int precision = 15; precision <= 17; precision++) {
		format_array(digits, "%.*g", precision, value);
		if (strtod(digits, NULL) == value)
			break;
	}
	text_printf(out, "%s%s", digits, digits[strspn(digits, "-0123456789")] ? "" : ".0");
}

static void add_scalar(struct python *python, uint64_t object, struct text *out)
{
	struct type_name type = object_type_name(python, object);
	uint64_t length = same_string(type.text, "bytes") ? peek_content(python, object)
							  : object_length(python, object);
	if (same_string(type.text, "NoneType"))
		text_add(out, "None");
	else if (same_string(type.text, "bool"))
		text_add(out, object_integer(python, object) ? "True" : "False");
	else if (same_string(type.text, "int"))
		add_integer(python, object, out);
	else if (same_string(type.text, "float"))
		add_float(python, object, out);
	else if (same_string(type.text, "str"))
		add_string(python, object, out);
	else if (length)
		text_printf(out, "<%s of %" PRIu64 ">", type.text, length);
	else
		text_printf(out, "<%s at 0x%" PRIx64 ">", type.text, object);
}

static void add_value(struct python *python, uint64_t object, struct text *out)
{
	struct type_name type = object_type_name(python, object);
	const char *brackets = same_string(type.text, "list")	 ? "[]"
			       : same_string(type.text, "tuple") ? "()"
			       : same_string(type.text, "dict")	 ? "{}"
								 : NULL;
	if (!brackets) {
		add_scalar(python, object, out);
		return;
	}
	scoped_vec struct objects values = { 0 };
	object_list(python, object, MAX_ITEMS, &values);
	struct items items = dict_items(python, object);
	text_char(out, brackets[0]);
	vec_each(value, &values) {
		text_add(out, value > values.at ? ", " : "");
		if (items_next(python, &items)) {
			add_scalar(python, items.key, out);
			text_add(out, ": ");
		}
		add_scalar(python, *value, out);
	}
	if (object_length(python, object) > values.len)
		text_printf(out, ", and %" PRIu64 " more",
			    object_length(python, object) - values.len);
	text_char(out, brackets[1]);
}

void python_list_locals(struct thread_view *thread, const struct local_visitor *visitor)
{
	// The frames of a thread that runs are gone by now.
	if (!interpreter_runs_in(thread) || !state_is_blocked(thread->state))
		return;
	struct python *python = interpreter_of(thread->process);
	const struct python_calls *calls = study_calls(thread);
	peek_afresh(python);
	size_t left = MAX_FRAMES_WITH_LOCALS;
	vec_each(call, calls) {
		scoped_vec struct variables variables = { 0 };
		scoped_text function = { 0 };
		if (call->is_standard || !left)
			continue;
		left--;
		object_string(python, peek_word(python, call->link.code, python->at.code_name),
			      &function);
		call_list_variables(python, call, &variables);
		vec_each(variable, &variables) {
			scoped_text name = { 0 }, value = { 0 };
			object_string(python, variable->name, &name);
			add_value(python, variable->value, &value);
			visitor->visit(&(struct local){ (int)(call - calls->at), function.at,
							name.at, value.at },
				       visitor->context);
		}
	}
}
