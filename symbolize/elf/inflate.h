// The compressed forms of debug information that libdw cannot be left to handle.
#pragma once

#include "symbolize/elf/image.h"

// MiniDebugInfo: the xz-compressed ELF file in .gnu_debugdata. NULL if there is none.
struct image *inflate_mini_debug_info(const struct image *image);

// libdw before 0.189 skips zstd sections without a word. It inflates all zlib ones, and takes three
// times as long over each as libdeflate.
bool image_has_compressed_sections(const struct image *image);

// A copy of the image's debug sections with those inflated, and with no link to a dwz file; or NULL
// if one is corrupt.
struct image *inflate_sections(const struct image *image);
