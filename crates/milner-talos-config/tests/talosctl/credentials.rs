//! talosconfig and kubeconfig.

use milner_talos_config::*;
use serde_json::json;
use time::{Duration, OffsetDateTime};
use x509_parser::parse_x509_certificate;

use super::secrets::mode;
use super::*;

fn document_in(dir: &Path, toml: &str) -> Spec {
    let mut spec = document(toml);
    spec.cluster.secrets_dir = dir.into();
    spec
}

#[test]
fn talosctl_reads_our_talosconfig_which_never_names_the_vip() {
    let dir = tempfile::tempdir().unwrap();
    write_talosconfig(
        &document_in(dir.path(), "control_plane.count = 3"),
        &SECRETS,
    )
    .unwrap();
    let info =
        &values(&talosctl(dir.path(), "--talosconfig talosconfig config info -o json").unwrap())[0];
    assert_eq!(
        info["endpoints"],
        json!(["10.5.0.2", "10.5.0.3", "10.5.0.4"])
    );
    assert_eq!(
        (&info["nodes"], &info["roles"]),
        (&json!(["10.5.0.2"]), &json!(["os:admin"]))
    );
}

#[test]
fn certificates_are_backdated_and_for_clients_only() {
    let earlier = OffsetDateTime::now_utc() - Duration::hours(14);
    for (identity, subject) in [
        (SECRETS.talos_admin().unwrap(), "O=os:admin"),
        (
            SECRETS.kubernetes_admin().unwrap(),
            "O=system:masters, CN=admin",
        ),
    ] {
        let [leaf, authority] = [identity.certificate_der(), identity.authority_der()]
            .map(|der| parse_x509_certificate(der).unwrap().1);
        assert_eq!(leaf.subject().to_string(), subject);
        let usage = leaf.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.client_auth && !usage.server_auth && !usage.any && usage.other.is_empty());
        assert!(
            [leaf, authority]
                .iter()
                .all(|one| one.validity().is_valid_at(earlier.into()))
        );
    }
}

#[test]
fn files_are_rewritten_only_when_they_would_no_longer_work() {
    let dir = tempfile::tempdir().unwrap();
    let (one, three) = (
        document_in(dir.path(), ""),
        document_in(dir.path(), "control_plane.count = 3"),
    );
    let write = |spec, server: &str, secrets| {
        (
            write_talosconfig(spec, secrets).unwrap(),
            write_kubeconfig(spec, &server.parse().unwrap(), secrets).unwrap(),
        )
    };
    let paths = [TALOSCONFIG_FILE, KUBECONFIG_FILE].map(|name| dir.path().join(name));
    let contents = || paths.each_ref().map(|path| fs::read(path).unwrap());
    assert_eq!(write(&one, "10.5.0.2", &SECRETS), (true, true));
    let first = contents();
    assert_eq!(write(&one, "10.5.0.2", &SECRETS), (false, false));
    assert!(contents() == first);
    assert_eq!(write(&three, "10.5.0.2", &SECRETS), (true, false));
    assert_eq!(write(&three, "10.5.0.10", &SECRETS), (false, true));
    paths.iter().for_each(|path| fs::write(path, "[").unwrap());
    assert_eq!(write(&three, "10.5.0.10", &SECRETS), (true, true));
    let others = Secrets::generate().unwrap();
    assert_eq!(write(&three, "10.5.0.10", &others), (true, true));
    assert_eq!(paths.each_ref().map(|path| mode(path)), [0o600; 2]);
}

#[test]
fn a_certificate_near_its_end_is_renewed() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let dir = tempfile::tempdir().unwrap();
    let (spec, secrets) = (
        document_in(dir.path(), ""),
        Secrets::create(dir.path()).unwrap(),
    );
    let bundle = &values(&fs::read_to_string(dir.path().join(SECRETS_FILE)).unwrap())[0];
    for part in ["crt", "key"] {
        let text = BASE64_STANDARD
            .decode(bundle["certs"]["os"][part].as_str().unwrap())
            .unwrap();
        fs::write(dir.path().join(format!("ca.{part}")), text).unwrap();
    }
    talosctl(dir.path(), "gen key --name admin").unwrap();
    talosctl(dir.path(), "gen csr --key admin.key --ip 127.0.0.1").unwrap();
    for (days, current) in [(200, true), (30, false)] {
        talosctl(
            dir.path(),
            &format!(
                "gen crt --ca ca --csr admin.csr --name admin --hours {} -f",
                days * 24
            ),
        )
        .unwrap();
        let mut file = values(&talosconfig(&spec, &secrets).unwrap()).remove(0);
        for part in ["crt", "key"] {
            let text = fs::read(dir.path().join(format!("admin.{part}"))).unwrap();
            file["contexts"]["milner"][part] = BASE64_STANDARD.encode(text).into();
        }
        fs::write(dir.path().join(TALOSCONFIG_FILE), file.to_string()).unwrap();
        assert_eq!(talosconfig_is_current(&spec, &secrets), current);
    }
}
