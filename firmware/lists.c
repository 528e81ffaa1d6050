#include "lists.h"

#include "chip.h"
#include "control.h"
#include "sram.h"
#include "tlp.h"
#include "usb.h"

#define LIST_MARK 'L'
#define REPLY_MARK 'R'
#define END_OF_LIST 0

enum {
    WANTS_REPLY = 0x01,
    PAD_REPLY = 0x02,
    FORGET_FAILURE = 0x04,
    THEN_CLOSE = 0x08,
    DATA_FOLLOWS = 0x10,
    UNKNOWN_FLAGS = 0xE0,
};

enum { STATE_OPEN = 0x01, STATE_REPLY_WAITING = 0x02 };

/* The copies of the last replies, by sequence number: 16 places of four pages from XDATA 1000. */
#define COPY_PAGE(sequence) (0x10 + (((uint8_t)(sequence) & 15) << 2))

struct list_header {
    uint8_t mark, flags;
    uint16_t sequence;
};
#define LIST (*(__xdata struct list_header *)OUT_BUFFER)

struct reply_header {
    uint8_t mark, outcome;
    uint16_t sequence, failed_sequence;
    uint8_t failed_operation, failed_dword;
};

__bit lists_are_open;
static __data uint8_t flags;
/* The next reply's header. Its sequence number is the one expected, and a failure stays in it. */
static __data struct reply_header report;

static void put_report(volatile __xdata uint8_t *to)
{
    __data uint8_t *from = (__data uint8_t *)&report;
    report.mark = REPLY_MARK;
    for (uint8_t left = sizeof report; left; left--)
        *to++ = *from++;
}

void lists_describe(volatile __xdata uint8_t *record)
{
    *record = (lists_are_open ? STATE_OPEN : 0) | (in_is_full ? STATE_REPLY_WAITING : 0);
    put_report(record + 1);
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
    mirror_pages = COPY_PAGE(report.sequence) - (IN_BUFFER >> 8);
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
        put_report(XDATA(COPY_PAGE(report.sequence) << 8));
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
