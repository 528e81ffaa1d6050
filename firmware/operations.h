/* The operations of a command list. Each is checked whole before any of it runs. */
#pragma once

#include "registers.h"

/* The ends of the list and of the room for its reply. */
extern __data uint16_t source_end, sink_end;
/* Runs the operation at `source`, and gives its outcome. */
uint8_t run_operation(void);
