#include "operations.h"

#include "chip.h"
#include "control.h"
#include "slot.h"
#include "sram.h"
#include "tlp.h"
#include "wait.h"

enum { WRITE = 1, FILL, READ, WRITE_CONFIG, POLL, READ_XDATA, WRITE_XDATA, ARM, FENCE, WATCH };

#define ADDRESS_LENGTH 8
/* A running link leaves its up state for a moment when it retrains. */
#define RETRAIN_MS 50
#define ENGINE_IDLE_MS 500
/*
 * A poll slows down as it goes on. It is *eager* for about 1 ms, and reads without pause. It is
 * then *brisk* for BRISK_MS, and reads about every 40 µs. After that it reads once in each ms.
 */
#define EAGER_READS 255
#define BRISK_MS 32
#define BRISK_TURNS 120

__data uint16_t source_end, sink_end;

/* An operation's first dword: `tlp` for one on the card, and `chip` for one on the bridge. */
static __data union {
    uint32_t dword;
    struct {
        uint8_t code, type, enables, dwords;
    } tlp;
    struct {
        uint8_t code, byte;
        uint16_t word;
    } chip;
} head;

#define has_operands(length) (source_end - (uint16_t)source >= (length))
#define has_room(length) (sink_end - (uint16_t)sink >= (length))
#define operand_word(offset) (*(__xdata uint16_t *)(source + (offset)))

/* `type` is byte 0 of the TLP. The masks hide its bits for a 64-bit address and for type 1. */
#define is_memory_write() ((uint8_t)(head.tlp.type & 0xDF) == 0x40)
#define is_config_write() ((head.tlp.type & 0xFE) == 0x44)
#define is_read() ((uint8_t)(head.tlp.type & 0xDF) == 0x00 || (head.tlp.type & 0xFE) == 0x04)

/*
 * Waits for `condition`. If the time runs out or a control request needs the main loop, it returns
 * from the calling function.
 */
#define AWAIT(condition, milliseconds, failure)                                                    \
    if (!(condition)) {                                                                            \
        timer_start(WAIT_TIMER, milliseconds);                                                     \
        while (!(condition)) {                                                                     \
            if (control_job)                                                                       \
                return INTERRUPTED;                                                                \
            if (timer_expired(WAIT_TIMER))                                                         \
                return failure;                                                                    \
            keep_alive();                                                                          \
        }                                                                                          \
    }

static inline void load_header(void)
{
    TLP_TYPE = head.tlp.type;
    TLP_ENABLES = head.tlp.enables & 0x0F;
    tlp_load_address();
}

static uint8_t write(void)
{
    uint16_t length = ADDRESS_LENGTH + 4;
    source_step = 0;
    if (head.tlp.code == WRITE) {
        source_step = 4;
        length = ADDRESS_LENGTH + head.tlp.dwords * (uint8_t)4;
    }
    if (!is_memory_write() || !head.tlp.dwords || !has_operands(length))
        return MALFORMED;
    AWAIT(is_link_up(), RETRAIN_MS, LINK_DOWN)
    load_header();
    tlp_write(head.tlp.dwords);
    if (!source_step)
        source += 4;
    return DONE;
}

static uint8_t read(void)
{
    if (!is_read() || !head.tlp.dwords || !has_operands(ADDRESS_LENGTH) ||
        !has_room(head.tlp.dwords << 2))
        return MALFORMED;
    load_header();
    return tlp_read(head.tlp.dwords);
}

static uint8_t write_config(void)
{
    if (!is_config_write() || head.tlp.dwords != 1 || !has_operands(ADDRESS_LENGTH + 4))
        return MALFORMED;
    load_header();
    tlp_load_data();
    tlp_send();
    return tlp_await();
}

/* Whether the dword just read matches. `source` has a mask, and then the wanted value. */
static bool matches(void)
{
    for (uint8_t i = 0; i < 4; i++)
        if ((TLP_DATA[3 - i] & source[i]) != source[4 + i])
            return false;
    return true;
}

static __data uint16_t milliseconds_left;
static __data uint8_t eager_reads, brisk_milliseconds;

/* Waits until a poll's next read is due. It uses SLOT_TIMER, since reads use WAIT_TIMER. */
static void pace_poll(void)
{
    if (eager_reads) {
        if (!--eager_reads && brisk_milliseconds)
            timer_start(SLOT_TIMER, 1);
        keep_alive();
    } else if (brisk_milliseconds) {
        for (uint8_t turns = BRISK_TURNS; turns; turns--)
            keep_alive();
        if (timer_expired(SLOT_TIMER)) {
            timer_start(SLOT_TIMER, 1);
            brisk_milliseconds--;
            milliseconds_left--;
        }
    } else {
        milliseconds_left--;
        pause_ms(1);
    }
}

