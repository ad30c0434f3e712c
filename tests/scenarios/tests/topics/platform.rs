//! The full example.
