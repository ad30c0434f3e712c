//! Writes archives and reads them back, whole and damaged.

use std::fs;
use std::path::Path;

use age::secrecy::ExposeSecret;
use milner_model::{Code, Document, Minor, Result};

use super::read::Archive;
use super::snapshot::tests::{check, snapshot};
use super::write::{Recipients, write};
use super::*;

fn contents() -> Contents {
    let manifest = Manifest {
        format: FORMAT,
        cluster: "milner".into(),
        taken: "2026-01-31T12:00:00Z".into(),
        cluster_uid: None,
        talos_version: TalosVersion::default(),
        settings: Settings {
            endpoint: "10.5.0.10".parse().unwrap(),
            kubernetes_version: "1.34.1".parse().unwrap(),
            contract: Minor(11),
            vip: None,
        },
        nodes: BTreeMap::new(),
        snapshot: check(&snapshot(), 512),
        entry: None,
        sha256: BTreeMap::new(),
    };
    let long_name = format!("restored-1/1/{}.yaml", "a long name ".repeat(12));
    let config = Bundle {
        toml: "[workers]\ncount = 2\n".into(),
        files: [(long_name.into(), "a: b\n".into())].into(),
    };
    Contents {
        manifest,
        secrets: Secrets::throwaway().unwrap(),
        password: Some("password".into()),
        config,
    }
}

fn packed(contents: &Contents, recipients: &[String], snapshot: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let doc = Document::from(milner_config::from_text("", Path::new("/")).unwrap());
    write(
        &mut bytes,
        &Recipients::parse(recipients).unwrap(),
        contents,
        &doc,
        snapshot,
    )
    .unwrap();
    bytes
}

fn unpacked(bytes: &[u8], identity: Option<&str>) -> Result<(Contents, Vec<u8>)> {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let archive = Archive {
        path: file("archive", bytes),
        identity: identity.map(|key| file("key", key.as_bytes())),
    };
    let mut snapshot = Vec::new();
    archive
        .read_all(&mut snapshot)
        .map(|contents| (contents, snapshot))
}

#[track_caller]
fn refusal(bytes: &[u8], identity: Option<&str>) -> Code {
    unpacked(bytes, identity).err().expect("it was taken").code
}

fn key_pair() -> (String, String) {
    let key = age::pq::Identity::generate();
    (
        key.to_public().to_string(),
        format!("# a comment\r\n{}\r\n", key.to_string().expose_secret()),
    )
}

#[test]
fn an_archive_gives_back_what_was_put_in_and_no_damage_goes_unseen() {
    let (written, (public, private)) = (contents(), key_pair());
    for recipients in [vec![], vec![key_pair().0, public]] {
        let bytes = packed(&written, &recipients, &snapshot());
        let (read, database) = unpacked(&bytes, Some(&private)).unwrap();
        assert!(
            database == snapshot()
                && read.config == written.config
                && read.secrets.same_as(&written.secrets)
        );
        assert_eq!(read.manifest.settings, written.manifest.settings);

        // Past gzip's own header, whose time and system mean nothing, and age's list of recipients.
        for at in (bytes.len() / 2..bytes.len())
            .step_by(bytes.len() / 16)
            .chain([bytes.len() - 1])
        {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            assert_eq!(
                refusal(&flipped, Some(&private)),
                Code::BadArchive,
                "flipped at {at}"
            );
            assert_eq!(
                refusal(&bytes[..at], Some(&private)),
                Code::BadArchive,
                "cut at {at}"
            );
        }
    }
    assert_eq!(refusal(b"", None), Code::BadArchive);
}

#[test]
fn an_archive_may_lack_etcd() {
    let mut written = contents();
    written.manifest.snapshot = None;
    let bytes = packed(&written, &[], &[]);
    let (read, database) = unpacked(&bytes, None).unwrap();
    assert!(
        database.is_empty() && read.config == written.config && read.password == written.password
    );
    assert_eq!(refusal(&bytes[..bytes.len() - 1], None), Code::BadArchive);
}

#[test]
fn an_encrypted_archive_needs_one_of_its_keys() {
    let bytes = packed(&contents(), &[key_pair().0], &snapshot());
    for identity in [None, Some(&*key_pair().1), Some("not a key")] {
        assert_eq!(refusal(&bytes, identity), Code::ArchiveLocked);
    }
    let private = key_pair().1.lines().nth(1).unwrap().to_owned();
    let error = Recipients::parse(std::slice::from_ref(&private))
        .err()
        .unwrap();
    assert!(error.code == Code::BadConfig && !error.message.contains(&private));
}

#[test]
fn a_well_formed_archive_is_still_refused_for_what_it_holds() {
    let mut newer = contents();
    newer.manifest.format = FORMAT + 1;
    assert_eq!(
        refusal(&packed(&newer, &[], &snapshot()), None),
        Code::NewerFormat
    );

    let mut database = snapshot();
    database[100] ^= 1;
    assert_eq!(
        refusal(&packed(&contents(), &[], &database), None),
        Code::BadArchive
    );

    let mut stray = contents();
    stray
        .config
        .files
        .insert("scripts/setup".into(), String::new());
    assert_eq!(
        refusal(&packed(&stray, &[], &snapshot()), None),
        Code::BadArchive
    );
}
