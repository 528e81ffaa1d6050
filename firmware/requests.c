/* What each control request does. docs/protocol.md specifies the vendor requests. */
#include "board.h"
#include "chip.h"
#include "control.h"
#include "descriptors.h"
#include "lists.h"
#include "slot.h"
#include "sram.h"
#include "stream.h"
#include "trial.h"
#include "usb.h"

#define TYPE_IN 0x80
#define TYPE_RECIPIENT 0x03
#define TO_DEVICE 0x00
#define TO_INTERFACE 0x01
#define TO_ENDPOINT 0x02
#define VENDOR_OUT 0x40
#define VENDOR_IN 0xC0

enum {
    GET_STATUS = 0x00,
    CLEAR_FEATURE = 0x01,
    SET_FEATURE = 0x03,
    SET_ADDRESS = 0x05,
    GET_DESCRIPTOR = 0x06,
    GET_CONFIGURATION = 0x08,
    SET_CONFIGURATION = 0x09,
    GET_INTERFACE = 0x0A,
    SET_INTERFACE = 0x0B,
    SET_EXIT_LATENCIES = 0x30,
    SET_ISOCHRONOUS_DELAY = 0x31,

    REQUEST_TELEMETRY = 0xC0,
    REQUEST_STATUS = 0xD0,
    REQUEST_OPEN = 0xD1,
    REQUEST_COUNTERS = 0xD2,
    REQUEST_RESTART = 0xD3,
    REQUEST_READ_XDATA = 0xE4,
    REQUEST_WRITE_XDATA = 0xE5,
    REQUEST_TLP = 0xF0,
    REQUEST_SRAM = 0xF2,
    REQUEST_POWER = 0xF3,
};

#define POWER_WITHOUT_WAITING 1
#define RESTART_THROUGH_ROM 1
#define RESTART_DELAY_MS 10

#define bank() ((uint8_t)(setup.index >> 8))

static __idata uint8_t configuration;

static void reply_with_word(uint8_t low, uint8_t length)
{
    CONTROL_DATA[0] = low;
    CONTROL_DATA[1] = 0;
    control_reply(length);
}

static bool standard_in(void)
{
    switch (setup.request) {
    case GET_STATUS: /* the device is self-powered */
        reply_with_word((setup.type & TYPE_RECIPIENT) == TO_DEVICE, 2);
        return true;
    case GET_DESCRIPTOR:
        descriptors_send();
        return true;
    case GET_CONFIGURATION:
        reply_with_word(configuration, 1);
        return true;
    case GET_INTERFACE:
        reply_with_word(0, 1);
        return true;
    }
    return false;
}

static bool standard_out(void)
{
    if (setup.length != (setup.request == SET_EXIT_LATENCIES ? 6 : 0))
        return false;
    switch (setup.request) {
    case CLEAR_FEATURE:
    case SET_FEATURE:
    case SET_ADDRESS:
    case SET_CONFIGURATION:
    case SET_INTERFACE:
    case SET_EXIT_LATENCIES:
    case SET_ISOCHRONOUS_DELAY:
        control_defer();
        return true;
    }
    return false;
}

static bool read_xdata(void)
{
    /* Beyond one packet the host would wait for an end that never comes. */
    if (bank() > 1 || setup.length > (usb_is_super ? 512 : 64))
        return false;
    copy_from = setup.value;
    copy_from_bank = bank();
    copy_to = CONTROL_BUFFER;
    copy_xdata(setup.length);
    control_reply(setup.length);
    return true;
}

static bool vendor_in(void)
{
    switch (setup.request) {
    case REQUEST_READ_XDATA:
        return read_xdata();
    case REQUEST_TLP:
        if (lists_are_open)
            return false;
        control_defer();
        return true;
    case REQUEST_TELEMETRY:
        board_measure();
        control_reply(TELEMETRY_LENGTH);
        return true;
    case REQUEST_STATUS:
        CONTROL_DATA[0] = PROTOCOL_MAJOR;
        CONTROL_DATA[1] = PROTOCOL_MINOR;
        CONTROL_DATA[2] = trial_state();
        lists_describe(CONTROL_DATA + 3);
        control_reply(3 + LISTS_DESCRIPTION_LENGTH);
        return true;
    case REQUEST_COUNTERS:
        for (uint8_t i = 0; i < sizeof counters; i++)
            CONTROL_DATA[i] = ((__idata uint8_t *)counters)[i];
        control_reply(sizeof counters);
        return true;
    case REQUEST_WINDOWS:
        descriptors_send_windows();
        return true;
    }
    return false;
}

