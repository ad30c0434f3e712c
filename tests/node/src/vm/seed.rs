//! A NoCloud seed, read as cloud-init and netplan read it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::domain::Drive;
use crate::sys;

/// What a first boot takes from the seed.
#[derive(Serialize, Deserialize)]
pub struct Seed {
    pub instance_id: String,
    pub hostname: String,
    pub fqdn: Option<String>,
    pub user: User,
    pub ethernet: Ethernet,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MetaData {
    instance_id: String,
    local_hostname: String,
}

#[derive(Deserialize)]
struct CloudConfig {
    hostname: Option<String>,
    fqdn: Option<String>,
    users: [User; 1],
}

#[derive(Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub shell: Option<String>,
    #[serde(default)]
    pub ssh_authorized_keys: Vec<String>,
}

#[derive(Deserialize)]
struct NetworkConfig {
    version: u8,
    ethernets: BTreeMap<String, Ethernet>,
}

#[derive(Serialize, Deserialize)]
pub struct Ethernet {
    #[serde(rename = "match")]
    pub card: Card,
    pub addresses: [Ipv4Net; 1],
    #[serde(default)]
    pub routes: Vec<Route>,
    #[serde(default)]
    pub nameservers: Nameservers,
    pub mtu: Option<u16>,
    #[serde(default)]
    dhcp4: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Card {
    pub macaddress: String,
}

#[derive(Serialize, Deserialize)]
pub struct Route {
    pub to: Ipv4Net,
    pub via: Ipv4Addr,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Nameservers {
    pub addresses: Vec<Ipv4Addr>,
    pub search: Vec<String>,
}

/// A MIME message, or one of its parts.
struct Message<'a> {
    head: &'a str,
    body: &'a str,
}

impl<'a> Message<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (head, body) = text
            .split_once("\n\n")
            .context("no empty line ends the MIME headers")?;
        Ok(Self { head, body })
    }

    fn header(&self, wanted: &str) -> &'a str {
        (self.head.lines())
            .filter_map(|line| line.split_once(':'))
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map_or("", |(_, value)| value.trim())
    }

    fn last_part(&self) -> Result<Self> {
        ensure!(!self.header("MIME-Version").is_empty(), "it is not MIME");
        let (_, boundary) = (self.header("Content-Type").strip_prefix("multipart/"))
            .and_then(|rest| rest.split_once("boundary="))
            .context("it is not a multipart with a boundary")?;
        let boundary = boundary.trim_matches('"');
        let (_, part) = (self.body.split_once(&format!("\n--{boundary}--")))
            .and_then(|(parts, _)| parts.rsplit_once(&format!("--{boundary}\n")))
            .context("its parts are not between boundaries")?;
        Self::parse(part)
    }

    fn text(&self) -> Result<String> {
        if self.header("Content-Transfer-Encoding") != "base64" {
            return Ok(self.body.to_owned());
        }
        let bytes = BASE64_STANDARD.decode(self.body.replace('\n', ""))?;
        Ok(String::from_utf8(bytes)?)
    }
}

fn yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_saphyr::from_str(text)?)
}

fn cloud_config(user_data: &str) -> Result<CloudConfig> {
    let user_data = user_data.replace("\r\n", "\n");
    let part = Message::parse(&user_data)?.last_part()?;
    let text = part.text()?;
    let is_config = match part.header("Content-Type").split(';').next() {
        Some("text/cloud-config") => true,
        Some("" | "text/plain" | "text/x-not-multipart") => text.starts_with("#cloud-config"),
        _ => false,
    };
    ensure!(is_config, "its last part is not a cloud-config");
    yaml(&text)
}

fn ethernet(network_config: &str) -> Result<Ethernet> {
    let NetworkConfig { version, ethernets } = yaml(network_config)?;
    ensure!(version == 2, "it is not of version 2");
    let Ok([ethernet]) = <[Ethernet; 1]>::try_from(Vec::from_iter(ethernets.into_values())) else {
        bail!("it does not have one ethernet");
    };
    ensure!(!ethernet.dhcp4, "it asks for DHCP");
    Ok(ethernet)
}

fn read_file<T>(drive: &Drive, name: &str, parse: fn(&str) -> Result<T>) -> Result<T> {
    sys::run("mtype", &["-i", &drive.file, &format!("::{name}")])
        .and_then(|text| parse(&text))
        .with_context(|| format!("the seed's {name} is bad"))
}

impl Seed {
    pub fn read(drive: &Drive) -> Result<Self> {
        ensure!(drive.format == "raw", "the seed is not a raw disk");
        let label = sys::run("blkid", &["-p", "-o", "value", "-s", "LABEL", &drive.file]);
        ensure!(
            label.is_ok_and(|label| matches!(label.trim(), "CIDATA" | "cidata")),
            "the seed has no file system with the label CIDATA"
        );
        let meta_data: MetaData = read_file(drive, "meta-data", yaml)?;
        let config = read_file(drive, "user-data", cloud_config)?;
        let [user] = config.users;
        Ok(Self {
            instance_id: meta_data.instance_id,
            hostname: config.hostname.unwrap_or(meta_data.local_hostname),
            fqdn: config.fqdn,
            user,
            ethernet: read_file(drive, "network-config", ethernet)?,
        })
    }
}
