//! Backups: an archive in a folder, a copy of each volume in a restic repository, and an entry that ties them.
//!
//! | In the folder | Holds |
//! |---|---|
//! | `NAME.tar.gz[.age]` | the [`archive`]. It is written last, and a backup exists once it does. |
//! | `index/CLUSTER-ID.json` | the [`Entry`], which can be read without the archive's key |
//! | `index/CLUSTER-ID.unfinished` | nothing; it marks a backup that is being made or deleted |
//! | `CLUSTER-DIGEST.restic/` | the [`Repository`], unless the config names another |

pub mod archive;
mod catalog;
pub mod choice;
pub mod folder;
mod name;
mod restic;
mod retention;
pub mod store;

pub use catalog::{Backup, Catalog, Entry, Reason, key};
pub use name::{Name, id_at};
pub use restic::{PASSWORD_FILE, Repository, own_password};
