//! The calls that upgrade a node.
