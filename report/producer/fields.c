#include "report/producer/fields.h"

enum {
	WIRE_VARINT,
	WIRE_FIXED64,
	WIRE_BYTES,
	WIRE_FIXED32 = 5,
};

bool field_next(struct cursor *message, struct field *field)
{
	if (!cursor_left(message))
		return false;
	uint64_t tag = cursor_uleb(message), wire = tag & 7;
	*field = (struct field){ .number = tag >> 3 };
	if (wire == WIRE_VARINT) {
		field->value = cursor_uleb(message);
	} else if (wire == WIRE_FIXED64 || wire == WIRE_FIXED32) {
		field->value = cursor_unsigned(message, wire == WIRE_FIXED64 ? 8 : 4);
	} else if (wire == WIRE_BYTES) {
		uint64_t size = cursor_uleb(message);
		field->bytes = cursor_over(cursor_take(message, size), size);
	} else {
		message->failed = true;
	}
	return !message->failed;
}

struct field field_find(struct cursor message, uint64_t number)
{
	struct field found = { 0 };
	for (struct field field; field_next(&message, &field);)
		if (field.number == number)
			found = field;
	return found;
}

bool field_is_text(struct field field, const char *text)
{
	return field.bytes.bytes && field.bytes.size == strlen(text) &&
	       memcmp(field.bytes.bytes, text, field.bytes.size) == 0;
}
