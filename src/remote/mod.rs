//! Cards on another machine, and the server for them.
