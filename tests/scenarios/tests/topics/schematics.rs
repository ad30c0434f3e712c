//! Schematics, extensions and a Factory of one's own.
