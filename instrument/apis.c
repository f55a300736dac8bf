#include "instrument/apis.h"

#include <ctype.h>

#include "instrument/imports.h"

bool api_is_in(const struct trace_options *options, const struct image *image)
{
	return options->apis & API_HIP && image_exported_symbol(image, "__hipRegisterFatBinary") &&
	       image_exported_symbol(image, "hipMalloc");
}

// A few are exported as C++ functions. A header may turn a name into one with a version, such as
// hipGetDevicePropertiesR0600, or into one with _spt, for a stream of each thread's own.
bool api_call_name(const char *symbol, struct text *out)
{
	char *name = (char *)symbol;
	size_t length =
		starts_with(symbol, "_Z") ? strtoul(symbol + 2, &name, 10) : strcspn(symbol, "@");
	if (!starts_with(name, "hip") || !isupper((unsigned char)name[3]) ||
	    strnlen(name, length) < length || length < 4 ||
	    (name != symbol && !memmem(name, length, "ModuleLaunchKernel", 18)))
		return false;
	if (length > 8 && strncmp(name + length - 4, "_spt", 4) == 0)
		length -= 4;
	if (length > 8 && name[length - 5] == 'R' && strspn(name + length - 4, "0123456789") >= 4)
		length -= 5;
	text_bytes(out, name, length);
	return !strchr(symbol, '.') || strchr(symbol, '@');
}

// lea, with a 64-bit register and an address that counts from the next instruction.
static void visit_loads(struct cursor code, uint64_t vaddr, void (*visit)(uint64_t, void *),
			void *context)
{
	enum {
		LEA_BYTES = 7
	};
	for (size_t at = 0; at + LEA_BYTES <= code.size; at++) {
		const uint8_t *bytes = code.bytes + at;
		int32_t distance;
		if (bytes[1] != 0x8d || (bytes[0] & 0xfb) != 0x48 || (bytes[2] & 0xc7) != 0x05)
			continue;
		memcpy(&distance, bytes + 3, sizeof(distance));
		visit(vaddr + at + LEA_BYTES + (uint64_t)distance, context);
	}
}

void api_each_taken_address(const struct image *image, void (*visit)(uint64_t vaddr, void *context),
			    void *context)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			visit_loads(image_range(image, segment->p_offset, segment->p_filesz),
				    segment->p_vaddr, visit, context);
	}
	struct code_range table = section_range(image, ".rela.dyn");
	struct cursor entries = image_at_vaddr(image, table.start);
	entries.size = MIN(entries.size, table.end - table.start);
	for (const uint8_t *bytes; (bytes = cursor_take(&entries, sizeof(Elf64_Rela)));) {
		Elf64_Rela entry;
		memcpy(&entry, bytes, sizeof(entry));
		if (ELF64_R_TYPE(entry.r_info) == R_X86_64_RELATIVE)
			visit((uint64_t)entry.r_addend, context);
	}
}
