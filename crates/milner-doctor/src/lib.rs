//! Checks the host.
