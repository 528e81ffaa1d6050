/* The TLP engine, which sends one dword at a time and has room for one completion. */
#pragma once

#include "registers.h"

/* How an operation ended. These numbers are on the wire. */
enum outcome {
    DONE,
    UNSUPPORTED_REQUEST,
    CONFIGURATION_RETRY,
    COMPLETER_ABORT,
    ENGINE_ERROR,
    NO_COMPLETION,
    LINK_DOWN,
    TIMED_OUT,
    SRAM_ENGINE_BUSY,
    MALFORMED,
    INTERRUPTED,
};

/* Where operands come from, and where what is read goes. Both move on as they are used. */
extern __xdata uint8_t *__data source;
extern __xdata uint8_t *__data sink;
/* Unless 0, what is read is stored again, this many pages of 256 bytes further on. */
extern __data uint8_t mirror_pages;
/* How far `source` moves for each dword that is posted: 4, or 0 to fill. */
extern __data uint8_t source_step;

/* These take little-endian operands from `source`. They are in loops.asm. */
void tlp_load_address(void);
void tlp_load_data(void);

#define tlp_send() (TLP_STATUS = 0x07, TLP_GO = 0x0F)
/* Waits for the completion of what was sent. */
uint8_t tlp_await(void);

/* Quick work is finished, but a card that is slow over each dword must not keep a reset waiting. */
extern __bit tlp_was_slow;
#define tlp_must_yield() (tlp_was_slow && control_job)

/* These move 1 to 256 dwords, where 0 stands for 256, and leave the address behind the last. */
void tlp_write(uint8_t dwords);
uint8_t tlp_read(uint8_t dwords);

/*
 * In loops.asm. With one read sent, this stores its result and makes further reads, `dwords` in
 * all, which must lie within 256 aligned bytes. It stops at a completion that is late or bad, and
 * returns how many dwords it has not stored.
 */
uint8_t tlp_collect(uint8_t dwords);
