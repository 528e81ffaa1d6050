/*
 * The trial boot, which gives a way back from firmware that hangs.
 *
 * A trial image differs from the permanent one only in its fuse, four bytes of the header. Its
 * first act is to void its own copy in flash, by programming its end marker and its fuse to zero.
 * That copy then fails every check that the boot ROM could make. So whatever happens next, the
 * following power cycle ends in the ROM, which takes a new image over USB.
 */
#pragma once

#include "registers.h"

#define TRIAL_NONE 0 /* this image is permanent */
#define TRIAL_VOIDED 'V'
#define TRIAL_NOT_VOIDED 'F' /* the voiding is unconfirmed, or the flash holds another image */

extern __idata uint8_t trial_state;

void trial_void_image(void);
