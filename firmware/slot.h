/*
 * Slot power and link training. That takes seconds, during which USB must be served. So nothing
 * here waits: slot_advance() takes the next step whenever SLOT_TIMER has expired.
 *
 *     slot_cycle: off -> rest -> slot_on: 3.3 V -> 100 ms -> train -> read the link every 100 ms
 */
#pragma once

#include "registers.h"

extern __bit slot_is_starting;

void slot_off(void);
/* Powers the card and holds it in reset. slot_advance() then trains the link, in 0.4 to 2.1 s. */
void slot_on(void);
/*
 * Switches the slot off and then on. After a CPU restart it stays off until the card has lost its
 * state, even if it is off already: the last firmware may have only just switched it off.
 */
void slot_cycle(bool after_restart);
void slot_advance(void);

#define is_link_up() (LTSSM == LTSSM_UP || LINK_STATUS & LINK_STATUS_UP)
