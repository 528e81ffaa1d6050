#include "slot.h"

#include "board.h"
#include "chip.h"

#define STEP_MS 100
#define REST_MS 1000
#define MOST_READINGS 20
#define STEADY_READINGS 3

__bit slot_is_starting;
/* Whether the slot is being kept off, so that the card loses its state. */
static __bit is_resting;
static __idata uint8_t readings, good_readings;

static const __code struct step power_off[] = {
    {0xB480, 0x00, 0x01}, /* PERST# */
    {0xB430, 0x00, 0x00},
    {0xE764, 0x00, 0x00}, /* stop training */
    {0xC659, 0xFE, 0x00},
    {0xC656, 0xDF, 0x00}, /* 3.3 V */
    {0},
};

static const __code struct step hold_card[] = {
    {0xB480, 0x00, 0x01}, /* PERST# */
    {0xB403, 0x00, 0x01}, /* Gen3, since Gen4 has never trained */
    {0xB430, 0xFE, 0x00},
    {0},
};

static const __code struct step train[] = {
    {0xCA81, 0x00, 0x0E}, /* later silicon needs these two */
    {0xCA06, 0x00, 0x21},
    {0xB431, 0x00, 0x0C}, /* two lanes */
    {0xE764, 0x00, 0x1C}, /* train, and keep trying */
    {0xC659, 0xFF, 0x01}, /* any earlier, and the link sticks in configuration */
    {0xB298, 0xFF, 0x10}, /* for RDNA3 cards */
    {0xB480, 0x00, 0x00},
    {0},
};

void slot_off(void)
{
    slot_is_starting = is_resting = false;
    run_steps(power_off);
    board_show(LED_BLUE);
}

void slot_cycle(bool after_restart)
{
    slot_off();
    slot_is_starting = is_resting = true;
    timer_start(SLOT_TIMER, after_restart ? REST_MS : STEP_MS);
}

void slot_on(void)
{
    /* A request from the host must not cut the rest short. The slot comes on after it anyway. */
    if (is_resting)
        return;
    run_steps(hold_card);
    XBANK = 1;
    REGISTER(0x6025) |= 0x80; /* route TLPs to the card */
    XBANK = 0;
    SLOT_SUPPLY |= SLOT_3V3;
    readings = good_readings = 0;
    slot_is_starting = true;
    timer_start(SLOT_TIMER, STEP_MS);
}

void slot_advance(void)
{
    if (!timer_expired(SLOT_TIMER))
        return;
    if (is_resting) {
        is_resting = false;
        slot_on();
        return;
    }
    if (!readings)
        run_steps(train);
    good_readings = LTSSM == LTSSM_UP ? good_readings + 1 : 0;
    if (good_readings < STEADY_READINGS && readings++ < MOST_READINGS) {
        timer_start(SLOT_TIMER, STEP_MS);
        return;
    }
    slot_is_starting = false;
    board_show(good_readings ? LED_GREEN : LED_RED);
    log_line(good_readings ? "link up" : "no link");
}
