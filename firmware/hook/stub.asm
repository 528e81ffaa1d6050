; The hook: what a hooked dock runs first at every start. If the host has left a ticket, it copies
; the staged payload over the firmware in code RAM. Then it says what it did, and starts the code.
;
; Docks keep these bytes in flash, and src/flash/ram recognises a hook by them: a changed stub is
; a second stub, beside this one. It uses no stack, and nothing but RAM.

	.module stub

PCON = 0x87
CODE_WRITE = 0x10		; while this bit is set, stores go to code RAM

STAGE = 0x1000			; the payload
MOST_PAGES = 0x4F
TICKET = 0x5F00			; "LOAD", pages, sum, sum of sums, origin
SIGN = 0x5F08			; "HOOK", origin, verdict

FROM_FLASH = 0
NO_TICKET = 0
REFUSED = 1
COPIED = 2

	.macro	expect	letter
	movx	a, @dptr
	cjne	a, #letter, leave
	inc	dptr
	.endm

	.macro	put	value
	mov	a, value
	movx	@dptr, a
	inc	dptr
	.endm

; Loads may follow the bit too, so it is set for the one store.
	.macro	put_code value
	mov	a, value
	orl	PCON, #CODE_WRITE
	movx	@dptr, a
	anl	PCON, #0xFF - CODE_WRITE
	.endm

	.area	STUB (ABS)
	.org	0x5000			; above all that it writes
	sjmp	check
; Hooking fills these in.
start:	ljmp	0			; the jump that the image had at address 0
	.dw	0			; the length that it had

check:	mov	r7, #NO_TICKET
	mov	dptr, #TICKET
	expect	0x4C
	expect	0x4F
	expect	0x41
	expect	0x44
	sjmp	take

leave:	mov	dptr, #SIGN
	put	#0x48
	put	#0x4F
	put	#0x4F
	put	#0x4B
; A load overwrites the operand, so this stays true whether or not a restart keeps code RAM.
origin:	put	#FROM_FLASH
	put	r7
	sjmp	start

take:	mov	r7, #REFUSED
	movx	a, @dptr
	mov	r6, a			; the pages
	mov	dptr, #TICKET
	clr	a
	movx	@dptr, a		; a ticket is used once
	mov	r2, a
	mov	r3, a
	mov	r4, a
	mov	a, r6
	mov	r5, a
	dec	a
	add	a, #0x100 - MOST_PAGES
	jc	leave

	mov	dptr, #STAGE
sum:	movx	a, @dptr
	add	a, r2
	mov	r2, a
	add	a, r3
	mov	r3, a
	inc	dptr
	djnz	r4, sum
	djnz	r5, sum
	mov	dptr, #TICKET + 5
	movx	a, @dptr
	xrl	a, r2
	jnz	leave
	inc	dptr
	movx	a, @dptr
	xrl	a, r3
	jnz	leave

; The first three bytes stay as they are, so that the stub can load the next payload too.
	mov	dptr, #3
copy:	mov	r5, dph
	mov	a, r5
	add	a, #STAGE >> 8
	mov	dph, a
	movx	a, @dptr
	mov	r4, a
	mov	dph, r5
	put_code r4
	inc	dptr
	mov	a, dph
	xrl	a, r6
	jnz	copy

	mov	dptr, #STAGE + 1
	movx	a, @dptr
	mov	r2, a
	inc	dptr
	movx	a, @dptr
	mov	r3, a
	mov	dptr, #TICKET + 7
	movx	a, @dptr
	mov	r4, a
	mov	dptr, #start + 1
	put_code r2
	inc	dptr
	put_code r3
	mov	dptr, #origin + 1
	put_code r4
	mov	r7, #COPIED
	ljmp	leave
