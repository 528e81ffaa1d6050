/* There are no interrupts, so every wait must use these, or USB and the slot's power-up stall. */
#pragma once

#include "registers.h"

/* Serves endpoint 0 and advances the slot's power-up. It never waits itself. */
void keep_alive(void);
void pause_ms(uint16_t milliseconds);
