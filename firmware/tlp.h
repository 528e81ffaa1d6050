/* The TLP engine, which sends one dword at a time and has room for one completion. */
#pragma once

#include "control.h"
#include "loops.h"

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

#define tlp_send() (TLP_STATUS = 0x07, TLP_GO = 0x0F)
/* Waits for the completion of what was sent. */
uint8_t tlp_await(void);

/* Quick work is finished, but a card that is slow over each dword must not keep a reset waiting. */
extern __bit tlp_was_slow;
#define tlp_must_yield() (tlp_was_slow && control_job)

/* These move 1 to 256 dwords, where 0 stands for 256, and leave the address behind the last. */
void tlp_write(uint8_t dwords);
uint8_t tlp_read(uint8_t dwords);
