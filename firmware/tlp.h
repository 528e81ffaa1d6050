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

/* Clears the engine's flags, and sends the TLP that its registers describe. */
#define tlp_send() (TLP_STATUS = 0x07, TLP_GO = 0x0F)
/* Waits up to 200 ms for the completion of what was sent, and returns an `enum outcome`. */
uint8_t tlp_await(void);

/*
 * Whether a list or a stream should stop for a waiting control request. Quick work is finished
 * first, but a card that is slow over each dword must not keep a reset waiting.
 */
extern __bit tlp_was_slow;
#define tlp_must_yield() (tlp_was_slow && control_job)

/*
 * These write dwords from `source`, or read them to `sink`; a count of 0 stands for 256. They leave
 * the engine's address just past the last dword.
 */
void tlp_write(uint8_t dwords);
uint8_t tlp_read(uint8_t dwords);
