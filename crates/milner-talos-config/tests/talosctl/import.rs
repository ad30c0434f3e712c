//! Secrets from talosctl's and Terraform's files.

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_talos_config::SECRETS_FILE;
use serde_json::json;

use super::secrets::mode;
use super::*;

fn import(text: &str, resource: Option<&str>) -> Result<Secrets> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Secrets::import_resource(file.path(), resource)
}

/// The attributes of a `talos_machine_secrets`, in version 1 of its schema.
fn attributes(secrets: &Secrets) -> Value {
    let bundle = values(&secrets.to_yaml()).remove(0);
    let pair = |name: &str| json!({ "cert": bundle["certs"][name]["crt"], "key": bundle["certs"][name]["key"] });
    json!({ "id": "machine_secrets", "talos_version": "v1.11", "machine_secrets": {
        "cluster": bundle["cluster"],
        "trustdinfo": bundle["trustdinfo"],
        "secrets": {
            "bootstrap_token": bundle["secrets"]["bootstraptoken"],
            "secretbox_encryption_secret": bundle["secrets"]["secretboxencryptionsecret"],
            "aescbc_encryption_secret": bundle["secrets"]["aescbcencryptionsecret"],
        },
        "certs": {
            "etcd": pair("etcd"), "k8s": pair("k8s"), "k8s_aggregator": pair("k8saggregator"), "os": pair("os"),
            "k8s_serviceaccount": bundle["certs"]["k8sserviceaccount"],
        },
    }})
}

fn state(instances: &Value) -> String {
    let data = json!({ "mode": "data", "type": "talos_machine_configuration", "name": "a", "instances": [{ "attributes": {} }] });
    let ours = json!({ "module": "module.talos", "mode": "managed", "type": "talos_machine_secrets", "name": "this", "instances": instances });
    json!({ "version": 4, "terraform_version": "1.9.0", "resources": [data, ours] }).to_string()
}

#[test]
fn every_source_gives_talosctl_s_secrets() {
    let dir = tempfile::tempdir().unwrap();
    // Such a cluster has an AES-CBC key, and an elliptic one for service accounts.
    talosctl(dir.path(), "gen secrets --talos-version v1.2").unwrap();
    talosctl(
        dir.path(),
        "gen config c https://a:1 --with-secrets secrets.yaml --talos-version v1.2",
    )
    .unwrap();
    let read = |name: &str| fs::read_to_string(dir.path().join(name)).unwrap();
    let (bundle, config) = (read(SECRETS_FILE), read("controlplane.yaml"));
    let secrets = import(&bundle, None).unwrap();
    assert!(bundle.contains("aescbc") && !secrets.same_as(&SECRETS));
    assert_eq!(values(&secrets.to_yaml()), values(&bundle));
    let shown = json!({ "address": "module.a.talos_machine_secrets.b", "type": "talos_machine_secrets", "values": attributes(&secrets) });
    for text in [
        format!("\u{feff}---\r\n{}", bundle.replace('\n', "\r\n")),
        format!("{}\n---\n{config}", kind("HostnameConfig", "auto: stable")),
        json!({ "node": "10.5.0.2", "metadata": { "id": "v1alpha1" }, "spec": config }).to_string(),
        state(&json!([{ "attributes": attributes(&secrets) }, { "deposed": "0a", "attributes": attributes(&SECRETS) }])),
        state(&json!([{ "schema_version": 0, "attributes": { "machine_secrets": bundle } }])),
        json!({ "terraform_version": "1.9.0", "values": { "root_module": { "child_modules": [{ "resources": [shown] }] } } }).to_string(),
    ] {
        assert!(import(&text, None).unwrap().same_as(&secrets));
    }
    for (name, cause) in [
        ("worker.yaml", "a worker's config"),
        ("talosconfig", "a talosconfig"),
    ] {
        assert!(
            import(&read(name), None)
                .unwrap_err()
                .message
                .contains(cause)
        );
    }
}

#[test]
fn a_config_of_1_14_has_its_secrets_in_documents() {
    let mut main = values(&control_plane(13, &[]).unwrap().to_yaml()).remove(0);
    let mut take = |key: &str| {
        main["cluster"]
            .as_object_mut()
            .unwrap()
            .remove(key)
            .unwrap()
    };
    let pem = |value: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
    };
    let authority = |pair: Value| json!({ "issuingCA": { "cert": pem(&pair["crt"]), "key": pem(&pair["key"]) } });
    let provider = json!({ "secretbox": { "keys": [{ "name": "key2", "secret": take("secretboxEncryptionSecret") }] } });
    let documents = [
        (
            "DiscoveryIdentityConfig",
            json!({ "clusterID": take("id"), "clusterSecret": take("secret") }),
        ),
        ("KubeAPIServerCAConfig", authority(take("ca"))),
        ("KubeAggregatorCAConfig", authority(take("aggregatorCA"))),
        (
            "KubeServiceAccountConfig",
            json!({ "issuer": { "privateKey": pem(&take("serviceAccount")["key"]) } }),
        ),
        (
            "KubeEtcdEncryptionConfig",
            json!({ "config": { "resources": [{ "providers": [provider] }] } }),
        ),
    ];
    let text = documents
        .into_iter()
        .fold(main.to_string(), |text, (kind, mut document)| {
            (document["apiVersion"], document["kind"]) = ("v1alpha1".into(), kind.into());
            format!("{text}\n---\n{document}")
        });
    assert!(import(&text, None).unwrap().same_as(&SECRETS));
}

