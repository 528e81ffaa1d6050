#include "tlp.h"

#include "chip.h"
#include "wait.h"

/* Above PCIe's default completion timeout, which is at most 50 ms. */
#define COMPLETION_MS 200

__bit tlp_was_slow;

static uint8_t outcome_so_far(void)
{
    uint8_t flags = TLP_STATUS;
    if (!(flags & TLP_COMPLETED))
        return flags & TLP_ERROR ? ENGINE_ERROR : NO_COMPLETION;
    switch (COMPLETION_STATUS >> 5) {
    case 0:
        return DONE;
    case 2:
        return CONFIGURATION_RETRY;
    case 4:
        return COMPLETER_ABORT;
    }
    return UNSUPPORTED_REQUEST;
}

#define has_ended() (TLP_STATUS & (TLP_COMPLETED | TLP_ERROR))

uint8_t tlp_await(void)
{
    /* Most completions come within these few looks, which saves starting the timer. */
    for (uint8_t tries = 32; tries && !has_ended(); tries--) {
    }
    if (!has_ended()) {
        tlp_was_slow = true;
        timer_start(WAIT_TIMER, COMPLETION_MS);
        while (!has_ended() && !timer_expired(WAIT_TIMER))
            keep_alive();
    }
    uint8_t outcome = outcome_so_far();
    if (outcome != DONE)
        count(COUNT_FAILED_REQUESTS);
    return outcome;
}

void tlp_write(uint8_t dwords)
{
    /* Nobody knows what the error flag means after a posted write, so it is only counted. */
    if (tlp_post(dwords) & TLP_ERROR)
        count(COUNT_FLAGGED_WRITES);
}

uint8_t tlp_read(uint8_t dwords)
{
    do {
        tlp_send();
        /* tlp_collect() cannot cross a multiple of 256 bytes, and returns early at a slow read. */
        uint8_t run = 64 - (TLP_ADDRESS_LOW_BYTE >> 2);
        if (dwords && dwords < run)
            run = dwords;
        dwords -= run;
        while ((run = tlp_collect(run))) {
            uint8_t outcome = tlp_await();
            if (outcome != DONE)
                return outcome;
            if (tlp_must_yield() && run > 1) {
                tlp_collect(1);
                return INTERRUPTED;
            }
        }
        tlp_next_address();
    } while (dwords);
    return DONE;
}
