//! Tries a change to a node's links, routes or firewall in Talos's try mode, which undoes itself.

use std::time::{Duration, Instant};

use milner_cli::progress;
use milner_model::{Code, Error, Node, Obstacle, Result};
use milner_talos_api::Live;
use milner_talos_api::talos::{Apply, Client};
use milner_talos_config::MachineConfig;

use crate::attempt::{Attempt, or_wait};
use crate::session::Session;

/// Talos goes back to the old config this long after a try, unless it is given another.
const TRY_LASTS: Duration = Duration::from_secs(60);
/// Talos acts on a config only after it has answered, and tells nobody when it is done.
const STEADY_FOR: Duration = Duration::from_secs(3);

/// Returns a look that reached the node with the wanted network, or `None` if the try did not reach the node.
pub async fn survive(
    session: &Session,
    node: &Node,
    client: &Client,
    running: &MachineConfig,
    wanted: &MachineConfig,
) -> Result<Option<Live>> {
    let name = &node.name;
    // One node at a time, so that a bad change never cuts off all at once.
    let _turn = session.turn.lock().await;
    // A saved config that is not the wanted one shows the next run that this one was killed in its try.
    let saved = client.apply(running, Apply::Live).await;
    if let Attempt::Again(_) = or_wait(saved.and(Ok(Attempt::Done)))? {
        return Ok(None);
    }
    progress::say(format!("{name}: trying the change to its network"));
    let trial = running.with_network_of(wanted);
    let began = Instant::now();
    // The change itself may cut off the answer.
    match client.apply(&trial, Apply::Try).await {
        Err(error) if !error.is_transient() => return Err(error.into()),
        _ => {}
    }

    let mut waiter = session.waiter();
    let mut answers_since = None;
    loop {
        // Each look dials anew, and a firewall spares the connections that are open.
        let live = session.ask_talos(node).await;
        let obstacle = match live.config(name) {
            Some(config) if config == running && began.elapsed() < TRY_LASTS => return Ok(None),
            Some(config) if config == running => return Err(undone(name)),
            Some(_) if answers_since.get_or_insert_with(Instant::now).elapsed() > STEADY_FOR => {
                return Ok(Some(live));
            }
            Some(_) => "it has to go on answering",
            None => {
                answers_since = None;
                "it does not answer; Talos undoes the change within a minute"
            }
        };
        waiter.pause_for(name, Obstacle::other(obstacle)).await?;
    }
}

fn undone(name: &str) -> Error {
    Error::failed(
        Code::ChangeFailed,
        format!("the change to its network cut {name} off from this host, so Talos has undone it"),
        "correct the patch's links, routes or firewall, which `just plan` lists; then run `just up`",
    )
}
