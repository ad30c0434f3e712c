//! What a wait shows, and the evidence that needs no sudo.
