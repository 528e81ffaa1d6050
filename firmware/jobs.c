#include "jobs.h"

#include "lists.h"
#include "report.h"
#include "requests.h"
#include "slot.h"
#include "sram.h"
#include "stream.h"
#include "trial.h"
#include "usb.h"
#include "wait.h"

#define RESTART_DELAY_MS 10

/* This keeps `report`: a host reads it after resetting the endpoints, to learn which lists ran. */
static void end_bulk_work(void)
{
    stream_cancel();
    lists_close();
}

static void await_slot(void)
{
    while (slot_is_starting && control_is_awaited)
        keep_alive();
}

static void switch_power(void)
{
    if (setup.value & 1)
        slot_on();
    else
        slot_off();
    if (setup.index != POWER_WITHOUT_WAITING)
        await_slot();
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

void jobs_run_request(void)
{
    control_job = false;
    control_is_awaited = true;
    switch (setup.request) {
    case REQUEST_TLP:
        if (setup.type == VENDOR_IN)
            stream_send_completion();
        else
            stream_begin();
        return;
    case REQUEST_SRAM:
        /* In this request, the high byte of wIndex is the number of slots. */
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
        /*
         * Every bus reset is followed by this request, so it stands for the reset. The reset's own
         * event cannot be told from a change of power state.
         */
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
        /*
         * A host tests a trial image, and its PCIe link, as soon as it appears. So the reply waits
         * for the slot, for up to 3.1 s.
         */
        if (trial_state != TRIAL_NONE && setup.request == SET_CONFIGURATION)
            await_slot();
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
