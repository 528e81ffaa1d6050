/*
 * The stages of a control transfer. The controller raises an event for each, and holds the host off
 * until the firmware has given the command that answers it.
 *
 *     IN, or no data   EP0_SETUP -> reply -> status stage
 *     OUT with data    EP0_SETUP -> data -> status stage begins -> the job runs -> reply
 *
 * The status stage is EP0_USB3_STATUS at USB 3. At USB 2 it is EP0_HOST_SENDS after IN data, and
 * otherwise EP0_HOST_ASKS. A *job* is a request that the main loop runs. One with OUT data is
 * handed over only when the status stage begins, which shows that the data is complete.
 */
#include "control.h"

#include "chip.h"
#include "usb.h"

#define DEVICE_TO_HOST 0x80

__data struct setup setup;
__bit control_job, control_is_awaited;
static __bit is_stalled;
/* For a job with OUT data: whether that is still to come, and whether its status stage waits. */
static __bit awaits_data, holds_status;

void control_reply(uint16_t length)
{
    if (length > setup.length)
        length = setup.length;
    if (holds_status && EP0_EVENT & EP0_USB3_STATUS)
        EP0_COMMAND = EP0_FINISH;
    EP0_LENGTH_HIGH = length >> 8;
    EP0_LENGTH_LOW = length;
    EP0_COMMAND = EP0_SEND;
    EP0_EVENT = EP0_HOST_ASKS;
    if (holds_status)
        EP0_EVENT = EP0_HOST_ASKS | EP0_USB3_STATUS;
    holds_status = control_is_awaited = false;
}

void control_reply_from(const __code uint8_t *bytes, uint8_t length)
{
    for (uint8_t i = 0; i < length; i++)
        CONTROL_DATA[i] = bytes[i];
    control_reply(length);
}

void control_stall(void)
{
    count(COUNT_STALLS);
    is_stalled = true;
    holds_status = control_is_awaited = false;
    EP0_COMMAND = EP0_STALL;
    EP0_EVENT = EP0_EVENT & (uint8_t)~EP0_SETUP;
}

void control_defer(void)
{
    awaits_data = setup.length && !(setup.type & DEVICE_TO_HOST);
    control_job = !awaits_data;
}

static void take_setup(void)
{
    __data uint8_t *to = (__data uint8_t *)&setup;
    volatile __xdata uint8_t *from = XDATA(SETUP_PACKET);
    EP0_EVENT = EP0_SETUP;
    for (uint8_t left = sizeof setup; left; left--)
        *to++ = *from++;
    control_job = control_is_awaited = is_stalled = awaits_data = holds_status = false;
    usb_note_host();
}

bool control_serve(void)
{
    uint8_t events = EP0_EVENT;
    if (events & EP0_SETUP) {
        take_setup();
        return true;
    }
    if (control_job || control_is_awaited) {
        /* The later stages stay pending, which holds the host off until the job has replied. */
    } else if (is_stalled) {
        EP0_EVENT = events;
    } else if (events & EP0_HOST_SENDS) {
        EP0_COMMAND = EP0_ACCEPT;
        EP0_EVENT = EP0_HOST_SENDS;
    } else if (events & (EP0_HOST_ASKS | EP0_USB3_STATUS)) {
        if (awaits_data) {
            awaits_data = false;
            control_job = holds_status = true;
            return false;
        }
        if (events & EP0_USB3_STATUS)
            EP0_COMMAND = EP0_FINISH;
        /* Only the events that were read are cleared: the status stage may have begun since. */
        EP0_EVENT = events & EP0_USB3_STATUS | EP0_HOST_ASKS;
    } else {
        EP0_EVENT = events;
    }
    return false;
}
