//! Telling nodes apart, and never sending a config to the wrong one.

use std::time::Duration;

use milner_talos_api::Failure;
use milner_talos_api::talos::{Apply, Client, Probe, probe_address};
use milner_talos_config::MachineConfig;
use milner_wire::cosi::MachineStage as Stage;
use rustls::ServerConfig;
use time::OffsetDateTime;
use tonic::Code;

use super::scripted::{Answer, Scripted, tls};
use super::*;

const PATIENT: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(100);

fn configured() -> ServerConfig {
    tls(&OURS, &loopback(), Some(&OURS))
}

fn maintenance(clients: Option<&Cluster>) -> ServerConfig {
    let mut params = loopback();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "maintenance-service.talos.dev");
    tls(&THEIRS, &params, clients)
}

fn config() -> MachineConfig {
    MachineConfig::parse(b"machine: {type: worker, token: hunter2}").unwrap()
}

async fn probe(server: &Scripted) -> Probe {
    probe_address(
        server.address,
        Some(&OURS.secrets.talos_admin().unwrap()),
        PATIENT,
    )
    .await
}

async fn ours() -> (Scripted, Client) {
    let server = Scripted::start(configured()).await;
    let Probe::Ours(client) = probe(server.on("Version", Answer::Version("v1.13.9"))).await else {
        panic!()
    };
    (server, client)
}

#[tokio::test]
async fn a_node_is_classed_by_who_signed_its_certificate() {
    let day = time::Duration::days(1);
    let (mut expired, mut early) = (loopback(), loopback());
    expired.not_after = OffsetDateTime::now_utc() - day;
    early.not_before = OffsetDateTime::now_utc() + day;
    let elsewhere = CertificateParams::new(["10.5.0.2".to_owned()]).unwrap();
    for (tls, expected, is_called) in [
        (configured(), "Ours", true),
        (maintenance(None), "Maintenance", true),
        (maintenance(Some(&OURS)), "leaving maintenance", false),
        (tls(&THEIRS, &loopback(), Some(&THEIRS)), "Foreign", false),
        (tls(&THEIRS, &loopback(), None), "Foreign", false),
        (tls(&THEIRS, &expired, Some(&THEIRS)), "Foreign", false),
        (
            tls(&OURS, &expired, Some(&OURS)),
            "Broken(\"its certificate has expired",
            false,
        ),
        (
            tls(&OURS, &early, Some(&OURS)),
            "Broken(\"its certificate is not valid yet",
            false,
        ),
        (
            tls(&OURS, &elsewhere, Some(&OURS)),
            "Broken(\"its certificate does not name",
            false,
        ),
        (
            tls(&OURS, &loopback(), Some(&THEIRS)),
            "Broken(\"it rejects our client certificate",
            false,
        ),
    ] {
        let server = Scripted::start(tls).await;
        server
            .on("Version", Answer::Version("v1.13.9"))
            .on("Get", Answer::Stage(Stage::Maintenance));
        let found = format!("{:?}", probe(&server).await);
        assert!(found.contains(expected), "{expected}: {found}");
        assert_eq!(!server.calls().is_empty(), is_called, "{expected}");
    }
}

#[tokio::test]
async fn without_secrets_any_configured_node_is_foreign() {
    let server = Scripted::start(configured()).await;
    assert!(matches!(
        probe_address(server.address, None, PATIENT).await,
        Probe::Foreign
    ));
}

#[tokio::test]
async fn a_port_that_is_closed_or_says_nothing_is_silent() {
    let mute = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (address, limit, reason) in [
        (mute.local_addr(), BRIEF, "no answer"),
        (closed.local_addr(), PATIENT, "refused"),
    ] {
        let found = probe_address(address.unwrap(), None, limit).await;
        assert!(
            matches!(&found, Probe::Silent(why) if why.contains(reason)),
            "{found:?}"
        );
    }
}

#[tokio::test]
async fn a_node_that_has_begun_to_install_is_not_in_maintenance() {
    let server = Scripted::start(maintenance(None)).await;
    let found = probe(server.on("Get", Answer::Stage(Stage::Installing))).await;
    assert!(
        matches!(&found, Probe::Silent(why) if why.contains("installing")),
        "{found:?}"
    );
}

