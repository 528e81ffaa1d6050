#include "chip.h"

#define TIMER_START 0x01
#define TIMER_CLEAR 0x02
#define TIMER_STOP 0x04
#define HALF_MILLISECOND_TICKS 0x04

__idata uint16_t counters[COUNTERS];

void run_steps(const __code struct step *step)
{
    for (; step->address; step++) {
        uint8_t value = step->set;
        if (step->keep)
            value |= REGISTER(step->address) & step->keep;
        REGISTER(step->address) = value;
    }
}

void timer_start(volatile __xdata uint8_t *timer, uint16_t milliseconds)
{
    milliseconds <<= 1;
    timer[1] = TIMER_STOP;
    timer[1] = TIMER_CLEAR;
    timer[0] = timer[0] & 0xF8 | HALF_MILLISECOND_TICKS;
    timer[2] = milliseconds >> 8;
    timer[3] = milliseconds;
    timer[1] = TIMER_START;
}

void log_line(const __code char *text)
{
    while (*text)
        UART_TRANSMIT = *text++;
    UART_TRANSMIT = '\n';
}

void count(uint8_t counter)
{
    if (counters[counter] != UINT16_MAX)
        counters[counter]++;
}
