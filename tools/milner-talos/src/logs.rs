//! `milner-talos logs`. It takes no lock, so it works while another run waits for the node.

use std::io::{self, Write};
use std::time::Duration;

use milner_client::talos::logs::Log;
use milner_client::{CallError, Failure, Live, Observer};
use milner_core::pipe::{Input, Output};
use milner_core::{Document, Error, Result, names};
use milner_machine::Secrets;
use milner_plan::cluster::Talos;
use milner_plan::nodes;

use crate::run::silence;

const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Options {
    /// A Talos service, such as kubelet or etcd [default: the kernel's log, which holds Talos's own]
    service: Option<String>,
    /// Go on printing as the log grows
    #[arg(long, short)]
    follow: bool,
    /// Print only this many of a service's last lines
    #[arg(long, value_name = "LINES", requires = "service")]
    tail: Option<u32>,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read()?;
    let node = doc.only_selected()?;
    let observer = Observer::new(Secrets::load(&doc.cluster.secrets_dir)?)?;
    milner_client::block_on(async {
        let live = observer.ask_talos(&doc, &[(&node.name, node.role)]).await;
        print(&doc, &live, &node.name, options, if options.follow { FOREVER } else { input.timeout }).await
    })?;
    Ok(Output::text(""))
}

async fn print(doc: &Document, live: &Live, name: &str, options: &Options, limit: Duration) -> Result<()> {
    let log = options.service.as_deref().map_or(Log::Kernel, |id| Log::Service(id, options.tail));
    let opened = match (live.client(name), live.maintenance.get(name), live.cluster.nodes.get(name)) {
        (Some(client), ..) => client.open_log(log, options.follow).await,
        (_, Some(client), _) => client.open_log(log, options.follow).await,
        (.., Some(Talos::Foreign)) => return Err(nodes::untrusted(doc, live.cluster.has_secrets, &[name])),
        _ => return Err(no_log("talos-unreachable", name, &silence(live, name))),
    };
    let outcome = async {
        let (mut lines, secrets) = (opened?, live.secret_values(name));
        while let Some(text) = lines.next(limit).await? {
            if let Err(cause) = io::stdout().write_all(milner_ladder::scrub(&secrets.hide(&text)).as_bytes()) {
                return Ok(Err(cause));
            }
        }
        Ok::<_, CallError>(Ok(()))
    };
    match outcome.await {
        Ok(Err(cause)) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", "stdout".as_ref(), cause))
        }
        Ok(_) => Ok(()),
        Err(error) if error.detail.contains("was not registered") => Err(no_service(live, name, options).await),
        Err(error) if error.failure == Failure::Unsupported && live.maintenance.contains_key(name) => {
            Err(no_log("talos-failed", name, "Talos before 1.13 shows none in maintenance mode"))
        }
        Err(error) => Err(error.into()),
    }
}

fn no_log(code: &str, name: &str, why: &str) -> Error {
    let hint = format!("`just console {name} --log` shows its console, and `just doctor` how far it got");
    Error::failed(code, format!("cannot read the log of {name}: {why}"), hint)
}

async fn no_service(live: &Live, name: &str, options: &Options) -> Error {
    let services = match live.client(name) {
        Some(client) => client.services().await.unwrap_or_default(),
        None => Vec::new(),
    };
    let (wanted, ids) = (options.service.as_deref().unwrap_or_default(), services.iter().map(|it| it.id.as_str()));
    let hint = match names::nearest(wanted, ids.clone()) {
        Some(id) if id == wanted => format!("it has not started yet; `just logs {name}` shows what it waits for"),
        Some(id) => format!("did you mean {id}?"),
        None if services.is_empty() => format!("`just logs {name}` shows the kernel's log"),
        None => format!("its services are {}", ids.collect::<Vec<_>>().join(", ")),
    };
    Error::input("no-such-log", format!("{name} has no log of a service {wanted}"), hint)
}
