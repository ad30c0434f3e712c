//! The pure diff between a config and a live cluster.
