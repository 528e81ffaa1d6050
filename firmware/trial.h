/*
 * The trial boot. A trial image differs from the permanent one in its fuse, four bytes of the
 * header. Its first act is to program its marker and its fuse to zero in flash. It then fails every
 * check that the ROM could make, so whatever happens next, the following power cycle ends there.
 */
#pragma once

#include "registers.h"

#define TRIAL_NONE 0
#define TRIAL_VOIDED 'V'
#define TRIAL_NOT_VOIDED 'F'

extern __idata uint8_t trial_state;

void trial_void_image(void);
