/* The inner loops in loops.asm, and the variables that they work on. */
#pragma once

#include "registers.h"

/* Where operands come from, and where what is read goes. Both move on as they are used. */
extern __xdata uint8_t *__data source;
extern __xdata uint8_t *__data sink;
/* Unless 0, what is read is also stored this many 256-byte pages on, in the copy of a reply. */
extern __data uint8_t mirror_pages;
/* How far `source` moves for each dword that is posted: 4, or 0 to fill. */
extern __data uint8_t source_step;

/* These load the TLP engine from little-endian operands at `source`: 8 bytes, and 4. */
void tlp_load_address(void);
void tlp_load_data(void);
/* Adds 4 to the engine's address. */
void tlp_next_address(void);

/* Writes dwords from `source` to the card, and returns every flag that TLP_STATUS showed. */
uint8_t tlp_post(uint8_t dwords);

/*
 * The caller has sent the first read. This stores its result at `sink` and makes further reads,
 * `dwords` in all, which must lie within 256 aligned bytes. It stops at a completion that is late
 * or bad, and returns how many dwords it has not stored.
 */
uint8_t tlp_collect(uint8_t dwords);

/* Copies in ascending order. The banks go back to 0 after each copy. */
extern __data uint16_t copy_from, copy_to;
extern __data uint8_t copy_from_bank, copy_to_bank;
void copy_xdata(uint16_t length);

/* Takes the dword at `source`. */
uint32_t next_dword(void);
