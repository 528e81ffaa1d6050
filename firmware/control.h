/*
 * Control transfers on endpoint 0. A request that only reads state is answered at once, even in the
 * middle of other work. One that changes what the main loop works on is deferred to that loop as a
 * *job*, and cuts the waits of a running list short.
 */
#pragma once

#include "registers.h"

struct setup {
    uint8_t type, request;
    uint16_t value, index, length;
};
extern __data struct setup setup;

#define CONTROL_DATA XDATA(CONTROL_BUFFER)

/* Whether `setup` holds a job that the main loop has yet to start. */
extern __bit control_job;
/* Whether the host still waits for the job that is running, and has sent no other request. */
extern __bit control_is_awaited;

/*
 * Serves the stages of a transfer. Returns true if `setup` holds a new request, which the caller
 * must reply to, stall or defer.
 */
bool control_serve(void);

/* Sends as much of `length` bytes of CONTROL_DATA as was asked for; 0 acknowledges. */
void control_reply(uint16_t length);
void control_reply_from(const __code uint8_t *bytes, uint8_t length);
void control_stall(void);
/* Sets `control_job`, once any OUT data is in CONTROL_DATA. */
void control_defer(void);
