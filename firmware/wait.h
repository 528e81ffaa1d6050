/* What goes on while a job waits. */
#pragma once

#include "registers.h"

/* Keeps endpoint 0 and the slot going. Every wait calls it, and it never waits itself. */
void keep_alive(void);
void pause_ms(uint16_t milliseconds);
