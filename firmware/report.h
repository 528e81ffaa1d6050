/*
 * The report of how far the command lists have come. Each reply starts with it, and the STATUS
 * request gives it too.
 */
#pragma once

#include "registers.h"

struct reply_header {
    uint8_t mark, outcome;
    uint16_t sequence, failed_sequence;
    uint8_t failed_operation, failed_dword;
};

/* Whether packets on bulk OUT are taken as command lists, and not as a TLP stream's data. */
extern __bit lists_are_open;
/* `sequence` is the number of the next list. A failure stays until a list says to forget it. */
extern __data struct reply_header report;

void put_report(volatile __xdata uint8_t *to);
