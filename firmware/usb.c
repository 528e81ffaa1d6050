#include "usb.h"

#include "chip.h"

#define FULL_SPEED 0
#define SUPER_SPEED 2
#define CONNECT_HIGH_SPEED 0x10
#define HOST_PATIENCE_MS 500
#define REATTACH_MS 25

__bit usb_is_super;
__data uint16_t bulk_packet_size;
__bit out_is_armed, out_is_full, in_is_full;
__bit usb_is_warm;
static __bit has_fallen_back;

static const __code struct step start_up[] = {
    {0x92C2, 0xBF, 0x00},
    {0xC800, 0x00, 0x01}, /* these make the controller report its events */
    {0x9002, 0x00, 0xE0},
    {0x9005, 0x00, 0xF0},
    {0x9010, 0x00, 0x00},
    {0x905E, 0x00, 0x00},
    {0x9303, 0x00, 0x33},
    {0},
};

/*
 * A CPU restart leaves the controller with its old address and state, and the dock may then stay
 * off USB. The next three tables are the *warm start* by which tinygrad's updater clears that.
 * Nobody knows which steps matter, so none is left out. src/flash/ram/payload.rs recognises a build
 * that has a warm start by the first two steps.
 */
static const __code struct step stop_endpoints[] = {
    {0xC8D4, 0x00, 0x00}, /* DMA */
    {0x9003, 0x00, 0x00}, {0x9004, 0x00, 0x00}, {0x9006, 0x00, 0x00}, /* endpoint 0 */
    {0x9092, 0x00, 0x00}, {0x9091, 0x00, 0x1F},
    {0x900B, 0x00, 0x00}, {0x901A, 0x00, 0x00}, {0x900C, 0x00, 0x00}, /* mass storage */
    {0x900D, 0x00, 0x00}, {0x900E, 0x00, 0x00}, {0x900F, 0x00, 0x00},
    {0x9010, 0x00, 0x00}, {0x9011, 0x00, 0x00}, {0x905A, 0x00, 0x00},
    {0x905B, 0x00, 0x00}, {0x905C, 0x00, 0x00}, {0x905E, 0x00, 0x00},
    {0x9090, 0x00, 0x80}, /* address 0 */
    {0x9093, 0x00, 0x0F}, {0x9094, 0x00, 0x01}, {0x9094, 0x00, 0x08}, /* bulk */
    {0},
};

static const __code struct step initial_values[] = {
    {0x9097, 0x00, 0xFF}, {0x9098, 0x00, 0xFF}, {0x9099, 0x00, 0xFF},
    {0x909A, 0x00, 0xFF}, {0x909B, 0x00, 0xFF}, {0x909C, 0x00, 0xFF},
    {0x909D, 0x00, 0xFF}, {0x909E, 0x00, 0x03}, {0x90E2, 0x00, 0x01},
    {0},
};

static const __code struct step try_super_speed[] = {
    {0xCC30, 0x00, 0x01}, {0x91C0, 0xFF, 0x01}, {0x91C0, 0xFE, 0x00}, {0},
};

static void forget_connection(void)
{
    run_steps(stop_endpoints);
    uint8_t done = ENDPOINT_DONE;
    if (done)
        ENDPOINT_DONE = done;
    run_steps(initial_values);
}

/*
 * A CPU restart shows in the USB address that the host had given the dock. The ROM may clear that,
 * so other registers that are known to survive count too. Taking a cold boot for a restart does no
 * harm.
 */
void usb_stop_if_warm(void)
{
    usb_is_warm = USB_ADDRESS & ~USB_ADDRESS_BULK_ON || USB_CYCLE || !(USB3_ENABLE & 1) ||
                  SLOT_SUPPLY & SLOT_3V3;
    if (usb_is_warm)
        forget_connection();
}

/* Setting 0 and then 1 makes the host enumerate the dock again. */
static void set_cycle(uint8_t value)
{
    USB_CYCLE = value;
    timer_start(WAIT_TIMER, REATTACH_MS);
    while (!timer_expired(WAIT_TIMER)) {
    }
}

void usb_start(void)
{
    if (usb_is_warm)
        forget_connection();
    run_steps(start_up);
    IE = 0x80; /* with no source enabled: the state in which polling is known to work */
    if (!usb_is_warm)
        return;
    run_steps(try_super_speed);
    set_cycle(0);
    SUPER_EVENT = SUPER_FAILED; /* a failure from before the cycle says nothing of the new link */
    set_cycle(1);
}

void usb_await_host(void)
{
    timer_start(WAIT_TIMER, HOST_PATIENCE_MS);
    while (!usb_serve() && !timer_expired(WAIT_TIMER)) {
    }
}

void usb_note_host(void)
{
    uint8_t speed = USB_SPEED & 3;
    usb_is_super = speed >= SUPER_SPEED && !has_fallen_back;
    bulk_packet_size = usb_is_super ? 1024 : speed == FULL_SPEED ? 64 : 512;
}

static void serve_bulk(void)
{
    uint8_t events = BULK_EVENT;
    if (events & BULK_STORED) {
        BULK_EVENT = BULK_STORED;
        out_is_armed = false;
        out_is_full = true;
    }
    if (events & BULK_TAKEN) {
        BULK_EVENT = BULK_TAKEN;
        in_is_full = false;
    }
}

/* Unacknowledged, these events end a SuperSpeed link or make control reads fail. */
static void acknowledge_link(uint8_t pending)
{
    if (pending & PENDING_BUS)
        BUS_EVENT = BUS_EVENT;
    if (pending & PENDING_SUPER_2)
        SUPER_EVENT_2 = SUPER_EVENT_2;
    if (pending & PENDING_DONE)
        ENDPOINT_DONE = ENDPOINT_DONE;
    if (pending & PENDING_SUPER) {
        uint8_t events = SUPER_EVENT;
        if (events & SUPER_FAILED) {
            has_fallen_back = true;
            USB3_ENABLE = 0;
            USB2_PHY = CONNECT_HIGH_SPEED;
        }
        SUPER_EVENT = events;
    }
    if (pending & PENDING_WRAPPER) {
        WRAPPER_EVENT = WRAPPER_EVENT;
        WRAPPER_COMMAND = 0x02;
    }
}

bool usb_serve(void)
{
    uint8_t pending = USB_PENDING;
    if (SUPER_EVENT_3 & 0x20)
        SUPER_EVENT_3 = 0x20;
    if (pending & (uint8_t)~(PENDING_BULK | PENDING_CONTROL))
        acknowledge_link(pending);
    if (pending & PENDING_BULK)
        serve_bulk();
    return pending & PENDING_CONTROL;
}

void out_arm(void)
{
    if (out_is_armed)
        return;
    out_is_armed = true;
    BULK_COMMAND = BULK_ARM_OUT;
}

void in_arm(uint16_t length)
{
    in_is_full = true;
    IN_LENGTH_HIGH = length >> 8;
    IN_LENGTH_LOW = length;
    BULK_COMMAND = BULK_ARM_IN;
}

void out_flush(void)
{
    BULK_COMMAND = BULK_FLUSH_OUT;
    if (BULK_EVENT & BULK_STORED)
        BULK_EVENT = BULK_STORED;
    out_is_armed = out_is_full = false;
}

void in_flush(void)
{
    BULK_COMMAND = BULK_FLUSH_IN;
    if (BULK_EVENT & BULK_TAKEN)
        BULK_EVENT = BULK_TAKEN;
    in_is_full = false;
}
