#include "symbolize/unwind/eh_frame.h"

#include <dwarf.h>

#include "core/sort.h"
#include "core/vec.h"

// `base_vaddr` is the address of the cursor's first byte.
static uint64_t read_pointer(struct cursor *in, uint8_t encoding, uint64_t base_vaddr)
{
	static const uint8_t sizes[8] = { [DW_EH_PE_absptr] = 8,
					  [DW_EH_PE_udata2] = 2,
					  [DW_EH_PE_udata4] = 4,
					  [DW_EH_PE_udata8] = 8 };
	uint64_t origin = (encoding & 0x70) == DW_EH_PE_pcrel ? base_vaddr + in->offset : 0;
	size_t size = sizes[encoding & 7];
	if (!size)
		return origin + cursor_uleb(in);
	return origin + (encoding & DW_EH_PE_signed ? (uint64_t)cursor_signed(in, size)
						    : cursor_unsigned(in, size));
}

// A cursor over the section that stands after the record's length and stops at its end.
static struct cursor record_at(const struct eh_frame *frame, size_t offset)
{
	struct cursor in = frame->bytes;
	in.offset = offset;
	uint64_t length = cursor_unsigned(&in, 4);
	if (length < 4 || length > cursor_left(&in))
		in.failed = true;
	else
		in.size = in.offset + length;
	return in;
}

struct cie {
	size_t offset, size;		  // size is 0 if it could not be read
	uint8_t encoding, table_encoding; // of addresses, and of that of the exception table
};

static struct cie read_cie(const struct eh_frame *frame, size_t offset)
{
	struct cie cie = { offset, .encoding = DW_EH_PE_absptr, .table_encoding = DW_EH_PE_omit };
	struct cursor in = record_at(frame, offset);
	uint64_t id = cursor_unsigned(&in, 4), version = cursor_unsigned(&in, 1);
	const char *augmentation = cursor_string(&in);
	if (id != 0 || !augmentation)
		return cie;
	cursor_uleb(&in);					   // code alignment
	cursor_uleb(&in);					   // data alignment
	version == 1 ? cursor_unsigned(&in, 1) : cursor_uleb(&in); // return address column
	for (const char *letter = augmentation; *letter; letter++) {
		if (*letter == 'z')
			cursor_uleb(&in);
		else if (*letter == 'R')
			cie.encoding = (uint8_t)cursor_unsigned(&in, 1);
		else if (*letter == 'L')
			cie.table_encoding = (uint8_t)cursor_unsigned(&in, 1);
		else if (*letter == 'P')
			read_pointer(&in, (uint8_t)cursor_unsigned(&in, 1), 0);
	}
	cie.size = in.failed ? 0 : in.size - offset;
	return cie;
}

// *cie caches the last CIE read.
static bool read_fde(const struct eh_frame *frame, size_t offset, struct cie *cie, struct fde *fde)
{
	struct cursor in = record_at(frame, offset);
	uint64_t back = cursor_unsigned(&in, 4);
	if (back == 0 || back > offset + 4)
		return false;
	if (!cie->size || cie->offset != offset + 4 - back)
		*cie = read_cie(frame, offset + 4 - back);
	*fde = (struct fde){ .offset = offset,
			     .size = in.size - offset,
			     .cie_offset = cie->offset,
			     .cie_size = cie->size };
	fde->start = read_pointer(&in, cie->encoding, frame->vaddr);
	fde->end = fde->start + read_pointer(&in, cie->encoding & 0x0f, 0);
	return cie->size && !in.failed && fde->end > fde->start;
}

