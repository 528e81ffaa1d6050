; The loops that move dwords to and from the card, which set the speed of every access. loops.h
; describes what C may call. SDCC passes the first argument, and the result, in DPL and DPH.
;
; The chip's TLP engine sends one dword at a time, and the CPU must load it byte by byte:
;
;     write   DATA <- dword, STATUS <- 07, GO <- 0F, address += 4
;     read                   STATUS <- 07, GO <- 0F, await STATUS bit 1, dword <- DATA, address += 4
;
; The engine's registers are big-endian and USB's data is little-endian, so each dword is reversed
; on its way through the CPU's registers.
;
; All of this is in XDATA, which the CPU reaches only by MOVX through its one data pointer, DPTR.
; The engine's registers share one page, so the loops change only DPL while they stay among them.
;
; A comment that is a bare number gives the clocks so far in that loop, with a MOVX counted as 5.

	.module loops

XBANK = 0x93

ENGINE = 0xB200
; Offsets from ENGINE. The first three are dwords, with their lowest byte at offset 3.
ADDRESS_LOW = 0x18
ADDRESS_HIGH = 0x1C
DATA = 0x20
COMPLETION_STATUS = 0x2A
GO = 0x54
STATUS = 0x96

	.area DSEG (DATA)
_source::		.ds 2
_sink::			.ds 2
_mirror_pages::		.ds 1
_source_step::		.ds 1
_copy_from::		.ds 2
_copy_to::		.ds 2
_copy_from_bank::	.ds 1
_copy_to_bank::		.ds 1

	.area CSEG (CODE)

; Takes the dword at DPTR, little-endian, into A (its top byte), R4, R3 and R2. 26 clocks.
	.macro	fetch_dword
	movx	a, @dptr
	mov	r2, a
	inc	dptr
	movx	a, @dptr
	mov	r3, a
	inc	dptr
	movx	a, @dptr
	mov	r4, a
	inc	dptr
	movx	a, @dptr
	.endm

; Puts A, R4, R3 and R2 at DPTR, in that order. After fetch_dword this swaps the bytes. 26 clocks.
	.macro	put_dword
	movx	@dptr, a
	inc	dptr
	mov	a, r4
	movx	@dptr, a
	inc	dptr
	mov	a, r3
	movx	@dptr, a
	inc	dptr
	mov	a, r2
	movx	@dptr, a
	.endm

; With DPTR at STATUS, clears the flags and sends the TLP. 17 clocks.
	.macro	send
	mov	a, #0x07
	movx	@dptr, a
	mov	dpl, #GO
	mov	a, #0x0F
	movx	@dptr, a
	.endm

; Takes the dword at `source` as fetch_dword does, and moves `source` on.
	.macro	take_dword
	mov	dpl, _source
	mov	dph, _source + 1
	fetch_dword
	inc	dptr
	mov	_source, dpl
	mov	_source + 1, dph
	.endm

	.macro	load_register register
	take_dword
	mov	dptr, #ENGINE + register
	put_dword
	.endm

_tlp_load_address::
	load_register ADDRESS_LOW
	load_register ADDRESS_HIGH
	ret

_tlp_load_data::
	load_register DATA
	ret

; SDCC returns 32 bits in DPL, DPH, B and A, lowest first.
_next_dword::
	take_dword
	mov	dpl, r2
	mov	dph, r3
	mov	b, r4
	ret

; Adds 4 to the address, which the engine does not advance by itself.
_tlp_next_address::
	mov	dptr, #ENGINE + ADDRESS_LOW + 3
	movx	a, @dptr
	add	a, #4
	movx	@dptr, a
	jc	carry
	ret
; With DPTR at a byte of the address that has overflowed, carries into the higher ones. They lie at
; falling offsets, through ADDRESS_LOW and then through ADDRESS_HIGH.
carry:	mov	a, dpl
	cjne	a, #ADDRESS_LOW, 1$
	mov	a, #ADDRESS_HIGH + 4
1$:	cjne	a, #ADDRESS_HIGH, 2$
	ret
2$:	dec	a
	mov	dpl, a
	movx	a, @dptr
	inc	a
	movx	@dptr, a
	jz	carry
	ret

; Posts DPL dwords from `source`, and returns every status flag that it saw. Nobody knows what the
; engine does if writes come faster than the link takes them. So each dword takes as many clocks
; (122) and as many MOVX (12) as in the field firmware, whose pace is known to work.
;
; R0 is the address's lowest byte, R1 the dwords left, R5 the flags so far, and R6 and R7 `source`.
_tlp_post::
	mov	r1, dpl
	mov	r5, #0
	mov	r6, _source
	mov	r7, _source + 1
	mov	dptr, #ENGINE + STATUS
	mov	a, #0x07
	movx	@dptr, a
	mov	dpl, #ADDRESS_LOW + 3
	movx	a, @dptr
	mov	r0, a
