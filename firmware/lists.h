/*
 * Command lists, which PROTOCOL.md specifies. A list carries many accesses in one bulk OUT
 * packet, and is run where it lies. Its reply, if it asks for one, is one bulk IN packet.
 *
 * After a USB error the host must learn what ran. So lists are numbered and run only in order,
 * nothing runs after a failed operation until the host says so, and a copy of each reply stays in
 * RAM.
 */
#pragma once

/* Runs a list if one has come, and then readies the OUT endpoint for the next. */
void lists_advance(void);
/* Takes no more lists until the host opens them again, and drops one that has yet to run. */
void lists_close(void);
