/* What header.asm lays out. The flasher and the Makefile change it after linking. */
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
/* Its address is the image's length. */
extern const __code uint8_t image_end[];
