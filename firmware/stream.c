#include "stream.h"

#include "chip.h"
#include "control.h"
#include "tlp.h"
#include "usb.h"

enum mode { SINGLE, WRITING, READING };

#define TYPE_HAS_DATA 0x40
#define ANSWER_LENGTH 8
#define ANSWER_ENGINE_ERROR 0x01
#define ANSWER_NONE 0xFF

static __data uint8_t mode;
static __data uint32_t dwords_left;

void stream_cancel(void)
{
    mode = SINGLE;
}

void stream_begin(void)
{
    uint8_t wanted = setup.index & 3;
    stream_cancel();
    if (wanted > READING) {
        control_stall();
        return;
    }
    TLP_TYPE = setup.value;
    TLP_ENABLES = setup.value >> 8;
    source = (__xdata uint8_t *)CONTROL_BUFFER;
    tlp_load_address();
    if (wanted == SINGLE) {
        if (setup.value & TYPE_HAS_DATA)
            tlp_load_data();
        tlp_send();
    } else if ((dwords_left = *(__xdata uint32_t *)source)) {
        mode = wanted;
        if (mode == WRITING)
            out_arm();
    }
    /* The reply comes last, so that the next request cannot overwrite the operands of this one. */
    control_reply(0);
}

void stream_send_completion(void)
{
    uint8_t outcome = tlp_await();
    if (!control_is_awaited)
        return;
    for (uint8_t i = 0; i < ANSWER_LENGTH; i++)
        CONTROL_DATA[i] = 0;
    if (outcome == ENGINE_ERROR) {
        TLP_STATUS = TLP_ERROR;
        CONTROL_DATA[7] = ANSWER_ENGINE_ERROR;
    } else if (outcome == NO_COMPLETION) {
        CONTROL_DATA[7] = ANSWER_NONE;
    } else {
        CONTROL_DATA[0] = TLP_DATA[3];
        CONTROL_DATA[1] = TLP_DATA[2];
        CONTROL_DATA[2] = TLP_DATA[1];
        CONTROL_DATA[3] = TLP_DATA[0];
        CONTROL_DATA[4] = COMPLETION_STATUS;
        CONTROL_DATA[5] = COMPLETION_COUNT;
        CONTROL_DATA[6] = COMPLETION_FLAGS;
    }
    control_reply(ANSWER_LENGTH);
}

/* Takes up to `most` dwords off the stream, and ends it if they are its last. */
static uint16_t take(uint16_t most)
{
    if (dwords_left <= most) {
        mode = SINGLE;
        return dwords_left;
    }
    dwords_left -= most;
    return most;
}

static void write_packet(void)
{
    uint16_t length = out_length();
    uint16_t dwords = take((length > bulk_packet_size ? bulk_packet_size : length) >> 2);
    if (dwords << 2 != length || !dwords)
        count(COUNT_BAD_PACKETS);
    if (dwords) {
        source = (__xdata uint8_t *)OUT_BUFFER;
        source_step = 4;
        tlp_write(dwords);
    }
    if (mode == WRITING)
        out_arm();
}

static void read_packet(void)
{
    sink = (__xdata uint8_t *)IN_BUFFER;
    mirror_pages = 0;
    tlp_was_slow = false;
    uint8_t outcome = tlp_read(take(bulk_packet_size >> 2));
    if (outcome != DONE) {
        /* The stream ends short, with the reason in place of the dword that failed. */
        *sink++ = outcome;
        mode = SINGLE;
    }
    in_arm((uint16_t)sink - IN_BUFFER);
}

void stream_advance(void)
{
    if (out_is_full) {
        /* A packet outside a stream is left alone: flashers fill the SPI buffer that way. */
        out_is_full = false;
        if (mode == WRITING)
            write_packet();
    }
    if (mode == READING && !in_is_full)
        read_packet();
}
