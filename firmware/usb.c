#include "usb.h"

#include "chip.h"
#include "control.h"

#define FULL_SPEED 0
#define SUPER_SPEED 2
#define CONNECT_HIGH_SPEED 0x10
#define HOST_PATIENCE_MS 4000
#define REATTACH_MS 25

__bit usb_is_super;
__data uint16_t bulk_packet_size;
__bit out_is_armed, out_is_full, in_is_full;
static __bit has_host, has_fallen_back;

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

static const __code struct step forget_connection[] = {
    {0xCC30, 0x00, 0x01}, /* try USB 3 again */
    {0x91C0, 0xFF, 0x01},
    {0x91C0, 0xFE, 0x00},
    {0x9090, 0x00, 0x80}, /* address 0 */
    {0},
};

void usb_start(void)
{
    run_steps(start_up);
    IE = 0x80; /* with no source enabled: the state in which polling is known to work */
}

/* After a CPU restart a dock has been seen to stay off the bus until it attached anew. */
void usb_await_host(void)
{
    timer_start(WAIT_TIMER, HOST_PATIENCE_MS);
    while (!has_host && !timer_expired(WAIT_TIMER))
        keep_alive();
    if (has_host)
        return;
    has_fallen_back = false;
    run_steps(forget_connection);
    USB_ATTACH = 0;
    pause_ms(REATTACH_MS);
    USB_ATTACH = 1;
}

void usb_note_host(void)
{
    uint8_t speed = USB_SPEED & 3;
    has_host = true;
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

void usb_serve(void)
{
    uint8_t pending = USB_PENDING;
    if (SUPER_EVENT_3 & 0x20)
        SUPER_EVENT_3 = 0x20;
    if (pending & (uint8_t)~(PENDING_BULK | PENDING_CONTROL))
        acknowledge_link(pending);
    if (pending & PENDING_BULK)
        serve_bulk();
    if (pending & PENDING_CONTROL)
        control_serve();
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
