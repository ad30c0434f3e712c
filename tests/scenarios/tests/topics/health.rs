//! Health and the watch.
