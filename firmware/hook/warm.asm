; Runs ahead of a payload that was written only for a cold boot. A restart leaves the USB
; controller as it was, and such firmware then stays off the bus. This is the sequence with which
; tinygrad's bootstub starts it again. The code runs at any address, and is never in flash.

	.module warm

	.macro	set	address, value
	mov	dptr, #address
	mov	a, #value
	movx	@dptr, a
	.endm

	.macro	fill	address, count, value, ?next
	mov	dptr, #address
	mov	a, #value
	mov	r7, #count
next:	movx	@dptr, a
	inc	dptr
	djnz	r7, next
	.endm

	.macro	modify	address, keep, bits
	mov	dptr, #address
	movx	a, @dptr
	anl	a, #keep
	orl	a, #bits
	movx	@dptr, a
	.endm

	.macro	wait_25_ms ?poll
	set	0xCC11, 0x04
	set	0xCC11, 0x02
	modify	0xCC10, 0xF8, 0x04	; ticks of 0.5 ms
	set	0xCC12, 0
	set	0xCC13, 50
	set	0xCC11, 0x01
poll:	movx	a, @dptr
	jnb	acc.1, poll
	.endm

	.area	WARM (ABS)
	.org	0
	set	0xC8D4, 0x00		; USB DMA

	fill	0x9003, 2, 0x00		; endpoint 0
	set	0x9006, 0x00
	set	0x9092, 0x00
	set	0x9091, 0x1F

	set	0x900B, 0x00		; mass storage, settings and buffer pointers
	set	0x901A, 0x00
	fill	0x900C, 6, 0x00
	fill	0x905A, 3, 0x00
	set	0x905E, 0x00

	set	0x9090, 0x80		; address 0

	set	0x9093, 0x0F		; bulk endpoints
	set	0x9094, 0x01
	set	0x9094, 0x08
	mov	dptr, #0x9096
	movx	a, @dptr
	jz	events
	movx	@dptr, a

events:	fill	0x9097, 7, 0xFF
	set	0x909E, 0x03
	set	0x90E2, 0x01

	modify	0x92C2, 0xBF, 0x00	; as at a cold boot
	set	0xC800, 0x01
	set	0x9002, 0xE0
	set	0x9005, 0xF0
	set	0x9010, 0x00
	set	0x905E, 0x00
	set	0x9303, 0x33

	set	0xCC30, 0x01		; try USB 3 again
	modify	0x91C0, 0xFF, 0x01
	modify	0x91C0, 0xFE, 0x00

	set	0xCC28, 0x00		; the host enumerates again
	wait_25_ms
	set	0xCC28, 0x01
	wait_25_ms

	ljmp	0			; loading fills in the payload's own start
