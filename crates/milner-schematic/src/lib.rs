//! Image Factory schematics and their IDs.
