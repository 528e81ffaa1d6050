; The image's header. No interrupt is ever enabled, so it lies where the vectors would, behind the
; jump at address 0. The flasher relies on its layout.

	.module header

	.area HEADER (CODE)
_image_header::
	.db	1			; the header's version
_image_fuse::
	.db	0, 0, 0, 0		; "TRY!" in a trial image
_image_name::
	.ascii	"custom usbpci 00000000"
	.db	0, 0

	.area END (CODE)
_image_end::
