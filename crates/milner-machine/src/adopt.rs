//! Takes over a config that milner did not make.
