; The first code to run: it clears the CPU's state and calls boot(). It replaces SDCC's own
; start-up, which uses paged MOVX, an instruction that the chip may lack. So no variable can have
; an initial value other than zero.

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
	.dw	_boot			; lets tests find boot(), to hang each of its stages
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
