//! What a VM of `[vms]` is told at its first boot, and how to log in to it afterwards.

pub mod login;
mod seed;
mod user_data;

pub use seed::Seed;
