/*
 * Voiding a trial image's copy in flash; trial.h says why. Programming can clear bits without an
 * erase, so two places are programmed to zero: first the end marker, and then the fuse, which is
 * then *blown*.
 *
 *     0100     0104
 *     | length | jump, version, fuse, name, code ... | marker | checksums |
 */
#include "trial.h"

#include "header.h"
#include "spi.h"

/* In flash, the image's length comes before its code, and the marker after. */
#define LENGTH_IN_FLASH 0x0100
#define CODE_IN_FLASH 0x0104
#define FUSE_IN_FLASH (CODE_IN_FLASH + HEADER_ADDRESS + FUSE_IN_HEADER)
/* Shorter reads fill the buffer unreliably. */
#define RELIABLE_READ 4096
#define ATTEMPTS 5

#define STATUS_BUSY 0x01
#define STATUS_PROTECTION 0x1C

/* What read_checked() has read. This RAM holds nothing else until lists run. */
#define SEEN XDATA(0x0000)
#define SEEN_LENGTH 40
#define SEEN_HEADER (SEEN + CODE_IN_FLASH - LENGTH_IN_FLASH + HEADER_ADDRESS)
/* The marker is read along with the bytes around it, which show that a zero is not stale. */
#define BEFORE_MARKER 16

__idata uint8_t trial_state;
static __idata uint16_t marker_in_flash;

/* Gives the status register once the flash is ready, or after at least half a second. */
static uint8_t settled_status(void)
{
    uint8_t ready = 0;
    for (uint16_t tries = 10000; tries && ready < 3; tries--) {
        for (volatile uint16_t delay = 300; delay; delay--) {
        }
        spi_transact(FLASH_READ_STATUS, 0, 1);
        /* The first byte of a read can be stale, so one answer is not enough. */
        ready = SPI_BUFFER[0] & STATUS_BUSY ? 0 : ready + 1;
    }
    return SPI_BUFFER[0];
}

/*
 * Sends a command that changes the flash, with `length` zeros as its data. The buffer is filled
 * last, since another transaction could overwrite it.
 */
static void write_zeros(uint8_t opcode, uint16_t address, uint8_t length)
{
    spi_command(FLASH_WRITE_ENABLE);
    for (uint8_t i = 0; i < FUSE_LENGTH; i++)
        SPI_BUFFER[i] = 0;
    spi_transact(opcode, address, length);
    settled_status();
}

/*
 * Reads the flash into SEEN, and returns whether the result can be believed. The controller may
 * leave stale bytes in its buffer, and clearing that first would race with it. So this reads twice,
 * one byte apart. Stale bytes do not move, and so agree only if they are all alike.
 */
static bool read_checked(uint16_t address)
{
    bool varies = false;
    spi_transact(FLASH_READ, address - 1, RELIABLE_READ);
    for (uint8_t i = 0; i < SEEN_LENGTH; i++)
        SEEN[i] = SPI_BUFFER[1 + i];
    spi_transact(FLASH_READ, address - 2, RELIABLE_READ);
    for (uint8_t i = 0; i < SEEN_LENGTH; i++) {
        if (SEEN[i] != SPI_BUFFER[2 + i])
            return false;
        if (SEEN[i] != SEEN[0])
            varies = true;
    }
    return varies;
}

static bool read_header(void)
{
    for (uint8_t attempt = ATTEMPTS; attempt; attempt--)
        if (read_checked(LENGTH_IN_FLASH))
            return true;
    return false;
}

static bool saw_this_build(void)
{
    for (uint8_t i = FUSE_IN_HEADER + FUSE_LENGTH; i < HEADER_LENGTH; i++)
        if (SEEN_HEADER[i] != image_header[i])
            return false;
    return true;
}

static bool saw_blown_fuse(void)
{
    return !*(volatile __xdata uint32_t *)(SEEN_HEADER + FUSE_IN_HEADER);
}

static bool is_marker_spoilt(void)
{
    return read_checked(marker_in_flash - BEFORE_MARKER) && !SEEN[BEFORE_MARKER];
}

static uint8_t void_flash(void)
{
    for (uint8_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        /* The ROM or stock firmware may have switched protection on after writing the image. */
        if (settled_status() & STATUS_PROTECTION || attempt > 1)
            write_zeros(FLASH_WRITE_STATUS, 0, 1);
        /* The marker comes first: with only its fuse blown, a trial would pass for permanent. */
        write_zeros(FLASH_PROGRAM, marker_in_flash, 1);
        if (!is_marker_spoilt())
            continue;
        write_zeros(FLASH_PROGRAM, FUSE_IN_FLASH, FUSE_LENGTH);
        if (read_header() && saw_blown_fuse())
            return TRIAL_VOIDED;
    }
    /* Erasing needs no buffer, so it may work where programming does not. */
    write_zeros(FLASH_ERASE_SECTOR, marker_in_flash, 0);
    return TRIAL_NOT_VOIDED;
}

/*
 * Voids the image in flash if it is this build. After a CPU restart or a load into RAM, it may be
 * another. If the flash cannot be read, it is voided all the same: the ROM is a way back, and a
 * valid image that hangs leaves none.
 */
static uint8_t void_own_image(void)
{
    marker_in_flash = CODE_IN_FLASH + (uint16_t)image_end;
    if (read_header()) {
        if (!saw_this_build())
            return TRIAL_NOT_VOIDED;
        marker_in_flash = CODE_IN_FLASH + *(volatile __xdata uint16_t *)SEEN;
        /* An earlier run has voided it, or it has been made permanent since. */
        if (saw_blown_fuse())
            return is_marker_spoilt() ? TRIAL_VOIDED : TRIAL_NONE;
    }
    return void_flash();
}

void trial_void_image(void)
{
    if (!image_fuse[0])
        return;
    uint8_t clocks = CLOCK_CONTROL;
    spi_start_writing();
    trial_state = void_own_image();
    CLOCK_CONTROL = clocks;
}
