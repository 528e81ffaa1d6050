/*
 * What only the dock has: a serial number, LEDs, a fault pin and a power monitor. Other boards
 * wire those pins differently, so none is touched unless the flash holds a dock's serial number.
 */
#pragma once

#include "registers.h"

/* The pins of the LED's colours. */
#define LED_RED 0
#define LED_GREEN 8
#define LED_BLUE 14

/* All ones on other boards. It is read only at boot, since that overwrites the bulk OUT buffer. */
extern __idata uint8_t board_serial[4];

void board_start(void);
void board_start_monitor(void);
void board_show(uint8_t colour);

#define TELEMETRY_LENGTH 5
/* Puts millivolts, milliamps and the fault flag in the control buffer; 0 for what is unknown. */
void board_measure(void);
