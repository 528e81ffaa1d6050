/*
 * Command lists, which docs/protocol.md specifies. A list is one bulk OUT packet, and is run where
 * it lies. Its reply, if it asks for one, is one bulk IN packet, of which a copy stays in RAM.
 */
#pragma once

/* Runs a list, if one has come and there is room for its reply. */
void lists_advance(void);
void lists_close(void);
