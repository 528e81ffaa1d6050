/* The USB controller's events, and the two bulk endpoints, which move a packet at a time. */
#pragma once

#include "registers.h"

extern __bit usb_is_super;
extern __data uint16_t bulk_packet_size;
/*
 * An endpoint is *armed* for one packet at a time. These say whether OUT is armed, OUT_BUFFER has
 * a new packet, and IN_BUFFER has one that the host has yet to take.
 */
extern __bit out_is_armed, out_is_full, in_is_full;

/* Whether this boot follows a CPU restart. usb_stop_if_warm() finds that out. */
extern __bit usb_is_warm;

/* After a CPU restart this stops the endpoints, which could keep SPI reads out of their buffer. */
void usb_stop_if_warm(void);
void usb_start(void);
/* Returns once the link has carried a setup packet, or when no host seems to be there. */
void usb_await_host(void);
/* Serves the link and the bulk endpoints. Says if endpoint 0 has an event. */
bool usb_serve(void);

#define out_length() (OUT_LENGTH_HIGH << 8 | OUT_LENGTH_LOW)
void out_arm(void);
void in_arm(uint16_t length);

/*
 * These disarm an endpoint, and drop its packet. They may well reset its USB sequence number too:
 * on hardware they have run only for the standard requests that do so. Nothing else may call them.
 */
void out_flush(void);
void in_flush(void);

/* Called for every setup packet, since the speed is known only once there is a host. */
void usb_note_host(void);
