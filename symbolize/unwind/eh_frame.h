// Finds the .eh_frame entry (FDE) for an address: through .eh_frame_hdr, or, since `gcc -static`
// writes none, through an index of our own. libdw would scan instead, at 420 ms and 80 MB for a
// million entries against 17 ms and 8 MB. Read-only once built.
#pragma once

#include "core/text.h"
#include "core/vec.h"
#include "symbolize/elf/image.h"

struct eh_frame {
	const struct image *image;
	struct cursor bytes;
	uint64_t vaddr;
	uint64_t header_vaddr;
	const uint8_t *header_table; // NULL without a usable .eh_frame_hdr
	uint64_t *index;	     // (start - low_vaddr) << 32 | offset
	size_t count;
};

struct fde {
	uint64_t start, end;
	size_t offset, size, cie_offset, cie_size;
};

// Finds the tables, at no cost. eh_frame_build_index() must follow before any lookup.
void eh_frame_init(struct eh_frame *frame, const struct image *image);
void eh_frame_build_index(struct eh_frame *frame);
void eh_frame_fini(struct eh_frame *frame);

bool eh_frame_find(const struct eh_frame *frame, uint64_t vaddr, struct fde *fde);

// By rank in address order, below `count`.
bool eh_frame_at(const struct eh_frame *frame, size_t rank, struct fde *fde);

// Whether the entry that the index has for that address cannot be read.
bool eh_frame_is_damaged_at(const struct eh_frame *frame, uint64_t vaddr);

// An exception in that stretch of code goes on at `pad`.
struct landing {
	uint64_t start, end, pad;
};

struct landings {
	struct landing *at;
	size_t len, cap;
};

// Adds those of the entry's exception table. False if that cannot be read.
bool eh_frame_landings(const struct eh_frame *frame, const struct fde *fde, struct landings *out);

// libdw has no call that decodes a chosen entry. This writes an ELF file that holds only that one.
void eh_frame_extract(const struct eh_frame *frame, const struct fde *fde, struct text *elf);
