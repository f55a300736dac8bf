#include "report/formats/protobuf.h"

#include "core/base.h"

enum {
	WIRE_VARINT,
	WIRE_FIXED64,
	WIRE_BYTES,
	MAX_VARINT_BYTES = 10,
};

static size_t encode(char *bytes, uint64_t value)
{
	size_t size = 0;
	for (; value >= 0x80; value >>= 7)
		bytes[size++] = (char)(value | 0x80);
	bytes[size] = (char)value;
	return size + 1;
}

void proto_varint(struct text *out, uint64_t value)
{
	text_commit(out, encode(text_room(out, MAX_VARINT_BYTES), value));
}

void proto_integer(struct text *out, int field, int64_t value)
{
	proto_varint(out, (uint64_t)field << 3 | WIRE_VARINT);
	proto_varint(out, (uint64_t)value);
}

void proto_fixed64(struct text *out, int field, uint64_t value)
{
	proto_varint(out, (uint64_t)field << 3 | WIRE_FIXED64);
	text_bytes(out, &value, sizeof(value));
}

void proto_string(struct text *out, int field, const char *value)
{
	size_t opened = proto_open(out, field);
	text_printable(out, value ?: "");
	proto_close(out, opened);
}

// It leaves one byte for the length, which is nearly always enough.
size_t proto_open(struct text *out, int field)
{
	proto_varint(out, (uint64_t)field << 3 | WIRE_BYTES);
	text_char(out, 0);
	return out->len;
}

void proto_close(struct text *out, size_t opened)
{
	char length[MAX_VARINT_BYTES];
	size_t size = out->len - opened, more = encode(length, size) - 1;
	if (more) {
		text_room(out, more);
		memmove(out->at + opened + more, out->at + opened, size);
		text_commit(out, more);
	}
	memcpy(out->at + opened - 1, length, more + 1);
}
