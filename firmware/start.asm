; The image's header and start-up. SDCC's own start-up uses paged MOVX, which the chip may lack.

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

; No interrupt is ever enabled, so the header lies where the vectors would. The flasher relies on
; its layout.
	.area HOME (CODE)
	ljmp	start
	.db	1			; the header's version
_image_fuse::
	.db	0, 0, 0, 0		; "TRY!" in a trial image
_image_name::
	.ascii	"custom usbpci 00000000"
	.db	0, 0
	.dw	_boot			; for tests that hang each stage of the boot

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

	.area CSEG (CODE)
	.area CONST (CODE)
