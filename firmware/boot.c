/*
 * The boot sequence and the main loop.
 *
 * There are no interrupts. The main loop does one thing at a time: a packet of a TLP stream, a
 * command list, or a *job*, which is a control request that changes their state. Whatever waits
 * does so under a timer and calls keep_alive(), which answers the other control requests at once.
 *
 *     serve -+- keep_alive ----------------- USB events, quick requests, the slot's power-up
 *            +- lists_advance, or else ----- operations.c -+- tlp.c -- loops.asm -- the card
 *            |  stream_advance ----------------------------+
 *            +- jobs_run_request
 */
#include "board.h"
#include "chip.h"
#include "control.h"
#include "jobs.h"
#include "lists.h"
#include "report.h"
#include "slot.h"
#include "spi.h"
#include "stream.h"
#include "trial.h"
#include "usb.h"
#include "wait.h"

static const __code struct step usb_phy[] = {
#include "usb-phy.inc"
    {0},
};

static const __code struct step tlp_header[] = {
    {0xB213, 0x00, 0x01}, /* every TLP has one dword */
    {0xB216, 0x00, 0x20}, /* and this tag */
    {0},
};

static const __code struct step pcie_phy[] = {
#include "pcie-phy.inc"
    {0},
};

static void start_uart(void)
{
    UART_LINE &= 0xC7; /* 8N1 */
    log_line("usbpci");
}

static void start_usb(void)
{
    run_steps(usb_phy);
    usb_start();
}

/* These writes could wedge a SuperSpeed link that has yet to train, so they come after it. */
static void start_pcie(void)
{
    run_steps(tlp_header);
    XBANK = 1;
    run_steps(pcie_phy);
    XBANK = 0;
    slot_cycle(usb_is_warm);
}

static void serve(void)
{
    for (;;) {
        keep_alive();
        /* Bulk data comes first, so that no request overtakes a stream's last packet. */
        if (lists_are_open)
            lists_advance();
        else
            stream_advance();
        if (control_job)
            jobs_run_request();
    }
}

void boot(void)
{
    /* A trial image voids its copy in flash before all that could hang; see trial.h. */
    usb_stop_if_warm();
    trial_void_image();
    start_uart();
    spi_start();
    board_start();
    start_usb();
    usb_await_host();
    start_pcie();
    board_start_monitor();
    serve();
}
