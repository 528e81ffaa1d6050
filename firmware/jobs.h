/* The control requests that requests.c has left to the main loop. */
#pragma once

/* Runs the request in `setup`, and replies to it. */
void jobs_run_request(void);
