/* Slot power and link training, which runs beside everything else. */
#pragma once

#include "registers.h"

extern __bit slot_is_starting;

void slot_off(void);
/* Resets the card. slot_advance() does the rest, in 0.4 to 2.1 s. */
void slot_on(void);
/* Keeps the slot off until a card that was running has lost its state, then switches it on. */
void slot_cycle(void);
void slot_advance(void);

#define is_link_up() (LTSSM == LTSSM_UP || LINK_STATUS & LINK_STATUS_UP)
