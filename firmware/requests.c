#include "requests.h"

#include "board.h"
#include "chip.h"
#include "descriptors.h"
#include "loops.h"
#include "report.h"
#include "slot.h"
#include "trial.h"
#include "usb.h"

enum { STATE_OPEN = 0x01, STATE_REPLY_WAITING = 0x02, STATE_SLOT_STARTING = 0x04 };

__idata uint8_t configuration;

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
    /* A reply is one packet. Asked for more, the host would wait for the rest for ever. */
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
        CONTROL_DATA[2] = trial_state;
        CONTROL_DATA[3] = (lists_are_open ? STATE_OPEN : 0) |
                          (in_is_full ? STATE_REPLY_WAITING : 0) |
                          (slot_is_starting ? STATE_SLOT_STARTING : 0);
        put_report(CONTROL_DATA + 4);
        control_reply(4 + sizeof report);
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
        /* While the lists are open, they own the TLP engine and the OUT endpoint. */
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