/*
 * Reads a dword repeatedly. A poll waits for a match, and fails if none comes. A watch waits for a
 * difference, and succeeds either way.
 */
static uint8_t poll(void)
{
    static __data uint8_t outcome;
    static __bit is_watch;
    if (!is_read() || head.tlp.dwords != 1 || !has_operands(ADDRESS_LENGTH + 12) || !has_room(4))
        return MALFORMED;
    load_header();
    is_watch = head.tlp.code == WATCH;
    milliseconds_left = operand_word(8);
    eager_reads = milliseconds_left || is_watch ? EAGER_READS : 0;
    /* The brisk phase needs SLOT_TIMER, which a starting slot is using. */
    brisk_milliseconds = slot_is_starting ? 0 : BRISK_MS;
    for (;;) {
        tlp_send();
        if ((outcome = tlp_await()) != DONE)
            return outcome;
        if (matches() != is_watch)
            break;
        if (control_job || !eager_reads && !milliseconds_left) {
            if (!is_watch)
                outcome = milliseconds_left ? INTERRUPTED : TIMED_OUT;
            break;
        }
        pace_poll();
    }
    tlp_collect(1); /* puts the last dword in the reply */
    source += 12;
    return outcome;
}

/* Reads or writes XDATA. `head.chip` has the bank and the address. */
static uint8_t copy(void)
{
    static __data uint16_t length, padded;
    if (head.chip.byte > 1 || !has_operands(4))
        return MALFORMED;
    length = operand_word(0);
    padded = length + 3 & ~3;
    source += 4;
    if (padded < length ||
        !(head.chip.code == READ_XDATA ? has_room(padded) : has_operands(padded)))
        return MALFORMED;
    if (head.chip.code == WRITE_XDATA) {
        copy_from = (uint16_t)source;
        copy_to = head.chip.word;
        copy_to_bank = head.chip.byte;
        source += padded;
    } else {
        copy_from = head.chip.word;
        copy_from_bank = head.chip.byte;
        copy_to = (uint16_t)sink;
        copy_xdata(length);
        /* The reply's copy is made from the reply, so that no register is read twice. */
        copy_from = (uint16_t)sink;
        copy_to = copy_from + (mirror_pages << 8);
        sink += padded;
    }
    copy_xdata(length);
    return DONE;
}

/*
 * Arms the SRAM engine once it is idle. Arming a busy one has been seen to lose the first sectors
 * of the next transfer. `head.chip` has the first slot and the number of sectors.
 */
static uint8_t arm(void)
{
    static __data uint8_t slots;
    uint16_t last_sector = (head.chip.word & ~SRAM_TO_HOST) - 1;
    slots = (uint8_t)(last_sector / SECTORS_PER_SLOT) + 1;
    if (last_sector >= SRAM_SLOTS * SECTORS_PER_SLOT ||
        head.chip.byte > (uint8_t)(SRAM_SLOTS - slots))
        return MALFORMED;
    AWAIT(!sram_is_busy(), ENGINE_IDLE_MS, SRAM_ENGINE_BUSY)
    sram_arm(head.chip.word, head.chip.byte, slots);
    return DONE;
}

/*
 * Waits until a count that the card keeps in XDATA reaches a value, modulo 256. Only one byte is
 * read, since the card could change a longer value in the middle of the read.
 */
static uint8_t fence(void)
{
    if (!has_operands(4) || operand_word(0) > LONGEST_TIMER_MS)
        return MALFORMED;
    AWAIT((int8_t)(REGISTER(head.chip.word) - head.chip.byte) >= 0, operand_word(0), TIMED_OUT)
    source += 4;
    return DONE;
}

uint8_t run_operation(void)
{
    head.dword = next_dword();
    /* Most operations are writes, and the switch takes longer to reach them. */
    if (head.tlp.code == WRITE || head.tlp.code == FILL)
        return write();
    switch (head.tlp.code) {
    case READ:
        return read();
    case WRITE_CONFIG:
        return write_config();
    case POLL:
    case WATCH:
        return poll();
    case READ_XDATA:
    case WRITE_XDATA:
        return copy();
    case ARM:
        return arm();
    case FENCE:
        return fence();
    }
    return MALFORMED;
}
