//! `milner-talos logs`: prints a node's log. It takes no lock, so it works while another run waits for the node.

use std::io::{self, Write};
use std::time::Duration;

use milner_cli::{Input, Output};
use milner_model::cluster::Talos;
use milner_model::{Code, Error, Node, Result, Scope, names, readiness};
use milner_plan::nodes;
use milner_talos_api::talos::logs::Log;
use milner_talos_api::{CallError, Failure, Live};

use crate::stored_secrets;

const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Options {
    /// The node, with or without the cluster prefix, or as named in Kubernetes; it may be left out where one is selected
    #[arg(value_name = "NODE")]
    name: Option<String>,
    /// A Talos service, such as kubelet or etcd [default: the kernel's log, which holds Talos's own]
    service: Option<String>,
    /// Go on printing as the log grows
    #[arg(long, short)]
    follow: bool,
    /// Print only this many of a service's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
}

pub fn run(input: &Input, mut options: Options) -> Result<Output> {
    let mut doc = input.read()?;
    if let Some(word) = options.name.take() {
        let is_a_service = options.service.is_none()
            && doc.only_selected().is_ok()
            && doc.full_name(&word).is_err();
        if is_a_service {
            options.service = Some(word);
        } else {
            doc.narrow(None, &[word])?;
        }
    }
    if options.tail.is_some() && options.service.is_none() {
        let hint = "name one, such as kubelet, or pipe the kernel's log through `tail`";
        return Err(Error::input(Code::Usage, "--tail needs a service", hint));
    }
    let limit = if options.follow {
        FOREVER
    } else {
        input.timeout
    };
    milner_talos_api::block_on(print(doc.scope(), doc.only_selected()?, &options, limit))?;
    Ok(Output::default())
}

async fn print(scope: Scope<'_>, node: &Node, options: &Options, limit: Duration) -> Result<()> {
    let name = node.name.as_str();
    if node.cloud_init().is_some() {
        let hint = format!(
            "`just ssh {name} sudo journalctl` shows its log, and `just console {name} --log` its console"
        );
        return Err(Error::input(
            Code::Usage,
            format!("{name} does not run Talos"),
            hint,
        ));
    }
    let observer = stored_secrets::observer(scope.spec)?;
    let live = observer.ask_talos(scope, &[(name, node.role)]).await;
    let log = match &options.service {
        Some(id) => Log::Service(id, options.tail),
        None => Log::Kernel,
    };
    let opened = if let Some(client) = live.client(name) {
        client.open_log(log, options.follow).await
    } else if let Some(client) = live.maintenance.get(name) {
        client.open_log(log, options.follow).await
    } else if live.cluster.nodes.get(name) == Some(&Talos::Foreign) {
        return Err(nodes::untrusted(scope, live.cluster.has_secrets, &[name]));
    } else {
        let silence = readiness::silence(&live.cluster, name);
        return Err(no_log(Code::TalosUnreachable, name, silence));
    };
    let mut lines = match opened {
        Ok(lines) => lines,
        Err(error) => return Err(explain(error, &live, name, options).await),
    };

    let secrets = live.secret_values(name);
    loop {
        let text = match lines.next(limit).await {
            Ok(Some(text)) => milner_diagnose::scrub(&secrets.hide(&text)),
            Ok(None) => return Ok(()),
            Err(error) => return Err(explain(error, &live, name, options).await),
        };
        match io::stdout().write_all(text.as_bytes()) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Err(cause) => return Err(Error::io("write to", "stdout".as_ref(), cause)),
        }
    }
}

/// Talos refuses a log either as it is opened or in place of its first line.
async fn explain(error: CallError, live: &Live, name: &str, options: &Options) -> Error {
    if error.detail.contains("was not registered") {
        no_service(live, name, options.service.as_deref().unwrap_or_default()).await
    } else if error.failure == Failure::Unsupported && live.maintenance.contains_key(name) {
        no_log(
            Code::TalosFailed,
            name,
            "Talos before 1.13 shows none in maintenance mode",
        )
    } else {
        error.into()
    }
}

fn no_log(code: Code, name: &str, why: impl std::fmt::Display) -> Error {
    let hint =
        format!("`just console {name} --log` shows its console, and `just doctor` how far it got");
    Error::failed(code, format!("cannot read the log of {name}: {why}"), hint)
}

async fn no_service(live: &Live, name: &str, wanted: &str) -> Error {
    let services = match live.client(name) {
        Some(client) => client.services().await.unwrap_or_default(),
        None => Vec::new(),
    };
    let ids = services.iter().map(|service| service.id.as_str());
    let hint = match names::nearest(wanted, ids.clone()) {
        Some(id) if id == wanted => {
            format!("it has not started yet; `just logs {name}` shows what it waits for")
        }
        Some(id) => format!("did you mean {id}?"),
        None if services.is_empty() => format!("`just logs {name}` shows the kernel's log"),
        None => format!("its services are {}", ids.collect::<Vec<_>>().join(", ")),
    };
    Error::input(
        Code::NoSuchLog,
        format!("{name} has no log of a service {wanted}"),
        hint,
    )
}
