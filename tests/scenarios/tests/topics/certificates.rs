//! Client certificates and the user's own files.
