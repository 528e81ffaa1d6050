#include "sram.h"

#include "chip.h"

#define COMMAND_DOWNLOAD 0x02
#define COMMAND_UPLOAD 0x03

__bit sram_was_uploading;

static const __code struct step reset_pulses[] = {
    {0xC42A, 0xFF, 0x01}, {0x900B, 0xFF, 0x01}, {0xC42A, 0xFF, 0x08},
    {0xC42A, 0xFE, 0x00}, {0x900B, 0xFE, 0x00}, {0xC42A, 0xF7, 0x00},
    {0xB298, 0xFF, 0x04}, {0xB298, 0xFB, 0x00}, {0},
};

void sram_arm(uint16_t sectors, uint8_t first_slot, uint8_t slots)
{
    sram_was_uploading = !(sectors & SRAM_TO_HOST);
    SRAM_RESET = 0;
    SECTOR_SIZE_HIGH = 512 >> 8;
    SECTOR_SIZE_LOW = 0;
    SRAM_FIRST = 0x80 | first_slot;
    SRAM_END = first_slot + (slots ? slots : 1);
    SECTOR_COUNT_HIGH = sectors >> 8 & 0x7F;
    SECTOR_COUNT_LOW = sectors;
    SRAM_COMMAND = sram_was_uploading ? COMMAND_UPLOAD : COMMAND_DOWNLOAD;
    SRAM_SLOT = first_slot;
}

void sram_reset_if_busy(void)
{
    sram_was_uploading = false;
    if (!SRAM_STATUS)
        return;
    count(COUNT_ENGINE_RESETS);
    run_steps(reset_pulses);
}
