/*
 * Jobs: the control requests that change what the main loop works on. requests.c does not answer
 * those in the middle of other work, but leaves them for the main loop to run here.
 */
#pragma once

/* Runs the request in `setup`, and replies to it. */
void jobs_run_request(void);