static bool vendor_out(void)
{
    if (setup.length != (setup.request == REQUEST_TLP ? TLP_REQUEST_LENGTH : 0))
        return false;
    switch (setup.request) {
    case REQUEST_WRITE_XDATA:
        if (bank() > 1)
            return false;
        XBANK = bank();
        REGISTER(setup.value) = setup.index;
        XBANK = 0;
        control_reply(0);
        return true;
    case REQUEST_TLP:
    case REQUEST_SRAM:
        /* Lists hold the TLP engine, and keep the OUT endpoint armed. */
        if (lists_are_open)
            return false;
        break;
    case REQUEST_OPEN:
        if (lists_are_open) {
            control_reply(0);
            return true;
        }
        break;
    case REQUEST_RESTART:
        if (setup.value > RESTART_THROUGH_ROM)
            return false;
        break;
    case REQUEST_POWER:
        break;
    default:
        return false;
    }
    control_defer();
    return true;
}

static bool is_served(void)
{
    if (setup.type == VENDOR_IN)
        return vendor_in();
    if (setup.type == VENDOR_OUT)
        return vendor_out();
    if (setup.type == (VENDOR_IN | TO_INTERFACE))
        return setup.request == REQUEST_WINDOWS && vendor_in();
    if ((setup.type & (uint8_t)~TYPE_IN) > TO_ENDPOINT)
        return false;
    return setup.type & TYPE_IN ? standard_in() : standard_out();
}

void requests_dispatch(void)
{
    if (!is_served())
        control_stall();
}

/* What ran stays on record, so that a host can still ask after it has reset the endpoints. */
static void end_bulk_work(void)
{
    stream_cancel();
    lists_close();
}

static void switch_power(void)
{
    if (setup.value & 1)
        slot_on();
    else
        slot_off();
    if (setup.index != POWER_WITHOUT_WAITING)
        while (slot_is_starting && control_is_awaited)
            keep_alive();
}

static void restart(void)
{
    __bit through_rom = setup.value == RESTART_THROUGH_ROM;
    control_reply(0);
    pause_ms(RESTART_DELAY_MS);
    if (through_rom)
        BOOT_MODE &= 0xFE;
    CPU_RESTART = 1;
}

void requests_run_job(void)
{
    switch (setup.request) {
    case REQUEST_TLP:
        if (setup.type == VENDOR_IN)
            stream_send_completion();
        else
            stream_begin();
        return;
    case REQUEST_SRAM:
        sram_arm(setup.value, setup.index, bank());
        break;
    case REQUEST_OPEN:
        stream_cancel();
        lists_are_open = true;
        break;
    case REQUEST_POWER:
        switch_power();
        break;
    case REQUEST_RESTART:
        restart();
        break;
    case SET_ADDRESS:
        /* This follows every bus reset, whose own event is not told apart from a power state's. */
        end_bulk_work();
        configuration = 0;
        USB_ADDRESS = USB_ADDRESS_BULK_ON | setup.value;
        USB_ADDRESS_APPLY = 0x02;
        break;
    case SET_CONFIGURATION:
    case SET_INTERFACE:
        end_bulk_work();
        sram_reset_if_busy();
        if (setup.request == SET_CONFIGURATION) {
            configuration = setup.value;
            STORAGE_CONTROL = 0; /* raw bulk mode */
        }
        in_flush();
        out_flush();
        break;
    case CLEAR_FEATURE:
        if (setup.type != TO_ENDPOINT)
            break;
        end_bulk_work();
        if (setup.index == 0x02)
            out_flush();
        else if (setup.index == 0x81)
            in_flush();
        break;
    }
    if (control_is_awaited)
        control_reply(0);
}
