#include "symbolize/x86_64/decode.h"

enum {
	MAX_LENGTH = 15
};

// What follows each opcode. m: ModRM. b, w, d: an immediate of 1, 2 or 4 bytes. z: of 2 or 4 by the
// operand size. v: of 2, 4 or 8. B, D, Z: ModRM, then b, d or z. t, T: like B and Z, but only
// `test` has the immediate. o: an address. e: 3 bytes. p: it is a prefix. x: invalid.
static const char one_byte[] = "mmmmbzxxmmmmbzx."
			       "mmmmbzxxmmmmbzxx"
			       "mmmmbzpxmmmmbzpx"
			       "mmmmbzpxmmmmbzpx"
			       "pppppppppppppppp"
			       "................"
			       "xx.mppppzZbB...."
			       "bbbbbbbbbbbbbbbb"
			       "BZxBmmmmmmmmmmmm"
			       "..........x....."
			       "oooo....bz......"
			       "bbbbbbbbvvvvvvvv"
			       "BBw...BZe.w..bx."
			       "mmmmxxx.mmmmmmmm"
			       "bbbbbbbbddxb...."
			       "p.pp..tT......mm";
static const char two_byte[] = "mmmmx.....x.xm.B"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmxxxxmmmmmmmm"
			       "......x..x.xxxxx"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "BBBBmmm.mmmmmmmm"
			       "dddddddddddddddd"
			       "mmmmmmmmmmmmmmmm"
			       "...mBmxx...mBmmm"
			       "mmmmmmmmmmBmmmmm"
			       "mmBmBBBm........"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm";

static uint8_t next_byte(struct cursor *code)
{
	return (uint8_t)cursor_unsigned(code, 1);
}

// AMD's prefix shares its first byte with `pop`.
static char read_xop(struct cursor *code)
{
	unsigned map = next_byte(code) & 0x1f;
	cursor_take(code, 2);
	return (char)(map == 8 ? 'B' : map == 10 ? 'D' : 'm');
}

// Reads the rest of the opcode that starts with `first`, and returns its form.
static char read_opcode(struct cursor *code, uint8_t first, struct instruction *out)
{
	unsigned map = 1;
	out->opcode = OPCODE_OTHER;
	if (first == 0xc5) {
		cursor_take(code, 1);
	} else if (first == 0xc4 || first == 0x62) {
		map = next_byte(code) & 7;
		cursor_take(code, first == 0xc4 ? 1 : 2);
	} else if (first == 0x8f && cursor_left(code) && (code->bytes[code->offset] & 0x1f) >= 8) {
		return read_xop(code);
	} else if (first != 0x0f) {
		out->opcode = first;
		return one_byte[first];
	}
	uint8_t second = next_byte(code);
	if (first == 0x0f && (second == 0x38 || second == 0x3a)) {
		map = second == 0x38 ? 2 : 3;
		cursor_take(code, 1);
	} else if (first == 0x0f) {
		out->opcode = 0x0f00 | second;
	}
	if (map == 1)
		return two_byte[second];
	return map == 3 ? 'B' : 'm';
}

static void read_modrm(struct cursor *code, uint8_t rex, struct instruction *out)
{
	uint8_t modrm = next_byte(code), mode = modrm >> 6, base = modrm & 7;
	out->reg = (modrm >> 3 & 7) | (rex & 4) << 1;
	out->in_memory = mode != 3;
	bool has_sib = out->in_memory && base == X86_SP;
	if (has_sib) {
		uint8_t sib = next_byte(code);
		out->index = (sib >> 3 & 7) | (rex & 2) << 2;
		out->indexed = out->index != X86_SP;
		base = sib & 7;
	}
	out->base = base | (rex & 1) << 3;
	if (mode == 0 && base == X86_BP)
		out->base = has_sib ? X86_NO_REGISTER : X86_RIP;
	if (mode == 1 || mode == 2 || out->base >= X86_RIP)
		out->displacement = cursor_signed(code, mode == 1 ? 1 : 4);
}

static size_t immediate_size(char form, const struct instruction *out, bool narrow,
			     bool short_address)
{
	size_t full = narrow && !out->wide ? 2 : 4;
	bool is_test = (out->reg & 7) < 2;
	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'd':
	case 'D':
		return 4;
	case 'z':
	case 'Z':
		return full;
	case 'v':
		return out->wide ? 8 : full;
	case 'o':
		return short_address ? 4 : 8;
	case 't':
		return is_test;
	case 'T':
		return is_test ? full : 0;
	default:
		return 0;
	}
}

bool x86_decode(struct cursor code, struct instruction *out)
{
	*out = (struct instruction){ 0 };
	size_t start = code.offset;
	uint8_t first, rex = 0;
	bool narrow = false, short_address = false;
	while (one_byte[first = next_byte(&code)] == 'p' && code.offset - start < MAX_LENGTH) {
		rex = (first & 0xf0) == 0x40 ? first : 0;
		narrow |= first == 0x66;
		short_address |= first == 0x67;
		out->repeat |= first == 0xf3;
	}
	out->wide = rex & 8;
	out->base = (first & 7) | (rex & 1) << 3;
	char form = read_opcode(&code, first, out);
	if (strchr("mBDZtT", form)) {
		out->modrm_offset = (uint8_t)(code.offset - start);
		read_modrm(&code, rex, out);
	}
	size_t size = immediate_size(form, out, narrow, short_address);
	out->immediate = size ? cursor_signed(&code, size) : 0;
	out->length = (uint8_t)(code.offset - start);
	return !code.failed && form != 'x' && form != 'p' && out->length <= MAX_LENGTH;
}

enum flow x86_flow(const struct instruction *instruction)
{
	switch (instruction->opcode) {
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
	case 0x0f80 ... 0x0f8f:
		return FLOW_BRANCH;
	case 0xe9:
	case 0xeb:
		return FLOW_JUMP;
	case 0xe8:
		return FLOW_CALL;
	case 0xc2:
	case 0xc3:
		return FLOW_RETURN;
	case 0xcc:
	case 0xf4:
	case 0x0f0b:
		return FLOW_TRAP;
	case 0xff:
		if ((instruction->reg & 7) == 2)
			return FLOW_CALL_INDIRECT;
		return (instruction->reg & 7) == 4 ? FLOW_JUMP_INDIRECT : FLOW_NEXT;
	default:
		return FLOW_NEXT;
	}
}

struct call_before x86_call_before(const uint8_t before[MAX_CALL_BYTES])
{
	struct call_before found = { 0 };
	for (size_t length = 2; length <= MAX_CALL_BYTES; length++) {
		const uint8_t *start = before + MAX_CALL_BYTES - length;
		struct instruction call;
		if ((*start != 0xe8 && *start != 0xff) ||
		    !x86_decode(cursor_over(start, length), &call) || call.length != length)
			continue;
		found.direct |= x86_flow(&call) == FLOW_CALL;
		found.indirect |= x86_flow(&call) == FLOW_CALL_INDIRECT;
		found.offset += x86_flow(&call) == FLOW_CALL ? call.immediate : 0;
	}
	return found;
}
