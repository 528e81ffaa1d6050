; The start-up. SDCC's own start-up uses paged MOVX, which the chip may lack.

	.module start
	.globl _boot

XBANK = 0x93
CBANK = 0x96

	.area REG_BANK_0 (REL,OVR,DATA)
	.ds 8
	.area DSEG (DATA)
	.area OSEG (OVR,DATA)
	.area ISEG (DATA)
	.area BSEG (BIT)
	.area SSEG
stack:	.ds 1

; The linker places the areas in this order.
	.area HOME (CODE)
	.area HEADER (CODE)
	.area CSEG (CODE)
	.area CONST (CODE)
	.area END (CODE)

	.area HOME
	ljmp	start

	.area CSEG
	.dw	_boot			; behind the header, for tests that hang each stage of the boot
start:	clr	a
	mov	ie, a
	mov	psw, a
	mov	XBANK, a
	mov	CBANK, a
	mov	r0, #0xFF
1$:	mov	@r0, a			; every variable starts as zero
	djnz	r0, 1$
	mov	sp, #stack - 1
	ljmp	_boot
