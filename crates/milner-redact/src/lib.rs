//! Hides secrets in text that is about to be shown or handed on.
//!
//! [`scrub`] hides what has the shape of a secret, and needs to know nothing. A [`Mask`] hides
//! values that are known. [`KnownSecrets`] collects such values, and masks their encodings too.

mod known;
mod mask;
mod names;
mod shapes;

pub use known::KnownSecrets;
pub use mask::{MASK, Mask};
pub use names::{is_secret_name, mentions_a_secret};
pub use shapes::scrub;

/// Anything shorter would match ordinary words.
pub const SHORTEST_SECRET: usize = 6;
