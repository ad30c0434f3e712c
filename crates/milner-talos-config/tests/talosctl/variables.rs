//! A `${NAME}` that nothing will expand.

use milner_model::Code;

use crate::{control_plane, kind};

fn service(fields: &str) -> String {
    kind("ExtensionServiceConfig", &format!("name: a, {fields}"))
}

#[test]
fn a_variable_in_place_of_a_value_is_refused_with_its_line() {
    let tailscale = "machine: {}\n---\napiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: tailscale\n\
                     environment:\n  - A=b\n  - TS_AUTHKEY=${TS_AUTHKEY}\n";
    for (patch, line) in [
        (tailscale, 8),
        (&service("environment: ['KEY=${KEY}?ephemeral=false']"), 1),
        (&service("environment: ['ARGS=--server ${URL}']"), 1),
        ("machine:\n  env:\n    A: ${a:-b}", 3),
        ("machine:\n  time:\n    servers: ['ntp.${domainName}']", 3),
        (
            "machine: {registries: {config: {a: {auth: {password: '${P}'}}}}}",
            1,
        ),
        ("- op: add\n  path: /machine/env\n  value:\n    A: ${A}", 4),
    ] {
        let error = control_plane(12, &[patch]).unwrap_err();
        assert_eq!(error.code, Code::BadPatch);
        assert!(
            error.message.contains(&format!("line {line}:"))
                && error.message.contains("unexpanded"),
            "{patch}: {error}"
        );
    }
}

#[test]
fn a_variable_that_another_program_may_expand_stays_text() {
    for patch in [
        "machine: {files: [{op: create, path: /var/a, content: '${A}'}]}",
        "[{op: add, path: /machine/files, value: [{op: create, path: /var/a, content: '${A}'}]}]",
        "machine: {pods: [{spec: {containers: [{command: ['${A}'], env: [{name: B, value: '${A}'}]}]}}]}",
        "machine: {udev: {rules: ['RUN=${A}']}}",
        "machine: {install: {extraKernelArgs: ['talos.config=http://a/?id=${A}']}}",
        "machine: {nodeAnnotations: {a: 'http://b/${A}'}}",
        "machine: {registries: {config: {a: {auth: {password: 'x${A}y'}}}}}",
        "cluster: {inlineManifests: [{name: a, contents: '${A}'}]}",
        r#"machine: {env: {A: "\x24{A}"}}"#,
        &service("configFiles: [{mountPath: /a, content: '${A}'}]"),
    ] {
        let config = control_plane(12, &[patch]).unwrap_or_else(|error| panic!("{patch}: {error}"));
        assert!(config.to_yaml().contains("${A}"), "{patch}");
    }
}
