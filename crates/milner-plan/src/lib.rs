//! The planner: a spec, a status and a request make a [`plan()`]. Nothing here does I/O.
//!
//! [`mod@plan`] is the entry point, and hands each request to `converge`, `stop`, `down` or [`teardown`].
//! They are made of one diff for each kind of thing: [`network`], [`pools`], [`files`], [`domains`],
//! [`nodes`] and [`upgrades`]. The tools call the same diffs to learn what is left to do, so a plan
//! cannot disagree with a run.

pub mod adopt;
mod converge;
pub mod domains;
mod down;
pub mod files;
pub mod forget;
pub mod link;
pub mod losses;
pub mod machines;
pub mod network;
pub mod nodes;
pub mod op;
pub mod placement;
pub mod plan;
pub mod pools;
pub mod publish;
pub mod quorum;
pub mod rebuild;
pub mod refills;
pub mod roster;
pub mod safekeeping;
mod seen;
pub mod stop;
pub mod taints;
pub mod teardown;
pub mod upgrades;

pub use nodes::minimum;
pub use op::{Op, Planned};
pub use plan::{plan, settings_for};
