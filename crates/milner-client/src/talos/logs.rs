//! A node's own logs.
