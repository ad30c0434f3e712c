//! What `adopt` claims.
