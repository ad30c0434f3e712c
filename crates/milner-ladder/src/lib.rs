//! How far a node has come on its way to being ready, and what holds it there.
