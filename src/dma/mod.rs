//! DMA allocators and streams.
