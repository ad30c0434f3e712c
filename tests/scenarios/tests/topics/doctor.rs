//! The checks of the host.