static void read_header(struct eh_frame *frame, const Elf64_Phdr *segment)
{
	struct cursor in = image_range(frame->image, segment->p_offset, segment->p_filesz);
	const uint8_t *encodings = cursor_take(&in, 4);
	if (!encodings || encodings[0] != 1)
		return;
	frame->header_vaddr = segment->p_vaddr;
	frame->vaddr = read_pointer(&in, encodings[1], segment->p_vaddr);
	frame->bytes = image_at_vaddr(frame->image, frame->vaddr);
	if (encodings[2] != DW_EH_PE_udata4 || encodings[3] != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return;
	size_t count = cursor_unsigned(&in, 4);
	frame->header_table = cursor_take(&in, count * 8);
	frame->count = frame->header_table ? count : 0;
}

void eh_frame_init(struct eh_frame *frame, const struct image *image)
{
	*frame = (struct eh_frame){ .image = image };
	const Elf64_Phdr *segment = image_segment(image, PT_GNU_EH_FRAME);
	if (segment)
		read_header(frame, segment);
	const Elf64_Shdr *section = image_section(image, ".eh_frame");
	if (section) {
		frame->bytes = image_section_bytes(image, section);
		frame->vaddr = section->sh_addr;
	}
}

// Nearly every entry has the CIE of the one before, and that the usual encoding. Reading those
// directly is four times faster. Returns the record's size, or 0 to leave it to read_fde().
static size_t read_plain_fde(const struct eh_frame *frame, size_t offset, const struct cie *cie,
			     struct fde *fde)
{
	struct {
		uint32_t length, back;
		int32_t start, size;
	} head;
	if (!cie->size || cie->encoding != (DW_EH_PE_pcrel | DW_EH_PE_sdata4) ||
	    frame->bytes.size - offset < sizeof(head))
		return 0;
	memcpy(&head, frame->bytes.bytes + offset, sizeof(head));
	fde->start = frame->vaddr + offset + 8 + (uint64_t)head.start;
	bool is_plain = head.length >= 12 && head.length <= frame->bytes.size - offset - 4 &&
			head.back == offset + 4 - cie->offset && head.size > 0;
	return is_plain ? 4 + (size_t)head.length : 0;
}

void eh_frame_build_index(struct eh_frame *frame)
{
	if (frame->header_table || frame->index)
		return;
	// A record has at least its length and its id.
	uint64_t *index = sort_items_new(frame->bytes.size / 8 + 1);
	size_t count = 0;
	struct cie cie = { 0 };
	for (size_t offset = 0; offset <= UINT32_MAX;) {
		struct fde fde;
		size_t size = read_plain_fde(frame, offset, &cie, &fde);
		struct cursor record =
			size ? (struct cursor){ .size = offset + size } : record_at(frame, offset);
		if (record.failed)
			break;
		if ((size || read_fde(frame, offset, &cie, &fde)) &&
		    fde.start - frame->image->low_vaddr <= UINT32_MAX)
			index[count++] = (fde.start - frame->image->low_vaddr) << 32 | offset;
		offset = record.size;
	}
	image_forget(frame->bytes);
	sort_by_high_half(index, count);
	frame->index = index;
	frame->count = count;
}

void eh_frame_fini(struct eh_frame *frame)
{
	free(frame->index);
	*frame = (struct eh_frame){ 0 };
}

static uint64_t entry_start(const struct eh_frame *frame, size_t i, size_t *offset)
{
	if (!frame->header_table) {
		*offset = (uint32_t)frame->index[i];
		return frame->image->low_vaddr + (frame->index[i] >> 32);
	}
	int32_t entry[2];
	memcpy(entry, frame->header_table + i * sizeof(entry), sizeof(entry));
	*offset = frame->header_vaddr + (uint64_t)entry[1] - frame->vaddr;
	return frame->header_vaddr + (uint64_t)entry[0];
}

// Finds the last entry that starts at or below vaddr.
static bool find_entry(const struct eh_frame *frame, uint64_t vaddr, size_t *offset)
{
	size_t low = 0, high = frame->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (entry_start(frame, middle, offset) <= vaddr)
			low = middle + 1;
		else
			high = middle;
	}
	if (low)
		entry_start(frame, low - 1, offset);
	return low > 0;
}

bool eh_frame_find(const struct eh_frame *frame, uint64_t vaddr, struct fde *fde)
{
	size_t offset;
	struct cie cie = { 0 };
	return find_entry(frame, vaddr, &offset) && read_fde(frame, offset, &cie, fde) &&
	       vaddr >= fde->start && vaddr < fde->end;
}

