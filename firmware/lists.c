#include "lists.h"

#include "chip.h"
#include "control.h"
#include "operations.h"
#include "report.h"
#include "sram.h"
#include "tlp.h"
#include "usb.h"
#include "wait.h"

#define LIST_MARK 'L'
#define END_OF_LIST 0

enum {
    WANTS_REPLY = 0x01,
    PAD_REPLY = 0x02,
    FORGET_FAILURE = 0x04,
    THEN_CLOSE = 0x08,
    DATA_FOLLOWS = 0x10,
    SPARE_STAGING = 0x20,
    UNKNOWN_FLAGS = 0xC0,
};

struct list_header {
    uint8_t mark, flags;
    uint16_t sequence;
};
#define LIST (*(__xdata struct list_header *)OUT_BUFFER)

static __data uint8_t flags, copy_page;

/*
 * The copies of replies take four pages each. These places lie outside XDATA 1000..5FFF, where a
 * host stages firmware to run from RAM: four in RAM, and three in the rest of the IN buffer.
 */
static const __code uint8_t places[] = {0x00, 0x04, 0x08, 0x0C, 0x84, 0x88, 0x8C};

static uint8_t place_of_copy(void)
{
    uint8_t number = report.sequence;
    if (flags & SPARE_STAGING)
        return places[number % (uint8_t)sizeof places];
    /* Hosts of protocol 1.0 look for 16 copies from XDATA 1000, and stage nothing. */
    return 0x10 + ((number & 15) << 2);
}

void lists_close(void)
{
    lists_are_open = out_is_full = false;
}

static void run_operations(void)
{
    static __data uint8_t index;
    static __data uint16_t first_result;
    for (index = 0; (uint16_t)source != source_end && *source != END_OF_LIST; index++) {
        first_result = (uint16_t)sink;
        uint8_t outcome = flags & UNKNOWN_FLAGS ? MALFORMED
                          : tlp_must_yield()    ? INTERRUPTED
                                                : run_operation();
        if (outcome != DONE) {
            report.outcome = outcome;
            report.failed_sequence = report.sequence;
            report.failed_operation = index;
            report.failed_dword = ((uint16_t)sink - first_result) >> 2;
            count(COUNT_FAILED_LISTS);
            return;
        }
        if (USB_PENDING)
            keep_alive();
    }
}

static void run_list(void)
{
    source = (__xdata uint8_t *)(OUT_BUFFER + sizeof(struct list_header));
    sink = (__xdata uint8_t *)(IN_BUFFER + sizeof report);
    sink_end = flags & WANTS_REPLY ? IN_BUFFER + bulk_packet_size : (uint16_t)sink;
    if (flags & WANTS_REPLY)
        copy_page = place_of_copy();
    mirror_pages = copy_page - (IN_BUFFER >> 8);
    if (flags & FORGET_FAILURE)
        report.outcome = DONE;
    tlp_was_slow = false;
    if (report.outcome == DONE)
        run_operations();
    /* Data for the SRAM that nothing is armed for must not be taken for lists. */
    if (flags & THEN_CLOSE || flags & DATA_FOLLOWS && report.outcome != DONE)
        lists_close();
    if (flags & WANTS_REPLY) {
        put_report(XDATA(IN_BUFFER));
        in_arm(flags & PAD_REPLY ? bulk_packet_size : (uint16_t)sink - IN_BUFFER);
        put_report(XDATA(copy_page << 8));
    }
    report.sequence++;
}

static void take_packet(void)
{
    uint16_t length = out_length();
    if (!length) {
        count(COUNT_BAD_PACKETS);
    } else if (length & 3 || length > bulk_packet_size || LIST.mark != LIST_MARK ||
               LIST.sequence != report.sequence) {
        /* Something was lost or repeated, so nothing more runs until the host has asked. */
        count(COUNT_BAD_PACKETS);
        lists_close();
    } else {
        flags = LIST.flags;
        if (flags & WANTS_REPLY && in_is_full)
            return;
        source_end = OUT_BUFFER + length;
        run_list();
    }
    out_is_full = false;
}

void lists_advance(void)
{
    if (out_is_full && !control_job)
        take_packet();
    if (out_is_full || out_is_armed || !lists_are_open)
        return;
    /* The SRAM engine has the endpoint until its upload has arrived. */
    if (sram_was_uploading && sram_is_busy())
        return;
    sram_was_uploading = false;
    out_arm();
}
