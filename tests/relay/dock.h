/* What the C clients share: field requests to a dock that holds a simulated RX 7900 XTX. */
#include <libusb-1.0/libusb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define MEMORY 0x800000000ull
#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                    \
        exit(3);                                                                                   \
    }

static _Thread_local libusb_device_handle *dock;
static pthread_mutex_t engine = PTHREAD_MUTEX_INITIALIZER;

static int issue(int kind, int mode, uint64_t address, uint32_t operand)
{
    uint32_t payload[3] = {address, address >> 32, operand};
    return libusb_control_transfer(dock, 0x40, 0xf0, 0x0f00 | kind, mode, (void *)payload, 12, 1000);
}

static void config_write(uint32_t bus, int offset, uint32_t value)
{
    uint8_t completion[8];
    CHECK(issue(0x44 | (bus > 0), 0, bus << 24 | offset, value) == 12)
    CHECK(libusb_control_transfer(dock, 0xc0, 0xf0, 0, 0, completion, 8, 1000) == 8)
    CHECK(completion[4] == 0 && completion[7] == 0)
}

static int stream(int is_write, uint64_t address, void *data, int length)
{
    pthread_mutex_lock(&engine);
    int result = issue(is_write ? 0x60 : 0x20, is_write ? 1 : 2, address, length / 4);
    if (result >= 0)
        result = libusb_bulk_transfer(dock, is_write ? 0x02 : 0x81, data, length, NULL, 1000);
    pthread_mutex_unlock(&engine);
    return result;
}

/* Claims the dock, and maps the card's memory at MEMORY. */
static void bring_up(void)
{
    uint8_t link;
    int result = libusb_set_configuration(dock, 1);
    if (result < 0) {
        puts(libusb_strerror(result));
        exit(4);
    }
    CHECK(libusb_claim_interface(dock, 0) == 0 && libusb_set_interface_alt_setting(dock, 0, 0) == 0)
    CHECK(libusb_control_transfer(dock, 0x40, 0xf3, 1, 0, NULL, 0, 10000) == 0)
    CHECK(libusb_control_transfer(dock, 0xc0, 0xe4, 0xb450, 0, &link, 1, 1000) == 1)
    CHECK(link == 0x78)
    for (uint32_t bus = 0; bus < 4; bus++) {
        config_write(bus, 0x18, 4 << 16 | (bus + 1) << 8);
        config_write(bus, 0x24, 0xffff0000);
        config_write(bus, 0x28, 8);
        config_write(bus, 0x2c, 8);
        config_write(bus, 0x04, 6);
    }
    config_write(4, 0x14, 8);
    config_write(4, 0x04, 6);
}
