//! Talos secrets, credentials and machine configs.