post_dword:
	mov	dpl, r6
	mov	dph, r7
	fetch_dword			; 30
	mov	dptr, #ENGINE + DATA
	put_dword			; 59
	mov	dpl, #STATUS
	movx	a, @dptr
	orl	a, r5
	mov	r5, a			; 69
	send				; 86
	mov	a, r6
	add	a, _source_step
	mov	r6, a
	clr	a
	addc	a, r7
	mov	r7, a			; 93
	mov	dpl, #ADDRESS_LOW + 3
	mov	a, r0
	add	a, #4
	mov	r0, a
	movx	@dptr, a		; 105
	jnc	post_pause		; 108
	lcall	carry
post_pause:
	.rept	10
	nop
	.endm				; 118
	djnz	r1, post_dword		; 122
	mov	_source, r6
	mov	_source + 1, r7
	mov	dpl, #STATUS
	movx	a, @dptr
	orl	a, r5
	mov	dpl, a
	ret

; Collects the completions of DPL reads, of which the caller has sent the first. Each next read is
; sent as early as possible: storing a result and working out the next address happen while that
; read is under way. Only the address's lowest byte is advanced, so it must not overflow.
;
; After 128 looks without a completion, or at a bad one, this returns the number of dwords left.
; The caller then waits under a timer. R0 is the next address's lowest byte, and R1 the dwords left.
_tlp_collect::
	mov	r1, dpl
	mov	dptr, #ENGINE + ADDRESS_LOW + 3
	movx	a, @dptr
	mov	r0, a
await:	mov	a, r0
	add	a, #4
	mov	r0, a
	mov	r6, #16
	mov	dptr, #ENGINE + STATUS
look:	.rept	8
	movx	a, @dptr
	jb	acc.1, completed	; 10
	.endm
	djnz	r6, look
leave:	mov	dpl, r1
	ret
completed:
	mov	dpl, #COMPLETION_STATUS
	movx	a, @dptr
	anl	a, #0xE0		; the completion's status, which is 0 for success
	jnz	leave			; 24
	mov	dpl, #DATA
	fetch_dword
	mov	r5, a			; 54
	djnz	r1, request		; 58
	lcall	store
	sjmp	leave
request:
	mov	dpl, #ADDRESS_LOW + 3
	mov	a, r0
	movx	@dptr, a		; 67
	mov	dpl, #STATUS
	send				; 87
	lcall	store
	ljmp	await

; Stores R5, R4, R3 and R2 at `sink`, and again `mirror_pages` further on unless that is 0. `sink`
; is a multiple of 4, so a dword never crosses a page.
store:	mov	dpl, _sink
	mov	dph, _sink + 1
	mov	a, r5
	put_dword
	mov	a, _mirror_pages
	jz	1$
	add	a, dph
	mov	dph, a
	mov	dpl, _sink
	mov	a, r5
	put_dword
1$:	mov	a, _sink
	add	a, #4
	mov	_sink, a
	jnc	2$
	inc	_sink + 1
2$:	ret

; Copies DPH:DPL bytes. It goes byte by byte if a bank other than 0 or a partial dword is involved.
_copy_xdata::
	mov	r6, dpl
	mov	r7, dph
	mov	a, r6
	anl	a, #3
	orl	a, _copy_from_bank
	orl	a, _copy_to_bank
	jz	copy_dwords
	mov	a, r6
	jz	1$
	inc	r7			; DJNZ counts the partial page as one too
1$:	mov	a, r7
	jz	3$
2$:	mov	dpl, _copy_from
	mov	dph, _copy_from + 1
	mov	XBANK, _copy_from_bank
	movx	a, @dptr
	inc	dptr
	mov	_copy_from, dpl
	mov	_copy_from + 1, dph
	mov	dpl, _copy_to
	mov	dph, _copy_to + 1
	mov	XBANK, _copy_to_bank
	movx	@dptr, a
	inc	dptr
	mov	_copy_to, dpl
	mov	_copy_to + 1, dph
	djnz	r6, 2$
	djnz	r7, 2$
3$:	clr	a
	mov	XBANK, a
	mov	_copy_from_bank, a
	mov	_copy_to_bank, a
	ret

; Switching DPTR between the two sides is most of a copy's cost, so this moves a dword at a time.
copy_dwords:
	mov	r0, _copy_from
	mov	r1, _copy_from + 1
	sjmp	2$
1$:	mov	dpl, r0
	mov	dph, r1
	fetch_dword
	inc	dptr
	mov	r0, dpl
	mov	r1, dph
	mov	dpl, _copy_to
	mov	dph, _copy_to + 1
	xch	a, r2
	movx	@dptr, a
	.irp	byte, r3, r4, r2
	inc	dptr
	mov	a, byte
	movx	@dptr, a
	.endm
	inc	dptr
	mov	_copy_to, dpl
	mov	_copy_to + 1, dph
2$:	mov	a, r6
	add	a, #-4
	mov	r6, a
	jc	1$
	dec	r7
	cjne	r7, #0xFF, 1$
	ret
