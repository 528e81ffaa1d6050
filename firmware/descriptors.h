/* The standard descriptors, and Microsoft's, which make Windows bind WinUSB by itself. */
#pragma once

/* bcdDevice, by which a host knows the protocol without asking. */
#define PROTOCOL_MAJOR 1
#define PROTOCOL_MINOR 1

#define REQUEST_WINDOWS 0xD4

/* Each replies to the request in `setup`, or stalls. */
void descriptors_send(void);
void descriptors_send_windows(void);
