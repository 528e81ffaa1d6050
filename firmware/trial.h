/*
 * The trial boot. A trial image differs from the permanent one in its fuse, four bytes of the
 * header. Its first act is to program them to zero in flash. That breaks the sum and the CRC, so
 * whatever happens next, the following power cycle ends in the ROM.
 */
#pragma once

#include "registers.h"

#define TRIAL_NONE 0
#define TRIAL_PENDING 'T'
#define TRIAL_VOIDED 'V'
#define TRIAL_NOT_VOIDED 'F'

extern const volatile __code uint8_t image_fuse[4];
#define trial_state() image_fuse[0]

void trial_void_image(void);
