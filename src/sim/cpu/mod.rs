//! The bridge's 8051 core.
