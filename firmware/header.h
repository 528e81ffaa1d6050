/*
 * The image's header, which header.asm lays out. After linking, the Makefile writes the build's
 * checksum into the name. The flasher sets the fuse, which marks a trial image; see trial.h.
 */
#pragma once

#include "registers.h"

#define HEADER_ADDRESS 3
#define HEADER_LENGTH 27
#define FUSE_IN_HEADER 1
#define FUSE_LENGTH 4

extern const __code uint8_t image_header[HEADER_LENGTH];
extern const __code uint8_t image_fuse[FUSE_LENGTH];
/* The product string, which ends in the build's checksum. */
extern const __code char image_name[];
/* The end of the code, so its address is the code's length. */
extern const __code uint8_t image_end[];
