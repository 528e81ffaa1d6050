/* The inner loops in loops.asm, and the variables that they work on. */
#pragma once

#include "registers.h"

/* Where operands come from, and where what is read goes. Both move on as they are used. */
extern __xdata uint8_t *__data source;
extern __xdata uint8_t *__data sink;
/* Unless 0, what is read is stored again, this many pages of 256 bytes further on. */
extern __data uint8_t mirror_pages;
/* How far `source` moves for each dword that is posted: 4, or 0 to fill. */
extern __data uint8_t source_step;

/* These take little-endian operands from `source`. */
void tlp_load_address(void);
void tlp_load_data(void);
void tlp_next_address(void);

/* Posts dwords from `source`, and returns every status flag that it saw. */
uint8_t tlp_post(uint8_t dwords);

/*
 * With one read sent, this stores its result and makes further reads, `dwords` in all, which must
 * lie within 256 aligned bytes. It stops at a completion that is late or bad, and returns how many
 * dwords it has not stored.
 */
uint8_t tlp_collect(uint8_t dwords);

/* Copies in ascending order. The banks go back to 0 after each copy. */
extern __data uint16_t copy_from, copy_to;
extern __data uint8_t copy_from_bank, copy_to_bank;
void copy_xdata(uint16_t length);
