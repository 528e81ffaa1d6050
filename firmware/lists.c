/*
 * Running command lists. PROTOCOL.md has their format, and operations.c runs each operation.
 *
 * A list is one bulk OUT packet. It is run where the controller has stored it, and its reply is
 * built where the controller sends it from:
 *
 *     OUT_BUFFER   | 'L', flags, sequence | operation | operation | ...
 *                                         ^ source                    ^ source_end
 *     IN_BUFFER    | report               | result | ...
 *                                         ^ sink                      ^ sink_end
 *
 * A USB error can lose a list or a reply, and a register access must not happen twice. So:
 *
 * - A list runs only if it has the next sequence number. Any other packet, unless it is empty,
 *   *closes* the lists: none is taken until the host opens them again by a control request.
 * - A failed operation is stored in `report`. Later lists are counted and answered, but do not run
 *   until one has FORGET_FAILURE.
 * - Each reply is also stored in RAM, from where the host can fetch one that was lost.
 */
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
    PAD_REPLY = 0x02, /* to a full packet, so that one IN transfer collects several replies */
    FORGET_FAILURE = 0x04,
    THEN_CLOSE = 0x08,
    DATA_FOLLOWS = 0x10,  /* the list arms the SRAM engine, and the upload is queued behind it */
    AVOID_STAGING = 0x20, /* the reply's copy goes to one of `copy_pages` */
    UNKNOWN_FLAGS = 0xC0,
};

struct list_header {
    uint8_t mark, flags;
    uint16_t sequence;
};
#define LIST (*(__xdata struct list_header *)OUT_BUFFER)

/* The running list's flags, and the 256-byte page at which the copy of its reply starts. */
static __data uint8_t flags, copy_page;

/*
 * Where the copies of replies go, as numbers of 256-byte pages; each takes four. They avoid XDATA
 * 1000..5FFF, where a host stages firmware to run from RAM. Four lie in RAM, and three in the
 * unused rest of the IN buffer.
 */
static const __code uint8_t copy_pages[] = {0x00, 0x04, 0x08, 0x0C, 0x84, 0x88, 0x8C};

static uint8_t place_of_copy(void)
{
    uint8_t number = report.sequence;
    if (flags & AVOID_STAGING)
        return copy_pages[number % (uint8_t)sizeof copy_pages];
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
        uint8_t outcome = MALFORMED;
        if (!(flags & UNKNOWN_FLAGS))
            outcome = tlp_must_yield() ? INTERRUPTED : run_operation();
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
    /* Each result is stored twice as it is read: in the reply, and in the reply's copy. */
    mirror_pages = copy_page - (IN_BUFFER >> 8);
    if (flags & FORGET_FAILURE)
        report.outcome = DONE;
    tlp_was_slow = false;
    if (report.outcome == DONE)
        run_operations();
    /* If the arming failed, the SRAM data that follows would be taken for lists. */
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
        /* A packet was lost or repeated. Nothing more runs until the host opens the lists again. */
        count(COUNT_BAD_PACKETS);
        lists_close();
    } else {
        flags = LIST.flags;
        /* The host has yet to take the last reply, so this list stays for a later call. */
        if (flags & WANTS_REPLY && in_is_full)
            return;
        source_end = OUT_BUFFER + length;
        run_list();
    }
    out_is_full = false;
}

void lists_advance(void)
{
    /* A waiting control request goes first, since it may close the lists. */
    if (out_is_full && !control_job)
        take_packet();
    if (out_is_full || out_is_armed || !lists_are_open)
        return;
    /* The SRAM engine uses the OUT endpoint until its upload has arrived. */
    if (sram_was_uploading && sram_is_busy())
        return;
    sram_was_uploading = false;
    out_arm();
}
