//! What a guest has written to its serial console.
