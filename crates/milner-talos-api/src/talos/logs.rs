//! Reads a node's kernel and service logs.

use milner_wire::common::{ContainerDriver, Data};
use milner_wire::machine::{DmesgRequest, LogsRequest};
use tonic::Streaming;

use super::connection::Connection;
use super::{Client, MaintenanceClient};
use crate::CallResult;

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
                let request = DmesgRequest {
                    follow,
                    tail: false,
                };
                self.call(
                    "read the kernel's log",
                    self.read_limit,
                    self.machine().dmesg(request),
                )
                .await?
            }
            Log::Service(id, tail) => {
                let request = LogsRequest {
                    namespace: "system".into(),
                    id: id.into(),
                    driver: ContainerDriver::Containerd.into(),
                    follow,
                    tail_lines: tail.and_then(|lines| lines.try_into().ok()).unwrap_or(-1),
                };
                self.call(
                    &format!("read the log of {id}"),
                    self.read_limit,
                    self.machine().logs(request),
                )
                .await?
            }
        };

        Ok(Lines {
            connection: self.clone(),
            stream: stream.into_inner(),
            in_entries: matches!(log, Log::Kernel),
            unfinished: Vec::new(),
        })
    }
}

impl Lines {
    /// The next whole lines, or `None` at the end. One that is followed may be quiet for any length of time.
    pub async fn next(&mut self, limit: std::time::Duration) -> CallResult<Option<String>> {
        let message = self.stream.message();
        let whole = match self.connection.call("read the log", limit, message).await? {
            Some(data) => self.append(data.bytes),
            None if self.unfinished.is_empty() => return Ok(None),
            None => self.unfinished.len(),
        };
        let lines = self.unfinished.drain(..whole);
        Ok(Some(String::from_utf8_lossy(lines.as_slice()).into_owned()))
    }

    /// Says how many of the bytes so far are whole lines.
    fn append(&mut self, bytes: Vec<u8>) -> usize {
        self.unfinished.extend(bytes);
        if self.in_entries && !self.unfinished.is_empty() && !self.unfinished.ends_with(b"\n") {
            self.unfinished.push(b'\n');
        }
        let last_end = self.unfinished.iter().rposition(|byte| *byte == b'\n');
        last_end.map_or(0, |end| end + 1)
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
