/*
 * The field firmware's request F0. It sends one TLP, or starts a stream: a run of adjacent dwords
 * that are written from bulk OUT, or read into bulk IN.
 */
#pragma once

/* The jobs of F0 OUT and F0 IN. */
void stream_begin(void);
void stream_send_completion(void);

/* Moves one packet, if one is due. */
void stream_advance(void);
void stream_cancel(void);
