// zydis FILE: decodes the bytes of a file with Zydis and with psamp's decoder, and fails if they
// differ on what moving an instruction rests on. Bytes that Zydis refuses are passed over.
#include <Zydis/Zydis.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "symbolize/x86_64/decode.h"

static bool has_operand_at_rip(const ZydisDecodedInstruction *theirs)
{
	return theirs->attributes & ZYDIS_ATTRIB_HAS_MODRM && theirs->raw.modrm.mod == 0 &&
	       theirs->raw.modrm.rm == 5 && theirs->raw.disp.size == 32;
}

static bool is_relative(const struct instruction *ours)
{
	enum flow flow = x86_flow(ours);
	return flow == FLOW_BRANCH || flow == FLOW_JUMP || flow == FLOW_CALL ||
	       (ours->opcode == 0xc7 && (ours->reg & 7) == 7);
}

static bool agree(const ZydisDecodedInstruction *theirs, const struct instruction *ours)
{
	bool is_at_rip = ours->in_memory && ours->base == X86_RIP;
	bool is_near = theirs->meta.branch_type != ZYDIS_BRANCH_TYPE_FAR;
	return ours->length == theirs->length && is_at_rip == has_operand_at_rip(theirs) &&
	       (!is_at_rip || (ours->modrm_offset + 1 == theirs->raw.disp.offset &&
			       ours->displacement == theirs->raw.disp.value)) &&
	       is_relative(ours) == (bool)theirs->raw.imm[0].is_relative &&
	       (!is_relative(ours) || ours->immediate == theirs->raw.imm[0].value.s) &&
	       (x86_flow(ours) == FLOW_RETURN) ==
		       (theirs->mnemonic == ZYDIS_MNEMONIC_RET && is_near) &&
	       (x86_flow(ours) == FLOW_CALL || x86_flow(ours) == FLOW_CALL_INDIRECT) ==
		       (theirs->mnemonic == ZYDIS_MNEMONIC_CALL && is_near);
}

// Tables among the code decode to anything. Of these, no compiler or kernel-free program has any.
static bool is_foreign(const ZydisDecodedInstruction *theirs)
{
	return theirs->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED ||
	       theirs->encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX ||
	       theirs->meta.isa_ext == ZYDIS_ISA_EXT_KNC ||
	       theirs->meta.isa_ext == ZYDIS_ISA_EXT_KNCE ||
	       theirs->meta.isa_ext == ZYDIS_ISA_EXT_KNCV;
}

int main(int argc, char **argv)
{
	int fd = open(argv[1], O_RDONLY);
	size_t size = (size_t)lseek(fd, 0, SEEK_END), count = 0, differences = 0;
	const uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	for (size_t at = 0; bytes != MAP_FAILED && at < size;) {
		ZydisDecodedInstruction theirs;
		struct instruction ours;
		if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes + at,
								size - at, &theirs)) ||
		    is_foreign(&theirs)) {
			at++;
			continue;
		}
		count++;
		if (!(x86_decode(cursor_over(bytes + at, size - at), &ours) &&
		      agree(&theirs, &ours)) &&
		    differences++ < 20) {
			printf("%s:", ZydisMnemonicGetString(theirs.mnemonic));
			for (size_t i = 0; i < theirs.length; i++)
				printf(" %02x", bytes[at + i]);
			printf("\n");
		}
		at += theirs.length;
	}
	printf("%zu of %zu instructions differ\n", differences, count);
	return differences || count < 1000;
}
