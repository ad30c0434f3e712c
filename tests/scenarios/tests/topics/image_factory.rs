//! milner-image and the Factory: schematics, retries, redirects and errors.

use std::net::TcpListener;

use milner_scenarios::{Desk, json};

const TAILSCALE: &str = "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b";
const ID: &str = "/image/resolved/schematic_id";

#[test]
fn a_schematic_is_the_same_by_names_by_file_and_by_id() {
    let desk = Desk::http();
    desk.write(
        "mine.yaml",
        "# for the laptop\ncustomization:\n  systemExtensions:\n    officialExtensions: [siderolabs/tailscale]\n",
    );
    for image in [
        &format!("schematic = '{TAILSCALE}'"),
        "extensions = ['tailscale']",
        "schematic = 'mine.yaml'",
    ] {
        desk.config(&format!("[image]\n{image}"));
        assert_eq!(desk.image("fetch").ok().at(ID), TAILSCALE);
    }
    assert_eq!(desk.factory.downloads(), 1);
}

#[test]
fn what_the_factory_refuses_is_named_and_not_tried_again() {
    let desk = Desk::http();
    desk.write("typo.yaml", "customisation: {}");
    for (config, code, text) in [
        (
            "[image]\nextensions = ['tailscal']",
            "unknown-extension",
            "siderolabs/tailscal",
        ),
        (
            "[image]\nschematic = 'typo.yaml'",
            "bad-schematic",
            "customisation",
        ),
        (
            "[image]\nschematic = 'absent.yaml'",
            "bad-schematic",
            "absent.yaml",
        ),
        (
            &format!("[image]\nschematic = '{}'", "ab".repeat(32)),
            "unknown-schematic",
            "not found",
        ),
        (
            "[cluster]\ntalos_version = 'v1.13.99'",
            "unknown-version",
            "version 1.13.99 is not available",
        ),
    ] {
        desk.config(config);
        desk.image("fetch")
            .error(2, code)
            .says(text)
            .never_says("again");
    }
    desk.config(&format!(
        "[image]\nfactory = '{}/elsewhere'",
        desk.factory.url
    ));
    desk.image("fetch")
        .error(1, "factory-error")
        .says("image.factory");
    assert_eq!(desk.cached_isos(), [""; 0]);
}

#[test]
fn passing_faults_are_tried_again_from_the_factorys_own_url() {
    let desk = Desk::http();
    for (faults, downloads) in [
        (json!({"errors": 2}), 1),
        (json!({"damage": "truncated", "times": 2}), 3),
        (
            json!({"damage": "truncated", "times": 1, "direct": true}),
            2,
        ),
        (json!({"damage": "expired", "times": 1}), 2),
        (json!({"damage": "stalled", "times": 1}), 2),
    ] {
        let before = desk.factory.downloads();
        desk.factory.faults(faults);
        desk.image("fetch --timeout 3s")
            .ok()
            .says("trying the Factory again")
            .never_says("Signature");
        assert_eq!(desk.factory.downloads() - before, downloads);
        desk.sh("rm -r cache").ok();
    }
}

#[test]
fn lasting_faults_end_in_one_error_that_shows_no_presigned_url() {
    let desk = Desk::http();
    desk.factory.faults(json!({"errors": 1000}));
    desk.image("fetch --timeout 2s")
        .error(1, "factory-error")
        .says("500");
    desk.factory.faults(json!({"damage": "expired"}));
    desk.image("fetch --timeout 2s")
        .error(1, "factory-error")
        .says("403")
        .never_says("Signature")
        .never_says("/cdn/");
    desk.factory.faults(json!({"down": true}));
    desk.image("fetch --timeout 2s")
        .error(1, "factory-unreachable")
        .says("[image] iso")
        .says("just demo");
}

#[test]
fn the_first_connection_is_tried_again_unless_its_certificate_is_refused() {
    let desk = Desk::own_ca();
    desk.image("fetch")
        .error(1, "factory-unreachable")
        .never_says("again");
    desk.config("image.ca = 'factory.pem'");
    desk.factory.faults(json!({"down": true}));
    let mut fetch = desk.spawn("milner-image --config milner.toml fetch");
    fetch.until_it_says("trying the Factory again");
    assert_eq!(desk.factory.requests(), [""; 0]);
    desk.factory.faults(json!({}));
    fetch.wait().ok();
}

#[test]
fn an_error_behind_a_redirect_names_that_host_and_no_more_of_its_url() {
    let (desk, refusing, down) = (Desk::http(), Desk::http(), Desk::http());
    down.factory.faults(json!({"down": true}));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", silent.local_addr().unwrap());
    for (store, code, text) in [
        (&refusing.factory.url, "factory-error", "403"),
        (&down.factory.url, "factory-unreachable", "firewall"),
        (&silent, "factory-unreachable", "no answer in 1s"),
    ] {
        desk.factory
            .faults(json!({"store": store.trim_start_matches("http://")}));
        desk.image("fetch --timeout 1s")
            .error(1, code)
            .says(&format!("redirects to {store})"))
            .says(text)
            .never_says("Signature")
            .never_says("/cdn/");
    }
}

#[test]
fn a_slow_build_is_waited_out_and_a_later_run_joins_it() {
    let desk = Desk::http();
    desk.factory.faults(json!({"build_seconds": 14}));
    desk.image("fetch --timeout 2s")
        .error(1, "factory-timeout")
        .says("MILNER_TIMEOUT");
    // What is left is longer than any limit on a small request.
    desk.image("fetch")
        .ok()
        .says("waiting for the Factory to build");
    assert_eq!(desk.factory.downloads(), 2);
}

#[test]
fn https_must_hold_on_every_hop() {
    let desk = Desk::https();
    let stranger = Desk::https();
    desk.image(&format!(
        "fetch --set image.factory={}",
        stranger.factory.url
    ))
    .error(1, "factory-unreachable")
    .says("certificate");
    desk.factory.faults(json!({"downgrade": true}));
    desk.image("fetch")
        .error(1, "factory-redirect")
        .says("plain http")
        .never_says("Signature");
    assert!(
        !desk
            .factory
            .requests()
            .iter()
            .any(|line| line.contains("/cdn/"))
    );
    desk.factory.faults(json!({}));
    assert_eq!(
        desk.image("fetch").ok().at("/image/resolved/checks/0"),
        "https"
    );
}

#[test]
fn a_local_iso_registers_its_schematic_for_the_installer_if_it_can() {
    let desk = Desk::http();
    let path = desk.image("fetch").ok().text_at("/image/resolved/path");
    // Arguments that need quotes, to hold the computed ID to the Factory's.
    desk.config(&format!(
        "[image]\niso = '{path}'\nextensions = ['nfsd']\nkernel_args = ['3', 'ip=::', '-console']"
    ));
    desk.factory.faults(json!({"down": true}));
    let computed = desk
        .image("fetch --timeout 1s")
        .ok()
        .says("warning: nodes can install only if")
        .at(ID);
    desk.factory.faults(json!({}));
    assert_eq!(
        desk.image("fetch").ok().never_says("warning").at(ID),
        computed
    );
    assert_eq!(
        desk.factory
            .requests()
            .iter()
            .filter(|line| *line == "POST /schematics")
            .count(),
        2
    );
}

#[test]
fn the_latest_version_is_not_a_release_candidate() {
    let versions = Desk::http().image("versions").ok();
    assert_eq!(versions.at("/latest"), "v1.13.9");
    let last = versions.at("/versions").as_array().unwrap().last().cloned();
    assert_eq!(
        last,
        Some(json!({"version": "v1.14.0-rc.1", "stable": false, "supported": true}))
    );
}