#[test]
fn an_old_cluster_keeps_its_rsa_authority_and_both_encryption_keys() {
    let dir = tempfile::tempdir().unwrap();
    talosctl(dir.path(), "gen ca --rsa --organization old").unwrap();
    let encoded = |name: &str| BASE64_STANDARD.encode(fs::read(dir.path().join(name)).unwrap());
    let mut bundle = values(&SECRETS.to_yaml()).remove(0);
    bundle["certs"]["k8s"] = json!({ "crt": encoded("old.crt"), "key": encoded("old.key") });
    bundle["secrets"]["aescbcencryptionsecret"] = BASE64_STANDARD.encode([7; 32]).into();
    let secrets = import(&bundle.to_string(), None).unwrap();
    secrets.kubernetes_admin().unwrap();
    let spec = document("");
    let config = render(
        &spec,
        spec.node(CP).unwrap(),
        &settings(12),
        &secrets,
        INSTALLER,
    )
    .unwrap();
    assert_eq!(
        values(&import(&reencoded(&config), None).unwrap().to_yaml()),
        [bundle]
    );
}

#[test]
fn one_of_several_resources_is_picked_by_its_address() {
    let other = Secrets::throwaway().unwrap();
    let text = state(&json!([
        { "index_key": "home", "attributes": attributes(&SECRETS) }, { "index_key": "lab", "attributes": attributes(&other) },
    ]));
    let lab = r#"module.talos.talos_machine_secrets.this["lab"]"#;
    assert!(import(&text, Some(lab)).unwrap().same_as(&other));
    for resource in [None, Some("talos_machine_secrets.this")] {
        let error = import(&text, resource).unwrap_err();
        assert!(
            error.message.contains(lab) && error.hint.contains("--resource"),
            "{error}"
        );
    }
}

#[test]
fn terraform_s_object_is_found_wherever_it_is_kept() {
    let object = &attributes(&SECRETS)["machine_secrets"];
    let wrapped = json!({ "machine_secrets": object });
    let schema = json!(["object", { "certs": ["object", { "k8s_aggregator": ["object", {}] }] }]);
    let outputs = json!({ "secrets": { "sensitive": true, "type": schema, "value": object } });
    let source = json!({ "mode": "data", "type": "talos_machine_configuration", "name": "cp", "instances": [{ "attributes": wrapped }] });
    for text in [
        object.to_string(),
        wrapped.to_string(),
        outputs.to_string(),
        json!({ "values": wrapped, "sensitive_values": { "certs": { "k8s_aggregator": { "key": true } } } }).to_string(),
        format!("kept:\n  - {object}"),
        json!({ "data": { "data": { "talos": wrapped.to_string() } } }).to_string(),
        json!({ "terraform_version": "1.13.0", "resources": [source, source] }).to_string(),
        json!({ "terraform_version": "1.13.0", "resources": [], "outputs": outputs }).to_string(),
    ] {
        assert!(import(&text, None).unwrap().same_as(&SECRETS));
    }

    let other = Secrets::throwaway().unwrap();
    let both = json!({ "home": object, "lab": attributes(&other) }).to_string();
    let error = import(&both, None).unwrap_err();
    assert!(error.message.contains(".home, .lab.machine_secrets"));
    let picked = import(&both, Some(".lab.machine_secrets")).unwrap();
    assert!(picked.same_as(&other));
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (text, cause, fix) in [
        ("", "it is empty", "secrets.yaml"),
        ("a: hunter2", "no Talos secrets", "secrets.yaml"),
        ("a: [hunter2", "invalid YAML", "secrets.yaml"),
        ("a: k8s_aggregator", "no Talos secrets", "machine_secrets"),
        (
            "a: {certs: {k8s_aggregator: {key: hunter2}}}",
            "`.a` in it is damaged",
            "machine_secrets",
        ),
        (
            r#"{"serial": 1, "meta": {}, "encrypted_data": "hunter2", "encryption_version": "v0"}"#,
            "encrypted",
            "tofu state pull",
        ),
        (
            r#"{"version": 3, "backend": {"type": "s3", "config": {"key": "hunter2"}}}"#,
            "backend",
            "state pull",
        ),
        (
            &state(&json!([])),
            "has no talos_machine_secrets",
            "tfstate.backup",
        ),
        (
            &state(
                &json!([{ "attributes": { "machine_secrets": { "cluster": { "id": "hunter2" } } } }]),
            ),
            "lacks cluster.secret",
            "",
        ),
    ] {
        let error = import(text, None).unwrap_err();
        assert!(
            error.message.contains(cause) && error.hint.contains(fix),
            "{error:?}"
        );
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[test]
fn installing_keeps_every_earlier_file() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, file) = (dir.path(), dir.path().join(SECRETS_FILE));
    assert_eq!(
        [(); 2].map(|()| SECRETS.install(dir).unwrap()),
        [None, None]
    );
    let other = Secrets::throwaway().unwrap();
    let first = other.install(dir).unwrap().unwrap();
    assert!(Secrets::load(dir).unwrap().unwrap().same_as(&other));
    fs::write(&file, b"damaged \xff").unwrap();
    let second = other.install(dir).unwrap().unwrap();
    assert!(
        Secrets::import_resource(&first, None)
            .unwrap()
            .same_as(&SECRETS)
    );
    assert_eq!(fs::read(&second).unwrap(), b"damaged \xff");
    assert_eq!([&first, &second, &file].map(|path| mode(path)), [0o600; 3]);
    assert_eq!(fs::read_dir(dir).unwrap().count(), 3);
}
