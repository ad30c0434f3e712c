//! Time sync, which etcd, trustd and the kubelet wait for.

use super::{Node, Phase};
use crate::faults::Fault;
use crate::sys;

const CONTROLLER: &str = "time.SyncController";
const SERVER: &str = "time.cloudflare.com";

impl Node {
    pub fn time_sync_is_off(&self) -> bool {
        self.config().is_some_and(|config| {
            let off = |document: &serde_json::Value| {
                document["kind"] == "TimeSyncConfig" && document["enabled"] == false
            };
            config.machine.time.disabled || config.documents.iter().any(off)
        })
    }

    fn cannot_find_time_server(&self) -> bool {
        self.booted_without_dns && self.has_fault(Fault::NoDns)
    }

    pub fn time_is_in_sync(&self) -> bool {
        !(self.has_fault(Fault::NoTimeSync) || self.cannot_find_time_server())
            || self.time_sync_is_off()
    }

    /// Logs what one attempt to set the clock comes to.
    pub fn query_time(&self) {
        if self.cannot_find_time_server() {
            let error = format!("lookup {SERVER} on 127.0.0.53:53: server misbehaving");
            self.controller_says(
                CONTROLLER,
                &format!("failed looking up {SERVER:?}, ignored"),
                Some(&error),
            );
        } else if !self.time_is_in_sync() {
            let own = self.state().ip.unwrap_or(std::net::Ipv4Addr::UNSPECIFIED);
            let error = format!("read udp {own}:41234->162.159.200.1:123: i/o timeout");
            self.controller_says(
                CONTROLLER,
                "time query error with server \"162.159.200.1\"",
                Some(&error),
            );
        }
    }

    /// Holds `service` back until the clock is right.
    pub async fn await_time(&self, service: &str) {
        self.query_time();
        while !self.time_is_in_sync() {
            self.set_service(service, Phase::Waiting, None, "Waiting for time sync");
            sys::pause(100).await;
        }
    }
}
