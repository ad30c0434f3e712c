//! A machine that runs some of the cluster's VMs.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Not;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::address_in;
use crate::{Accel, Arch, names};

/// The name of the host that `[host]` describes.
pub const DEFAULT_HOST: &str = "default";

pub(super) fn default_host() -> String {
    DEFAULT_HOST.to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    #[serde(default = "default_host")]
    pub name: String,
    pub uri: String,
    /// Where the other hosts reach it. Only where the config sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    pub data_root: PathBuf,
    pub arch: Arch,
    /// The config does not set the `arch` of this remote host, so a look at it will.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub arch_is_a_guess: bool,
    pub accel: Accel,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub overcommit: bool,
    /// The pool of the ISO and the system disks.
    pub pool: String,
    /// The pool of the persistent volumes.
    pub volume_pool: String,
    /// It keeps this from when it joins the cluster, whatever its name. A look at the hosts tells it.
    #[serde(default)]
    pub number: u32,
    /// The cluster has something there, and the config no longer names it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_retired: bool,
}

impl Host {
    /// A virsh command for the user to paste. It always carries the URI.
    pub fn virsh(&self, arguments: impl fmt::Display) -> String {
        format!("`virsh -c {} {arguments}`", names::shell_word(&self.uri))
    }

    /// Its URI, if that names another machine.
    pub fn remote(&self) -> Option<Url> {
        let url = Url::parse(&self.uri).ok()?;
        url.host_str()
            .is_some_and(|it| !it.is_empty())
            .then_some(url)
    }

    /// Its own address on the bridge. The nodes count up from the first host's, and the other hosts down from the end.
    pub fn gateway(&self, cidr: Ipv4Net) -> Ipv4Addr {
        match self.number {
            0 => address_in(cidr, 1),
            number => u32::from(cidr.broadcast()).saturating_sub(number).into(),
        }
    }

    /// Its table in the config, as the start of a key.
    pub fn table(&self) -> String {
        match self.name.as_str() {
            DEFAULT_HOST => "host".into(),
            name => format!("hosts.{name}"),
        }
    }

    /// Turns the keys of `[host]` in a message into those of its own table.
    pub fn reword(&self, text: &str) -> String {
        let mut text = text.replace("[host]", &format!("[{}]", self.table()));
        for key in ["accel", "arch", "data_root", "pool", "volume_pool"] {
            text = text.replace(&format!("host.{key}"), &format!("{}.{key}", self.table()));
        }
        text.replace("`scripts/setup host`", &self.setup())
    }

    /// The command that prepares it.
    pub fn setup(&self) -> String {
        match self.remote() {
            Some(_) => format!("`scripts/setup host {}`", self.name),
            None => "`scripts/setup host`".into(),
        }
    }
}
