//! Files on this machine: the user's folders, text as editors save it, private files and mounts.

mod chart_files;
pub mod mounts;
mod paths;
pub mod private;
mod removal;
pub mod sops;
mod text;
mod yaml_files;

pub use chart_files::{chart_files, chart_texts};
pub use paths::{cache_dir, config_home, home, typed_path};
pub use removal::remove_if_present;
pub use text::{line_at, oddity, read_text, text_of};
pub use yaml_files::{yaml_in, yaml_tree};
