/* The SPI flash, used only during the boot. Data passes through OUT_BUFFER. */
#pragma once

#include "registers.h"

#define FLASH_WRITE_STATUS 0x01
#define FLASH_PROGRAM 0x02
#define FLASH_READ 0x03
#define FLASH_READ_STATUS 0x05
#define FLASH_WRITE_ENABLE 0x06
#define FLASH_ERASE_SECTOR 0x20
#define FLASH_ENTER_OTP 0xB1
#define FLASH_LEAVE_OTP 0xC1

#define SPI_BUFFER XDATA(OUT_BUFFER)

void spi_start(void);
/*
 * The set-up that flashers use for writing. It sets a bit of CLOCK_CONTROL that breaks link
 * training, so the caller must restore that register.
 */
void spi_start_writing(void);
/* The opcode decides whether the address is sent, and which way the data goes. */
void spi_transact(uint8_t opcode, uint16_t address, uint16_t length);
#define spi_command(opcode) spi_transact(opcode, 0, 0)
