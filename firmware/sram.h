/* The engine that moves sectors between a bulk endpoint and the SRAM. */
#pragma once

#include "registers.h"

#define SRAM_TO_HOST 0x8000
#define SRAM_SLOTS 32
#define SECTORS_PER_SLOT 32

/* Whether the engine was last armed to take what comes on the OUT endpoint. */
extern __bit sram_was_uploading;

#define sram_is_busy() (SRAM_STATUS & SRAM_BUSY)

/* `sectors` may include SRAM_TO_HOST. */
void sram_arm(uint16_t sectors, uint8_t first_slot, uint8_t slots);
void sram_reset_if_busy(void);
