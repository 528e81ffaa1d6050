; The stub of the hook, which a hooked dock runs first at every start. It lets the host run other
; firmware, a payload, without writing the flash.
;
; The bridge's CPU, an 8051, runs from code RAM, which the boot ROM fills from the flash at
; power-on. No request of the field firmware can write code RAM. So the host stages the payload in
; XDATA, leaves a ticket there that asks for the load, and writes to the register that restarts the
; CPU. XDATA survives that. The stub copies the payload, and leaves a receipt for the host. The host
; has checked that the payload begins with a long jump. If the payload hangs, a power cycle undoes
; the load.
;
;     XDATA                               code RAM
;                                         0000  a jump to the stub, which no load changes
;     1000  the payload  ---- copy ---->  0003  the firmware, up to 4EFF
;     5F00  the ticket                    5000  the stub, which ends by a jump to the firmware
;     5F08  the receipt
;
;     The stub finds             and                                   Its receipt says
;     no ticket                  copies nothing                        NO_TICKET
;     a wrong length or sum      voids the ticket                      REFUSED
;     a good ticket              voids it, and copies the payload      COPIED
;
; In each case it then starts the firmware that is in code RAM.
;
; Docks keep these bytes in flash, and src/flash/ram recognises a hook by them. So never change
; them: add a second stub instead. The stub uses no stack, and no register of a peripheral.

	.module stub

PCON = 0x87			; a register of the CPU
CODE_WRITE = 0x10		; while this bit is set, stores go to code RAM

STAGE = 0x1000			; the payload
MOST_PAGES = 0x4F		; of 256 bytes; as many fit between STAGE and TICKET
TICKET = 0x5F00			; "LOAD", pages, sum, sum of sums, origin
RECEIPT = 0x5F08		; "HOOK", origin, verdict

FROM_FLASH = 0			; the origin: who supplied the running code; 1 is the host
NO_TICKET = 0			; the verdicts, which R7 holds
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

; Stores a byte in code RAM. Nobody knows if CODE_WRITE redirects reads too, so it is set briefly.
	.macro	put_code value
	mov	a, value
	orl	PCON, #CODE_WRITE
	movx	@dptr, a
	anl	PCON, #0xFF - CODE_WRITE
	.endm

	.area	STUB (ABS)
	.org	0x5000			; above the largest payload
	sjmp	check
; src/flash/ram/hook.rs fills these in, and reads them to take the hook out again.
start:	ljmp	0			; the jump that the flashed firmware had at address 0
	.dw	0			; that firmware's length without the hook

check:	mov	r7, #NO_TICKET
	mov	dptr, #TICKET
	expect	0x4C			; "LOAD"
	expect	0x4F
	expect	0x41
	expect	0x44
	sjmp	take

; Writes the receipt, and starts the firmware.
leave:	mov	dptr, #RECEIPT
	put	#0x48			; "HOOK"
	put	#0x4F
	put	#0x4F
	put	#0x4B
; A load overwrites this instruction's constant with the ticket's origin. If a restart reloads the
; flash, the constant comes back with it, so the receipt is true either way.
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
	jc	leave			; unless there are 1 to MOST_PAGES pages

; R2 becomes the sum of the staged bytes, and R3 the sum of those sums. R5 and R4 count the bytes.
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

; Code addresses 0 to 2 keep their jump to the stub, so that it can load the next payload too.
; DPTR is the address in code RAM, and is moved up by STAGE to read each byte.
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

; The stub patches itself: `start` gets the target of the payload's first jump, and `origin` the
; ticket's origin.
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