bool eh_frame_at(const struct eh_frame *frame, size_t rank, struct fde *fde)
{
	size_t offset;
	entry_start(frame, rank, &offset);
	return read_fde(frame, offset, &(struct cie){ 0 }, fde);
}

bool eh_frame_is_damaged_at(const struct eh_frame *frame, uint64_t vaddr)
{
	size_t offset;
	struct cie cie = { 0 };
	struct fde fde;
	return find_entry(frame, vaddr, &offset) && !read_fde(frame, offset, &cie, &fde) &&
	       !cie.size;
}

// The address of the entry's exception table, or 0.
static uint64_t exception_table(const struct eh_frame *frame, const struct fde *fde)
{
	struct cie cie = read_cie(frame, fde->cie_offset);
	if (cie.table_encoding == DW_EH_PE_omit)
		return 0;
	struct cursor in = record_at(frame, fde->offset);
	cursor_take(&in, 4);
	read_pointer(&in, cie.encoding, 0);
	read_pointer(&in, cie.encoding, 0);
	cursor_uleb(&in);
	struct cursor ahead = in;
	return read_pointer(&ahead, cie.table_encoding & 0x0f, 0)
		       ? read_pointer(&in, cie.table_encoding, frame->vaddr)
		       : 0;
}

bool eh_frame_landings(const struct eh_frame *frame, const struct fde *fde, struct landings *out)
{
	uint64_t table = exception_table(frame, fde);
	if (!table)
		return true;
	struct cursor in = image_at_vaddr(frame->image, table);
	uint8_t encoding = (uint8_t)cursor_unsigned(&in, 1);
	uint64_t base = encoding == DW_EH_PE_omit ? fde->start : read_pointer(&in, encoding, table);
	if (cursor_unsigned(&in, 1) != DW_EH_PE_omit)
		cursor_uleb(&in); // where the types are
	encoding = (uint8_t)cursor_unsigned(&in, 1);
	uint64_t size = cursor_uleb(&in);
	for (size_t first = in.offset; !in.failed && in.offset - first < size; cursor_uleb(&in)) {
		uint64_t start = fde->start + read_pointer(&in, encoding, 0);
		uint64_t length = read_pointer(&in, encoding, 0);
		uint64_t pad = read_pointer(&in, encoding, 0);
		if (pad)
			vec_push(out, { start, start + length, base + pad });
	}
	return !in.failed;
}

void eh_frame_extract(const struct eh_frame *frame, const struct fde *fde, struct text *elf)
{
	struct headers {
		Elf64_Ehdr file;
		Elf64_Shdr sections[3];
		char names[16];
	} headers = { .file = frame->image->header, .names = "\0.eh_frame" };
	headers.file.e_phoff = headers.file.e_phnum = 0;
	headers.file.e_shoff = offsetof(struct headers, sections);
	headers.file.e_shentsize = sizeof(Elf64_Shdr);
	headers.file.e_shnum = 3;
	headers.file.e_shstrndx = 1;
	headers.sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					    .sh_offset = offsetof(struct headers, names),
					    .sh_size = sizeof(headers.names) };
	// The entry keeps its address, so that its relative pointers hold. Its CIE moves up to it.
	headers.sections[2] = (Elf64_Shdr){
		.sh_name = 1,
		.sh_type = SHT_PROGBITS,
		.sh_addr = frame->vaddr + fde->offset - fde->cie_size,
		.sh_offset = sizeof(headers),
		.sh_size = fde->cie_size + fde->size,
	};
	text_truncate(elf, 0);
	text_bytes(elf, &headers, sizeof(headers));
	text_bytes(elf, frame->bytes.bytes + fde->cie_offset, fde->cie_size);
	text_bytes(elf, frame->bytes.bytes + fde->offset, fde->size);
	uint32_t back = (uint32_t)fde->cie_size + 4;
	memcpy(elf->at + sizeof(headers) + fde->cie_size + 4, &back, sizeof(back));
}
