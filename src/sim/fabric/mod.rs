//! The PCIe side: the chip's two ports and the card in the slot.
