//! `milner-talos deploy`.

use milner_model::Result;

use crate::session::Session;

pub async fn run(session: &mut Session) -> Result<()> {
    session.look_at_all().await.map(drop)
}
