/* What every subsystem uses: register sequences, timers, the log and the counters. */
#pragma once

#include "registers.h"

/*
 * One write to a register: new = (old & keep) | set. With keep 0 the register is not read. Address
 * 0 ends a sequence of steps.
 */
struct step {
    uint16_t address;
    uint8_t keep, set;
};
void run_steps(const __code struct step *step);

/* SLOT_TIMER paces the slot's power-up, or else a list's poll. WAIT_TIMER bounds other waits. */
#define SLOT_TIMER XDATA(0xCC10)
#define WAIT_TIMER XDATA(0xCC16)
#define LONGEST_TIMER_MS 32767
void timer_start(volatile __xdata uint8_t *timer, uint16_t milliseconds);
#define timer_expired(timer) ((timer)[1] & 0x02)

/* A line on the UART. Nothing waits for its FIFO, so lines are short and rare. */
void log_line(const __code char *text);

/* In the order of the COUNTERS request. They stop at 65535. */
enum counter {
    COUNT_STALLS,
    COUNT_BAD_PACKETS,
    COUNT_FAILED_LISTS,
    COUNT_FAILED_REQUESTS,
    COUNT_FLAGGED_WRITES,
    COUNT_ENGINE_RESETS,
    COUNTERS
};
extern __idata uint16_t counters[COUNTERS];
void count(uint8_t counter);
