//! The look at the apps.

use milner_model::{Document, Result};
use milner_talos_config::Secrets;

pub fn look(_doc: &mut Document, _secrets: Option<&Secrets>) -> Result<()> {
    Ok(())
}