#[tokio::test]
async fn a_maintenance_client_never_dials_again() {
    let server = Scripted::start(maintenance(None)).await;
    server
        .on("Get", Answer::Stage(Stage::Maintenance))
        .on("ApplyConfiguration", Answer::Applied);
    let Probe::Maintenance(client) = probe(&server).await else {
        panic!()
    };
    assert_eq!(client.version().await, Ok(None));
    client.apply(&config()).await.unwrap();
    server.restart(maintenance(None)).await;
    for _ in 0..3 {
        assert_eq!(
            client.apply(&config()).await.unwrap_err().failure,
            Failure::Unreachable
        );
    }
    assert_eq!(server.calls(), ["Get", "Version", "ApplyConfiguration"]);
}

#[tokio::test]
async fn our_client_dials_again_but_only_to_our_node() {
    let (server, client) = ours().await;
    server.on("ApplyConfiguration", Answer::Applied);
    for stranger in [maintenance(None), tls(&THEIRS, &loopback(), None)] {
        server.restart(stranger).await;
        for _ in 0..3 {
            assert_eq!(
                client
                    .apply(&config(), Apply::Live)
                    .await
                    .unwrap_err()
                    .failure,
                Failure::Unreachable
            );
        }
    }
    assert_eq!(server.calls(), ["Version"]);
    server.restart(configured()).await;
    assert_eq!(client.version().await.unwrap(), "v1.13.9");
}

#[tokio::test]
async fn a_call_that_hangs_times_out() {
    let (server, client) = ours().await;
    server.on("EtcdMemberList", Answer::Never);
    let error = client.with_timeout(BRIEF).etcd_members().await.unwrap_err();
    assert!(error.failure == Failure::Timeout && error.is_transient());
}

#[tokio::test]
async fn a_refused_apply_does_not_quote_the_config() {
    let (server, client) = ours().await;
    for (message, failure) in [
        (
            "this config change can't be applied in immediate mode\ndiff:\n- token: hunter1",
            Failure::NeedsReboot,
        ),
        ("token hunter2 is not valid", Failure::Invalid),
    ] {
        server.on(
            "ApplyConfiguration",
            Answer::Refusal(Code::InvalidArgument, message.into()),
        );
        let error = client.apply(&config(), Apply::Live).await.unwrap_err();
        assert!(
            error.failure == failure && !format!("{error:?}").contains("hunter"),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn no_etcd_data_is_said_only_with_the_disk_mounted() {
    let (server, client) = ours().await;
    let missing = || {
        Answer::Refusal(
            Code::Unknown,
            "lstat /var/lib/etcd: no such file or directory".into(),
        )
    };
    let (early, late): (&[_], &[_]) = (&[("apid", "Running")], &[("etcd", "Preparing")]);
    for (stage, services, listing, expected) in [
        (Stage::Installing, early, missing(), None),
        (Stage::Booting, early, missing(), None),
        (Stage::Booting, early, Answer::Files(&["."]), None),
        (Stage::Rebooting, late, missing(), None),
        (Stage::Booting, late, missing(), Some(false)),
        (Stage::Booting, late, Answer::Files(&["."]), Some(false)),
        (
            Stage::Booting,
            early,
            Answer::Files(&[".", "member"]),
            Some(true),
        ),
    ] {
        server
            .on("Get", Answer::Stage(stage))
            .on("ServiceList", Answer::Services(services))
            .on("List", listing);
        assert_eq!(
            client.has_etcd_data().await,
            Ok(expected),
            "{stage:?} {services:?}"
        );
    }
    server.on(
        "List",
        Answer::Refusal(
            Code::Unknown,
            "lstat /var/lib/etcd: input/output error".into(),
        ),
    );
    client.has_etcd_data().await.unwrap_err();
}

#[tokio::test]
async fn a_kubelet_has_joined_once_it_has_a_client_certificate() {
    let (server, client) = ours().await;
    server.on("Get", Answer::Stage(Stage::Booting));
    let (waiting, running): (&[_], &[_]) = (&[("cri", "Waiting")], &[("cri", "Running")]);
    for (services, files, expected) in [
        (waiting, &["."][..], None),
        (running, &[".", "kubelet.crt"], Some(false)),
        (running, &[".", "kubelet-client-current.pem"], Some(true)),
    ] {
        server
            .on("ServiceList", Answer::Services(services))
            .on("List", Answer::Files(files));
        assert_eq!(client.kubelet_has_joined().await, Ok(expected));
    }
}
