//! `milner-talos remote-config`: a kubeconfig and a talosconfig for the published APIs. It dials no node.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use milner_cli::{Input, Output, progress};
use milner_files::private;
use milner_model::spec::Published;
use milner_model::{Code, Error, Result, Spec};
use milner_systemd::forwarders::Forwarders;
use milner_talos_config::credentials::{remote_kubeconfig, remote_talosconfig};
use milner_talos_config::{KUBECONFIG_FILE, SECRETS_FILE, TALOSCONFIG_FILE};

use crate::stored_secrets;

#[derive(clap::Args)]
pub struct Options {
    /// Print this file
    #[arg(conflicts_with = "out")]
    file: Option<File>,
    /// Write both files into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Dial through an SSH tunnel, as is done anyway if the APIs are on loopback
    #[arg(long)]
    tunnel: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Kubeconfig,
    Talosconfig,
}

pub fn run(input: &Input, options: Options) -> Result<Output> {
    if options.file.is_none() && options.out.is_none() {
        return Err(Error::input(
            Code::Usage,
            "say which file to print, or where to write both",
            "add `kubeconfig`, `talosconfig` or `--out FOLDER`",
        ));
    }
    let spec = input.read()?.spec;
    let address = published_address(&spec)?;
    let needs_tunnel = options.tunnel || address.is_loopback();
    let dialled = if needs_tunnel {
        Ipv4Addr::LOCALHOST
    } else {
        address
    };
    let secrets = stored_secrets::require(&spec)?;
    let kubeconfig = remote_kubeconfig(&spec, dialled, &secrets)?;
    let talosconfig = remote_talosconfig(&spec, dialled, &secrets)?;
    if let Some(folder) = &options.out {
        check_is_no_secrets_folder(folder)?;
        for (name, text) in [
            (KUBECONFIG_FILE, &kubeconfig),
            (TALOSCONFIG_FILE, &talosconfig),
        ] {
            let path = folder.join(name);
            private::replace(&path, text).map_err(|cause| Error::io("write", &path, cause))?;
            progress::say(format!("wrote {}", path.display()));
        }
    }
    if needs_tunnel {
        let [kubernetes, talos] =
            Published::apis(address).map(|api| format!("-L {}:{}", api.listen.port(), api.listen));
        progress::say(format!(
            "On the other machine, open the tunnel first: `ssh -fN {kubernetes} {talos} HOST`"
        ));
    }
    Ok(match options.file {
        Some(File::Kubeconfig) => Output::text(kubeconfig),
        Some(File::Talosconfig) => Output::text(talosconfig),
        None => Output::default(),
    })
}

/// Files for an address that nothing listens on would not work.
fn published_address(spec: &Spec) -> Result<Ipv4Addr> {
    let Some(address) = spec.api_address() else {
        return Err(Error::input(
            Code::NotPublished,
            "the config does not publish the APIs",
            "put `api = true` under [publish], and run `just up`",
        ));
    };
    let forwarders = Forwarders::of(&spec.cluster.name)?;
    for api in Published::apis(address) {
        if forwarders.listen(&api.name) != Some(api.listen) {
            return Err(Error::failed(
                Code::NotPublished,
                format!("the APIs are not published on {address} yet"),
                "run `just up`",
            ));
        }
    }
    Ok(address)
}

fn check_is_no_secrets_folder(folder: &Path) -> Result<()> {
    if !folder.join(SECRETS_FILE).exists() {
        return Ok(());
    }
    Err(Error::input(
        Code::Usage,
        format!(
            "{} holds a cluster's secrets, and this host's own kubeconfig and talosconfig",
            folder.display()
        ),
        "give --out another folder",
    ))
}
