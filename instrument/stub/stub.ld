/* The stub is copied as bytes, to any address, so it may have neither variables nor relocations. */
ENTRY(head)
SECTIONS
{
	.text 0 : { KEEP(*(.head)) *(.text .text.* .rodata .rodata.*) }
	.data : { *(.data .data.* .bss .bss.* COMMON .got .rela.*) }
	/DISCARD/ : { *(.eh_frame .comment .note.*) }
}
ASSERT(SIZEOF(.data) == 0, "the stub has a variable or a relocation")
