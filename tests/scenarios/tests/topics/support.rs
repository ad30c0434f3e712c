//! The archive for a bug report.
