#include "wait.h"

#include "chip.h"
#include "control.h"
#include "requests.h"
#include "slot.h"
#include "usb.h"

void keep_alive(void)
{
    if (USB_PENDING && usb_serve() && control_serve())
        requests_dispatch();
    if (slot_is_starting)
        slot_advance();
}

void pause_ms(uint16_t milliseconds)
{
    timer_start(WAIT_TIMER, milliseconds);
    while (!timer_expired(WAIT_TIMER))
        keep_alive();
}
