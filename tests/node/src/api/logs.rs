//! A service's log, and the kernel's.

use futures::{StreamExt, stream};
use milner_wire::common::Data;
use milner_wire::machine::{DmesgRequest, LogsRequest};
use time::format_description::well_known::Rfc3339;
use tonic::Status;

use super::{Api, Role, Stream, chunks};
use crate::node::Phase;
use crate::node::journal::Entry;

fn time_of(entry: &Entry) -> String {
    entry.at.format(&Rfc3339).unwrap_or_default()
}

fn log_line(entry: &Entry) -> String {
    if entry.source == "etcd" {
        format!("{}\n", entry.text)
    } else {
        format!("{} {}\n", time_of(entry), entry.text)
    }
}

impl Api {
    pub(super) fn service_log(&self, request: LogsRequest) -> Result<Stream<Data>, Status> {
        self.allow(Role::Reader)?;
        let LogsRequest {
            namespace,
            id,
            follow,
            tail_lines,
            ..
        } = request;
        if namespace != "system" && id != "kubelet" {
            return Err(Status::unknown(format!("container {id:?} not found")));
        }
        // A service has a log only once it has run, so one that waits or pulls its image has none.
        let has_run = (self.node.state().services.get(&id)).is_some_and(|service| {
            service
                .events
                .iter()
                .any(|event| event.phase == Phase::Running)
        });
        if !has_run && id != "controller-runtime" {
            return Err(Status::unknown(format!("log {id:?} was not registered")));
        }
        let lines = move |entries: Vec<Entry>| {
            Vec::from_iter(entries.iter().filter(|it| it.source == id).map(log_line))
        };
        let (past, future) = self.node.entries();
        let mut past = lines(past);
        past.drain(..usize::try_from(tail_lines).map_or(0, |tail| past.len().saturating_sub(tail)));
        let batches =
            stream::iter([past]).chain(future.map(lines).take(if follow { usize::MAX } else { 0 }));
        Ok(batches
            .flat_map(|lines| stream::iter(chunks(lines.concat().as_bytes(), 1024)))
            .map(Ok)
            .boxed())
    }

    pub(super) fn kernel_log(
        &self,
        DmesgRequest { follow, tail }: DmesgRequest,
    ) -> Result<Stream<Data>, Status> {
        self.allow(Role::Reader)?;
        let (past, future) = self.node.entries();
        let batches = stream::iter((!tail).then_some(past)).chain(future.take(if follow {
            usize::MAX
        } else {
            0
        }));
        let message = |entry: Entry| {
            let bytes =
                format!("user: warning: [{}]: {}\n", time_of(&entry), entry.text).into_bytes();
            Ok(Data {
                metadata: None,
                bytes,
            })
        };
        Ok(batches
            .flat_map(|batch| stream::iter(batch.into_iter().filter(|it| it.kernel)))
            .map(message)
            .boxed())
    }
}
