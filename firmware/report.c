#include "report.h"

#define REPLY_MARK 'R'

__bit lists_are_open;
__data struct reply_header report;

void put_report(volatile __xdata uint8_t *to)
{
    __data uint8_t *from = (__data uint8_t *)&report;
    report.mark = REPLY_MARK;
    for (uint8_t left = sizeof report; left; left--)
        *to++ = *from++;
}
