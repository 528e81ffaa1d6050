/*
 * Command lists, which docs/protocol.md specifies. A list is one bulk OUT packet, and is run where
 * it lies. Its reply, if it asks for one, is one bulk IN packet, of which a copy stays in RAM.
 */
#pragma once

#include "registers.h"

extern __bit lists_are_open;

/* Runs a list, if one has come and there is room for its reply. */
void lists_advance(void);
void lists_close(void);

#define LISTS_DESCRIPTION_LENGTH 9
/* The part of the STATUS request's answer that concerns lists. */
void lists_describe(volatile __xdata uint8_t *record);

/* In operations.c. The ends of the list and of the room for its reply. */
extern __data uint16_t source_end, sink_end;
/* Runs the operation at `source`, and gives its outcome. */
uint8_t run_operation(void);
