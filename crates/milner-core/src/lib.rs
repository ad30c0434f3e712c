//! The config, the document and the manners that every tool shares.
