//! `secrets.yaml`: made once, kept, and interchangeable with talosctl's.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_talos_config::SECRETS_FILE;

use super::*;

pub fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// A PEM block's label and the length of its contents, which tells one key encoding from another.
fn shape(value: &Value) -> (String, usize) {
    let block = pem::parse(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
    (block.tag().to_owned(), block.contents().len())
}

#[test]
fn talosctl_builds_a_cluster_on_our_secrets_which_are_shaped_like_its_own() {
    let dir = tempfile::tempdir().unwrap();
    Secrets::create(dir.path()).unwrap();
    talosctl(
        dir.path(),
        "gen config c https://10.5.0.2:6443 --with-secrets secrets.yaml",
    )
    .unwrap();
    talosctl(
        dir.path(),
        "validate --strict -m metal -c controlplane.yaml",
    )
    .unwrap();
    talosctl(
        dir.path(),
        "gen secrets --from-controlplane-config controlplane.yaml -o again.yaml",
    )
    .unwrap();
    talosctl(dir.path(), "gen secrets -o theirs.yaml").unwrap();
    let [ours, again, theirs] = [SECRETS_FILE, "again.yaml", "theirs.yaml"]
        .map(|name| values(&fs::read_to_string(dir.path().join(name)).unwrap()).remove(0));
    assert_eq!(ours, again);
    for name in ["etcd", "k8s", "k8saggregator", "os"] {
        assert_eq!(
            shape(&ours["certs"][name]["key"]),
            shape(&theirs["certs"][name]["key"]),
            "{name}"
        );
    }
    let account = &ours["certs"]["k8sserviceaccount"]["key"];
    let block = pem::parse(BASE64_STANDARD.decode(account.as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(block.tag(), "RSA PRIVATE KEY");
    assert_eq!(
        aws_lc_rs::rsa::KeyPair::from_der(block.contents())
            .unwrap()
            .public_modulus_len(),
        512
    );
}

#[test]
fn racing_creators_all_get_the_one_private_file() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("a/b");
    assert!(Secrets::load(&dir).unwrap().is_none());
    let authority = || {
        Secrets::create(&dir)
            .unwrap()
            .talos_admin()
            .unwrap()
            .authority_der()
            .to_vec()
    };
    let seen = thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(authority))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(seen, [(); 3].map(|()| authority()));
    assert_eq!((mode(&dir), mode(&dir.join(SECRETS_FILE))), (0o700, 0o600));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_damaged_file_is_an_error_and_stays() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(SECRETS_FILE);
    Secrets::create(dir.path()).unwrap();
    let good = fs::read_to_string(&path).unwrap();
    let root = &values(&good)[0];
    let key = |name: &str| root["certs"][name]["key"].as_str().unwrap();
    let token = root["trustdinfo"]["token"].as_str().unwrap();
    for (damaged, cause) in [
        (String::new(), "it is empty"),
        (good[..good.len() - 20].to_owned(), "certs.os"),
        (good.replace(key("etcd"), key("k8s")), "certs.etcd"),
        (
            good.replace("trustdinfo", "other"),
            "lacks trustdinfo.token",
        ),
        (format!("token: [{token}"), "invalid YAML"),
    ] {
        fs::write(&path, &damaged).unwrap();
        let error = Secrets::create(dir.path()).unwrap_err();
        assert!(
            error.message.contains(cause) && !error.message.contains(token),
            "{error}"
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
    }
}

#[test]
fn a_link_to_a_missing_drive_is_not_taken_for_no_secrets() {
    let root = tempfile::tempdir().unwrap();
    symlink(root.path().join("unmounted"), root.path().join("link")).unwrap();
    assert!(
        Secrets::load(&root.path().join("link/milner"))
            .unwrap_err()
            .message
            .contains("leads nowhere")
    );
}
