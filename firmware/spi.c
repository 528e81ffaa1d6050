#include "spi.h"

#define NO_ADDRESS 0x04
#define THREE_ADDRESS_BYTES 0x07

void spi_start(void)
{
    CPU_EVENT = 0x04;
    BUFFER_ROUTE = 0x02;
    SPI_DIVIDER = 0x04;
}

void spi_start_writing(void)
{
    CPU_EVENT = 0x04;
    CLOCK_CONTROL |= 1;
    BUFFER_ROUTE = 0x02;
    SPI_DIVIDER = 0x04;
}

void spi_transact(uint8_t opcode, uint16_t address, uint16_t length)
{
    bool has_address =
        opcode == FLASH_READ || opcode == FLASH_PROGRAM || opcode == FLASH_ERASE_SECTOR;
    SPI_MODE = opcode == FLASH_PROGRAM || opcode == FLASH_WRITE_STATUS;
    SPI_OFFSET[0] = 0;
    SPI_OFFSET[1] = 0;
    SPI_OPCODE = opcode;
    SPI_FORMAT = has_address ? THREE_ADDRESS_BYTES : NO_ADDRESS;
    SPI_ADDRESS_LOW = address;
    SPI_ADDRESS_MIDDLE = address >> 8;
    SPI_ADDRESS_HIGH = 0;
    SPI_LENGTH_HIGH = length >> 8;
    SPI_LENGTH_LOW = length;
    SPI_GO = 1;
    /*
     * A count bounds the wait, so that voiding a trial image does not depend on a timer. Nobody
     * has measured the SPI clock, so this allows about 15 ms, and as much again for each 256 bytes.
     */
    for (uint8_t rounds = (length >> 8) + 1; rounds; rounds--)
        for (uint16_t tries = UINT16_MAX; tries && SPI_GO & 1; tries--) {
        }
    /* Nobody knows why the mode is cleared four times, but that sequence has run on hardware. */
    for (uint8_t times = 4; times; times--)
        SPI_MODE = 0;
}
