//! A node's own logs.

use milner_machine::{MASK, MachineConfig, hidden_values};
use milner_wire::common::{ContainerDriver, Data};
use milner_wire::machine::{DmesgRequest, LogsRequest};
use tonic::Streaming;

use super::connection::Connection;
use super::{Client, MaintenanceClient};
use crate::{CallResult, Live};

/// How much of a service's log can explain what it waits for now.
const RECENT_LINES: u32 = 40;
const SECRET_NAMES: [&str; 5] = ["pass", "secret", "token", "key", "auth"];
/// Anything shorter would match ordinary words.
const SHORTEST_SECRET: usize = 6;

/// Which log to read.
#[derive(Clone, Copy, Debug)]
pub enum Log<'a> {
    /// It holds Talos's own lines too.
    Kernel,
    /// With the number of lines from its end, or `None` for all.
    Service(&'a str, Option<u32>),
}

/// A log as the node sends it.
pub struct Lines {
    connection: Connection,
    stream: Streaming<Data>,
    /// The kernel's log comes as one message for each entry, a service's in chunks cut anywhere.
    in_entries: bool,
    unfinished: Vec<u8>,
}

impl Connection {
    async fn open(&self, log: Log<'_>, follow: bool) -> CallResult<Lines> {
        let stream = match log {
            Log::Kernel => {
                let request = DmesgRequest { follow, tail: false };
                self.call("read the kernel's log", self.read_limit, self.machine().dmesg(request)).await?
            }
            Log::Service(id, tail) => {
                let request = LogsRequest {
                    namespace: "system".into(),
                    id: id.into(),
                    driver: ContainerDriver::Containerd.into(),
                    follow,
                    tail_lines: tail.and_then(|lines| lines.try_into().ok()).unwrap_or(-1),
                };
                self.call(&format!("read the log of {id}"), self.read_limit, self.machine().logs(request)).await?
            }
        };
        let in_entries = matches!(log, Log::Kernel);
        Ok(Lines { connection: self.clone(), stream: stream.into_inner(), in_entries, unfinished: Vec::new() })
    }
}

impl Lines {
    /// The next whole lines, or `None` at the end. One that is followed may be quiet for any length of time.
    pub async fn next(&mut self, limit: std::time::Duration) -> CallResult<Option<String>> {
        let whole = match self.connection.call("read the log", limit, self.stream.message()).await? {
            Some(data) => {
                self.unfinished.extend(data.bytes);
                if self.in_entries && self.unfinished.last().is_some_and(|byte| *byte != b'\n') {
                    self.unfinished.push(b'\n');
                }
                self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1)
            }
            None if self.unfinished.is_empty() => return Ok(None),
            None => self.unfinished.len(),
        };
        Ok(Some(String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into_owned()))
    }

    async fn all(mut self) -> CallResult<String> {
        let mut text = String::new();
        while let Some(lines) = self.next(self.connection.read_limit).await? {
            text.push_str(&lines);
        }
        Ok(text)
    }
}

impl Client {
    pub async fn open_log(&self, log: Log<'_>, follow: bool) -> CallResult<Lines> {
        self.connection.open(log, follow).await
    }

    /// As the node has it, with any secret that it holds.
    pub async fn log(&self, log: Log<'_>) -> CallResult<String> {
        self.open_log(log, false).await?.all().await
    }
}

impl MaintenanceClient {
    /// Talos before 1.13 shows no log in maintenance mode.
    pub async fn open_log(&self, log: Log<'_>, follow: bool) -> CallResult<Lines> {
        self.connection.open(log, follow).await
    }
}

/// The values of a machine config that its node's logs must not show.
#[derive(Default)]
pub struct SecretValues(Vec<String>);

impl SecretValues {
    /// A plan masks more, but its other values are words that a log needs.
    fn of(config: &MachineConfig) -> Self {
        let is_secret = |name: &str| SECRET_NAMES.iter().any(|secret| name.to_lowercase().contains(secret));
        let secret = |(name, value): (String, String)| match value.split_once('=') {
            Some((variable, value)) if name == "environment" => is_secret(variable).then(|| value.to_owned()),
            _ => is_secret(&name).then_some(value),
        };
        let values = hidden_values(&config.to_yaml()).into_iter().flatten().filter_map(secret);
        let mut values: Vec<_> = values.filter(|value| value.len() >= SHORTEST_SECRET).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK))
    }
}

impl Live {
    pub fn secret_values(&self, node: &str) -> SecretValues {
        self.seen.get(node).map(|seen| SecretValues::of(&seen.config)).unwrap_or_default()
    }

    /// The kernel's log, then the last lines of the kubelet's and etcd's, each after its name. What cannot be read
    /// is left out.
    pub async fn recent_logs(&self, node: &str) -> String {
        let Some(client) = self.client(node) else {
            return String::new();
        };
        let service = async |id: &str| -> String {
            let log = client.log(Log::Service(id, Some(RECENT_LINES))).await.unwrap_or_default();
            log.lines().map(|line| format!("{id}: {line}\n")).collect()
        };
        let (kernel, kubelet, etcd) = tokio::join!(client.log(Log::Kernel), service("kubelet"), service("etcd"));
        self.secret_values(node).hide(&[kernel.unwrap_or_default(), kubelet, etcd].concat())
    }
}
