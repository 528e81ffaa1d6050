#include "trial.h"

#include "spi.h"

/* The image lies at 0100 in flash, where its length comes before the code. */
#define IMAGE_IN_FLASH 0x0100
#define FUSE_OFFSET 8
#define FUSE_LENGTH 4
#define SECOND_SECTOR 0x1000
/* Shorter reads fill the buffer unreliably. */
#define SOUND_READ 4096
#define ATTEMPTS 5

#define STATUS_BUSY 0x01
#define STATUS_PROTECTION 0x1C

/* Gives the status register once the flash is ready, or after at least half a second. */
static uint8_t settled_status(void)
{
    uint8_t ready = 0;
    for (uint16_t tries = 10000; tries && ready < 2; tries--) {
        for (volatile uint16_t delay = 300; delay; delay--) {
        }
        SPI_BUFFER[0] = STATUS_BUSY;
        spi_transact(FLASH_READ_STATUS, 0, 1);
        /* The first byte of a read can be stale, so one answer is not enough. */
        ready = SPI_BUFFER[0] & STATUS_BUSY ? 0 : ready + 1;
    }
    return SPI_BUFFER[0];
}

static void write_zeros(uint8_t opcode, uint16_t address, uint8_t length)
{
    for (uint8_t i = 0; i < FUSE_LENGTH; i++)
        SPI_BUFFER[i] = 0;
    spi_command(FLASH_WRITE_ENABLE);
    spi_transact(opcode, address, length);
    settled_status();
}

static bool is_fuse_blown(void)
{
    uint8_t bits = 0;
    for (uint8_t i = 0; i <= FUSE_LENGTH; i++)
        SPI_BUFFER[FUSE_OFFSET + i] = 0xFF;
    spi_transact(FLASH_READ, IMAGE_IN_FLASH, SOUND_READ);
    for (uint8_t i = 0; i < FUSE_LENGTH; i++)
        bits |= SPI_BUFFER[FUSE_OFFSET + i];
    /* The name follows the fuse, and shows that the zeros came from the flash. */
    return !bits && SPI_BUFFER[FUSE_OFFSET + FUSE_LENGTH] == 'c';
}

static uint8_t blow_fuse(void)
{
    for (uint8_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        /* The ROM and stock firmware may have switched protection on behind the image. */
        if (settled_status() & STATUS_PROTECTION || attempt > 1)
            write_zeros(FLASH_WRITE_STATUS, 0, 1);
        write_zeros(FLASH_PROGRAM, IMAGE_IN_FLASH + FUSE_OFFSET, FUSE_LENGTH);
        if (is_fuse_blown())
            return TRIAL_VOIDED;
    }
    /* Erasing needs no buffer, so it may work where programming does not. */
    write_zeros(FLASH_ERASE_SECTOR, SECOND_SECTOR, 0);
    return TRIAL_NOT_VOIDED;
}

/* A CPU restart can keep code RAM, and must not void whatever the flash holds by then. */
static void remember(uint8_t state) __naked
{
    (void)state;
    __asm
        mov  a, dpl
        mov  dptr, #_image_fuse
        orl  _PCON, #PCON_CODE_WRITE
        movx @dptr, a
        anl  _PCON, #~PCON_CODE_WRITE
        ret
    __endasm;
}

void trial_void_image(void)
{
    if (trial_state() != TRIAL_PENDING)
        return;
    uint8_t clocks = CLOCK_CONTROL;
    spi_start_writing();
    uint8_t state = blow_fuse();
    CLOCK_CONTROL = clocks;
    remember(state);
}
