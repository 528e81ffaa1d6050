/*
 * The operations of a command list, such as a write, a read or a poll. Each checks its operands,
 * and the room for its results, before it does anything.
 */
#pragma once

#include "registers.h"

/* The ends of the list and of the room for its reply. */
extern __data uint16_t source_end, sink_end;
/* Runs the operation at `source` (see loops.h), and returns an `enum outcome`. */
uint8_t run_operation(void);
