#include "board.h"

#include "chip.h"
#include "spi.h"

#define FAULT_PIN 1

/* The power monitor, an INA231: its I2C addresses, its registers, and the dock's shunt. */
#define MONITOR_WRITE 0x8A
#define MONITOR_READ 0x8B
#define MONITOR_CONFIGURATION 0
#define MONITOR_SHUNT 1
#define MONITOR_BUS 2
#define SHUNT_MICROOHMS 2197

#define I2C_POINTER_WRITTEN 0x42
#define I2C_READ_DONE 0x48
#define ROUTE_I2C 0x10

__idata uint8_t board_serial[4];
static __bit is_dock;

static const __code struct step i2c_setup[] = {
    {0xC629, 0x00, 0x13}, /* the clock pin */
    {0xC62A, 0x00, 0x14}, /* the data pin */
    {0xC87B, 0x00, 0xC4}, {0xC876, 0x00, 0x18}, {0xC877, 0x00, 0x4A}, {0},
};

static const __code struct step i2c_go[] = {
    {0xC878, 0x00, 0x00}, {0xC879, 0x00, 0x00}, {0xC87C, 0x00, 0x00}, {0xC87D, 0x00, 0x00},
    {0xC875, 0x00, 0xFF}, {0xC875, 0x00, 0x01}, {0},
};

/* The flash's one-time programmable area holds a dock's serial number: four bytes and their XOR. */
static bool read_serial(void)
{
    uint8_t parity = 0, bits = 0;
    spi_command(FLASH_ENTER_OTP);
    spi_transact(FLASH_READ, 0, 5);
    for (uint8_t i = 0; i < 4; i++) {
        uint8_t byte = SPI_BUFFER[i];
        board_serial[i] = byte;
        parity ^= byte;
        bits |= byte;
    }
    parity ^= SPI_BUFFER[4];
    spi_command(FLASH_LEAVE_OTP);
    /* A flash with no such area gives its ordinary first bytes, which are all ones. */
    return bits && !parity && (board_serial[0] & board_serial[1] & board_serial[2]) != 0xFF;
}

void board_start(void)
{
    for (uint8_t tries = 3; tries && !is_dock; tries--)
        is_dock = read_serial();
    if (is_dock) {
        PIN_MODE(FAULT_PIN) = PIN_INPUT;
        board_show(LED_BLUE);
        return;
    }
    for (uint8_t i = 0; i < 4; i++)
        board_serial[i] = 0xFF;
}

void board_show(uint8_t colour)
{
    if (!is_dock)
        return;
    PIN_MODE(LED_RED) = colour == LED_RED ? PIN_LOW : PIN_HIGH;
    PIN_MODE(LED_GREEN) = colour == LED_GREEN ? PIN_LOW : PIN_HIGH;
    PIN_MODE(LED_BLUE) = colour == LED_BLUE ? PIN_LOW : PIN_HIGH;
}

/*
 * Returns the controller's status. A write sends `first`, and if `read_length` is 0 also the two
 * bytes in I2C_BUFFER. A read puts `read_length` bytes there.
 */
static uint8_t i2c_transact(uint8_t address, uint8_t first, uint8_t read_length)
{
    I2C_ADDRESS = address;
    I2C_FIRST = first;
    I2C_WRITE = !read_length;
    I2C_READ_LENGTH = read_length;
    run_steps(i2c_go);
    /* A count bounds this wait to about 15 ms, since keep_alive()'s caller may have the timer. */
    for (uint16_t tries = UINT16_MAX; tries && !(I2C_STATUS & I2C_DONE); tries--) {
    }
    uint8_t result = I2C_STATUS;
    I2C_STATUS = I2C_DONE;
    return result;
}

void board_start_monitor(void)
{
    if (!is_dock)
        return;
    run_steps(i2c_setup);
    XDATA(I2C_BUFFER)[0] = 0x41;
    XDATA(I2C_BUFFER)[1] = 0x27;
    i2c_transact(MONITOR_WRITE, MONITOR_CONFIGURATION, 0);
}

static uint16_t read_monitor(uint8_t index)
{
    if (!is_dock || i2c_transact(MONITOR_WRITE, index, 1) != I2C_POINTER_WRITTEN)
        return 0;
    BUFFER_ROUTE |= ROUTE_I2C;
    uint8_t result = i2c_transact(MONITOR_READ, 0, 2);
    BUFFER_ROUTE &= ~ROUTE_I2C;
    return result == I2C_READ_DONE ? XDATA(I2C_BUFFER)[0] << 8 | XDATA(I2C_BUFFER)[1] : 0;
}

/*
 * The current for `steps` of 2.5 µV across the shunt: steps * 2500 / SHUNT_MICROOHMS. It is worked
 * out a bit at a time, since the firmware is linked without SDCC's routines for long arithmetic.
 */
static uint16_t milliamps(uint16_t steps)
{
    uint16_t quotient = 0, remainder = 0;
    for (uint8_t bits = 16; bits; bits--, steps <<= 1) {
        quotient <<= 1;
        remainder <<= 1;
        if (steps & 0x8000)
            remainder += 2500;
        for (; remainder >= SHUNT_MICROOHMS; remainder -= SHUNT_MICROOHMS)
            quotient++;
    }
    return quotient > INT16_MAX ? INT16_MAX : quotient;
}

void board_measure(void)
{
    __xdata uint16_t *const record = (__xdata uint16_t *)CONTROL_BUFFER;
    uint16_t reading = read_monitor(MONITOR_BUS);
    record[0] = reading + (reading >> 2); /* steps of 1.25 mV */
    reading = read_monitor(MONITOR_SHUNT);
    record[1] = reading & 0x8000 ? -milliamps(-reading) : milliamps(reading);
    XDATA(CONTROL_BUFFER)[4] = is_dock && !(PIN_LEVELS & 1 << FAULT_PIN);
}
