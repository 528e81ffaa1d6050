"""A stand-in for the newest tinygrad, of which no whole tree can be had.

`client` makes the libusb calls that tinygrad's USB code (zhentan/tinygrad at 1ddfacee) makes for
loads, stores and copies, and those by which later commits recover. `card` is a small computing
card for it to drive, and `works` is the program.
"""
