//! A client for etcd's JSON gateway.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::select_ok;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pki::{self, Authority, Subject};

/// A 64-bit number, which the gateway writes as a string.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id(pub u64);

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.0.to_string()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: Id,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Members {
    member: Member,
    members: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Header {
    pub member_id: Id,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub header: Header,
    pub version: String,
    pub db_size: Id,
    pub db_size_in_use: Id,
    pub leader: Id,
    pub raft_index: Id,
    pub raft_term: Id,
    pub raft_applied_index: Id,
    pub errors: Vec<String>,
    pub is_learner: bool,
}

#[derive(Deserialize)]
struct Failure {
    error: String,
}

#[derive(Deserialize)]
struct Streamed {
    result: Piece,
}

#[derive(Deserialize)]
struct Piece {
    blob: String,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    host: String,
}

impl Client {
    pub fn local(ca: &Authority) -> Result<Self> {
        let identity = ca.issue(
            Subject {
                common_name: "talos",
                ..Subject::default()
            },
            pki::CLIENT,
        )?;
        Ok(Self {
            http: ca.https_client(Some(&identity))?,
            host: "127.0.0.1".to_owned(),
        })
    }

    /// The first of `hosts` that lists the members, and that list.
    pub async fn find(&self, hosts: &[String]) -> Result<(Self, Vec<Member>)> {
        ensure!(!hosts.is_empty(), "no control plane is known");
        let attempts = hosts.iter().map(|host| {
            let client = Self {
                http: self.http.clone(),
                host: host.clone(),
            };
            Box::pin(async move { client.members().await.map(|members| (client, members)) })
        });
        Ok(select_ok(attempts).await?.0)
    }

    /// The same client, for another member.
    pub fn of(&self, member: &Member) -> Result<Self> {
        let url = reqwest::Url::parse(
            member
                .client_urls
                .first()
                .context("the member has no client URL")?,
        )?;
        Ok(Self {
            http: self.http.clone(),
            host: url.host_str().context("the URL has no host")?.to_owned(),
        })
    }

    /// The member's database, followed by its SHA-256.
    pub async fn snapshot(&self) -> Result<Vec<u8>> {
        let request = self
            .http
            .post(format!(
                "https://{}:2379/v3/maintenance/snapshot",
                self.host
            ))
            .json(&json!({}));
        let body = request.send().await?.bytes().await?;
        let mut snapshot = Vec::new();
        for piece in serde_json::Deserializer::from_slice(&body).into_iter::<Streamed>() {
            BASE64_STANDARD.decode_vec(piece?.result.blob, &mut snapshot)?;
        }
        Ok(snapshot)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Value,
        needs_leader: bool,
    ) -> Result<T> {
        let mut request = self
            .http
            .post(format!("https://{}:2379/v3/{path}", self.host))
            .json(&body);
        if needs_leader {
            request = request.header("grpc-metadata-hasleader", "true");
        }
        let response = request.timeout(Duration::from_secs(3)).send().await?;
        if !response.status().is_success() {
            bail!(response.json::<Failure>().await?.error);
        }
        Ok(response.json().await?)
    }

    pub async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        self.post(path, body, true).await
    }

    async fn command(&self, path: &str, body: Value) -> Result<()> {
        self.call::<IgnoredAny>(path, body).await.map(drop)
    }

    pub async fn status(&self) -> Result<Status> {
        self.post("maintenance/status", json!({}), false).await
    }

    /// A linearizable read, which only a voting member in a quorum can serve.
    pub async fn check_quorum(&self) -> Result<()> {
        self.command("kv/range", json!({"key": pki::encode("health")}))
            .await
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        Ok(self
            .call::<Members>("cluster/member/list", json!({}))
            .await?
            .members)
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<(Id, Vec<Member>)> {
        let added: Members = self
            .call(
                "cluster/member/add",
                json!({"peerURLs": [peer_url], "isLearner": true}),
            )
            .await?;
        Ok((added.member.id, added.members))
    }

    pub async fn promote(&self, id: Id) -> Result<()> {
        self.command("cluster/member/promote", json!({"ID": id}))
            .await
    }

    pub async fn remove(&self, id: Id) -> Result<()> {
        self.command("cluster/member/remove", json!({"ID": id}))
            .await
    }

    pub async fn set_peer_url(&self, id: Id, peer_url: &str) -> Result<()> {
        self.command(
            "cluster/member/update",
            json!({"ID": id, "peerURLs": [peer_url]}),
        )
        .await
    }

    pub async fn move_leader(&self, id: Id) -> Result<()> {
        self.command("maintenance/transfer-leadership", json!({"targetID": id}))
            .await
    }

    pub async fn revoke(&self, lease: Id) -> Result<()> {
        self.command("lease/revoke", json!({"ID": lease})).await
    }
}
