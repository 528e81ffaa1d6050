/* At USB 2 every reply must be shorter than 64 bytes: longer ones have never been seen to work. */
#include "descriptors.h"

#include "board.h"
#include "control.h"
#include "header.h"
#include "trial.h"
#include "usb.h"

enum { DEVICE = 1, CONFIGURATION, STRING, INTERFACE, ENDPOINT, BOS = 0x0F, COMPANION = 0x30 };
enum { LANGUAGES, MANUFACTURER, PRODUCT, SERIAL, WINDOWS_STRING = 0xEE };
enum { WINDOWS_COMPATIBLE_ID = 4, WINDOWS_PROPERTIES };

#define WORD(value) (value) & 0xFF, (value) >> 8
#define DEVICE_DESCRIPTOR(usb, packet)                                                             \
    {18, DEVICE, WORD(usb), 0, 0, 0, packet, WORD(0xADD1), WORD(0x0001), PROTOCOL_MINOR,           \
     PROTOCOL_MAJOR, MANUFACTURER, PRODUCT, SERIAL, 1}
#define SELF_POWERED_VENDOR_INTERFACE(total)                                                       \
    9, CONFIGURATION, WORD(total), 1, 1, 0, 0xC0, 0, 9, INTERFACE, 0, 0, 2, 0xFF, 0xFF, 0xFF, 0
#define BULK(address, packet) 7, ENDPOINT, address, 2, WORD(packet), 0
#define BURST_OF_16 6, COMPANION, 15, 0, 0, 0
#define SEND(bytes) control_reply_from(bytes, sizeof bytes)

static const __code uint8_t usb2_device[] = DEVICE_DESCRIPTOR(0x0200, 64);
static const __code uint8_t usb3_device[] = DEVICE_DESCRIPTOR(0x0320, 9);
static const __code uint8_t full_speed[] = {
    SELF_POWERED_VENDOR_INTERFACE(32), BULK(0x81, 64), BULK(0x02, 64)};
static const __code uint8_t high_speed[] = {
    SELF_POWERED_VENDOR_INTERFACE(32), BULK(0x81, 512), BULK(0x02, 512)};
static const __code uint8_t super_speed[] = {
    SELF_POWERED_VENDOR_INTERFACE(44), BULK(0x81, 1024), BURST_OF_16,
    BULK(0x02, 1024), BURST_OF_16};
static const __code uint8_t capabilities[] = {
    5, BOS, WORD(22), 2,
    7, 0x10, 2, 0x02, 0, 0, 0,               /* USB 2 extension */
    10, 0x10, 3, 0, WORD(0x0E), 3, 0, 0, 0}; /* SuperSpeed */
static const __code uint8_t english[] = {4, STRING, WORD(0x0409)};
static const __code uint8_t winusb[40] = {
    40, 0, 0, 0, WORD(0x0100), WORD(WINDOWS_COMPATIBLE_ID), 1, 0, 0, 0, 0, 0, 0, 0,
    0, 1, 'W', 'I', 'N', 'U', 'S', 'B'};
static const __code uint8_t one_property[] = {
    142, 0, 0, 0, WORD(0x0100), WORD(WINDOWS_PROPERTIES), WORD(1),
    132, 0, 0, 0, 1, 0, 0, 0, WORD(40)};

/* How many bytes of CONTROL_DATA the put_ functions have filled. Text is UTF-16. */
static __data uint8_t filled;

static void put_word(uint8_t low)
{
    CONTROL_DATA[filled++] = low;
    CONTROL_DATA[filled++] = 0;
}

static void put_text(const __code char *text)
{
    while (*text)
        put_word(*text++);
}

static void put_digit(uint8_t digit)
{
    put_word(digit < 10 ? '0' + digit : 'a' - 10 + digit);
}

static void send_string(uint8_t index)
{
    filled = 2;
    switch (index) {
    case LANGUAGES:
        SEND(english);
        return;
    case MANUFACTURER:
        put_text("usbpci");
        break;
    case PRODUCT:
        put_text(image_name);
        if (trial_state != TRIAL_NONE)
            put_text(" trial");
        break;
    case SERIAL:
        for (uint8_t i = 0; i < sizeof board_serial; i++) {
            put_digit(board_serial[i] >> 4);
            put_digit(board_serial[i] & 0x0F);
        }
        break;
    case WINDOWS_STRING:
        put_text("MSFT100");
        put_word(REQUEST_WINDOWS);
        break;
    default:
        control_stall();
        return;
    }
    CONTROL_DATA[0] = filled;
    CONTROL_DATA[1] = STRING;
    control_reply(filled);
}

void descriptors_send(void)
{
    switch ((uint8_t)(setup.value >> 8)) {
    case DEVICE:
        control_reply_from(usb_is_super ? usb3_device : usb2_device, sizeof usb2_device);
        break;
    case CONFIGURATION:
        if (usb_is_super)
            SEND(super_speed);
        else
            control_reply_from(bulk_packet_size == 64 ? full_speed : high_speed, sizeof high_speed);
        break;
    case STRING:
        send_string(setup.value);
        break;
    case BOS:
        SEND(capabilities);
        break;
    default:
        control_stall();
    }
}

void descriptors_send_windows(void)
{
    if (setup.index == WINDOWS_COMPATIBLE_ID) {
        SEND(winusb);
    } else if (setup.index == WINDOWS_PROPERTIES && usb_is_super) {
        for (filled = 0; filled < sizeof one_property; filled++)
            CONTROL_DATA[filled] = one_property[filled];
        put_text("DeviceInterfaceGUID");
        put_word(0);
        put_word(78); /* the value's length, a dword */
        put_word(0);
        put_text("{7c1f0b52-93d4-4e6a-b8a1-2464d5e0c9f3}");
        put_word(0);
        control_reply(filled);
    } else {
        control_stall();
    }
}
