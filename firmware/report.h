/* How far the command lists have come. Replies carry it, and so does the STATUS request. */
#pragma once

#include "registers.h"

struct reply_header {
    uint8_t mark, outcome;
    uint16_t sequence, failed_sequence;
    uint8_t failed_operation, failed_dword;
};

extern __bit lists_are_open;
/* The next reply's header. Its sequence number is the one expected, and a failure stays in it. */
extern __data struct reply_header report;

void put_report(volatile __xdata uint8_t *to);
