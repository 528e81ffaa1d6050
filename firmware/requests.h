/* The control requests. PROTOCOL.md specifies the vendor's. */
#pragma once

#include "control.h"

#define TYPE_IN 0x80
#define TYPE_RECIPIENT 0x03
#define TO_DEVICE 0x00
#define TO_INTERFACE 0x01
#define TO_ENDPOINT 0x02
#define VENDOR_OUT 0x40
#define VENDOR_IN 0xC0

enum {
    GET_STATUS = 0x00,
    CLEAR_FEATURE = 0x01,
    SET_FEATURE = 0x03,
    SET_ADDRESS = 0x05,
    GET_DESCRIPTOR = 0x06,
    GET_CONFIGURATION = 0x08,
    SET_CONFIGURATION = 0x09,
    GET_INTERFACE = 0x0A,
    SET_INTERFACE = 0x0B,
    SET_EXIT_LATENCIES = 0x30,
    SET_ISOCHRONOUS_DELAY = 0x31,

    REQUEST_TELEMETRY = 0xC0,
    REQUEST_STATUS = 0xD0,
    REQUEST_OPEN = 0xD1,
    REQUEST_COUNTERS = 0xD2,
    REQUEST_RESTART = 0xD3,
    REQUEST_READ_XDATA = 0xE4,
    REQUEST_WRITE_XDATA = 0xE5,
    REQUEST_TLP = 0xF0,
    REQUEST_SRAM = 0xF2,
    REQUEST_POWER = 0xF3,
};

#define POWER_WITHOUT_WAITING 1
#define RESTART_THROUGH_ROM 1
#define TLP_REQUEST_LENGTH 12

/* The high byte of wIndex, which in the XDATA requests is the bank. */
#define bank() ((uint8_t)(setup.index >> 8))

extern __idata uint8_t configuration;

/* Answers the request in `setup`, defers it to jobs.c, or stalls it if it is unknown. */
void requests_dispatch(void);
