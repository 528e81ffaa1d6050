; The warm start, which runs ahead of a payload: firmware that the hook has loaded into RAM.
;
; A payload starts after a CPU restart, which leaves the USB controller with its old address and
; state. Firmware that was written only for a cold boot may then stay off the bus.
; This code joins USB in the order that tinygrad's updater uses on real docks:
;
;     tune the USB PHY -> clear the controller -> leave and rejoin the bus -> await the host
;
; Only then does the payload start, because its PCIe set-up could wedge a USB 3 link that has yet
; to train. The loader in src/flash/ram/payload.rs appends this code to the payload, so it is
; never in flash. It must run at any address, and so has no absolute jump or call of its own.

	.module warm

USB_PENDING = 0x9101
HOST_HAS_SPOKEN = 0x02
ENDPOINTS_DONE = 0x9096
TIMER = 0xCC10			; the mode, then command and status, then a 16-bit count
TIMER_EXPIRED = 0x02

; The work is a table of four-byte steps, which the loop at `next` runs. A step's first byte is one
; of these three, or else the step is a `modify`, which starts with a register's address.
FINISH = 0
ACKNOWLEDGE = 1			; write ENDPOINTS_DONE back, unless it is zero
WAIT = 2			; for the timer, or for the bits of USB_PENDING in the second byte

; new = (old & keep) | bits. With nothing to keep, the register is not read.
	.macro	modify	address, keep, bits
	.db	(address) >> 8, (address) & 0xFF, keep, bits
	.endm

	.macro	set	address, value
	modify	address, 0x00, value
	.endm

; Stops, clears and starts the timer, which ticks every 0.5 ms. Then waits for it, or for `events`.
	.macro	wait	milliseconds, events
	set	TIMER+1, 0x04
	set	TIMER+1, 0x02
	modify	TIMER, 0xF8, 0x04
	set	TIMER+2, milliseconds/128
	set	TIMER+3, (milliseconds*2)&0xFF
	set	TIMER+1, 0x01
	.db	WAIT, events, 0, 0
	.endm

	.macro	fetch	register
	clr	a
	movc	a, @a+dptr
	inc	dptr
	mov	register, a
	.endm

	.area	WARM (ABS)
	.org	0
	mov	dptr, #steps		; the loader adds this code's address to bytes 1 and 2
	sjmp	next
finish:	ljmp	0			; the loader puts the payload's start in bytes 6 and 7

; R2 to R5 hold the step, and R6 and R7 the address of the next.
resume:	mov	dph, r6
	mov	dpl, r7
next:	fetch	r2
	fetch	r3
	fetch	r4
	fetch	r5
	mov	r6, dph
	mov	r7, dpl
	mov	a, r2
	jz	finish
	dec	a
	jz	acknowledge
	dec	a
	jz	poll

	mov	dph, r2
	mov	dpl, r3
	mov	a, r4
	jz	store
	movx	a, @dptr
	anl	a, r4
store:	orl	a, r5
	movx	@dptr, a
	sjmp	resume

acknowledge:
	mov	dptr, #ENDPOINTS_DONE
	movx	a, @dptr
	jz	resume
	movx	@dptr, a
	sjmp	resume

poll:	mov	dptr, #USB_PENDING
	movx	a, @dptr
	anl	a, r3
	jnz	resume
	mov	dptr, #TIMER + 1
	movx	a, @dptr
	anl	a, #TIMER_EXPIRED
	jz	poll
	sjmp	resume

steps:	.include "usb-phy.inc"

; Nobody knows which of these steps matter, so none is left out.
	set	0xC8D4, 0x00		; USB DMA

	set	0x9003, 0x00		; endpoint 0
	set	0x9004, 0x00
	set	0x9006, 0x00
	set	0x9092, 0x00
	set	0x9091, 0x1F

	set	0x900B, 0x00		; mass storage, settings and buffer pointers
	set	0x901A, 0x00
	.irp	address, 0x900C, 0x900D, 0x900E, 0x900F, 0x9010, 0x9011, 0x905A, 0x905B, 0x905C, 0x905E
	set	address, 0x00
	.endm

	set	0x9090, 0x80		; address 0

	set	0x9093, 0x0F		; bulk endpoints
	set	0x9094, 0x01
	set	0x9094, 0x08
	.db	ACKNOWLEDGE, 0, 0, 0

	.irp	address, 0x9097, 0x9098, 0x9099, 0x909A, 0x909B, 0x909C, 0x909D
	set	address, 0xFF		; the stock firmware's initial values
	.endm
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

	set	0xCC28, 0x00		; 0 and then 1 makes the host enumerate the dock again
	wait	25, 0
	set	0x9300, 0x04		; an earlier failure of USB 3 must not send the payload to USB 2
	set	0xCC28, 0x01
	wait	25, 0
	wait	500, HOST_HAS_SPOKEN
	.db	FINISH, 0, 0, 0
