//! What the checks' tests share.

use std::path::Path;

use milner_model::{Arch, Code, Document, Finding, Severity};

use crate::System;

pub fn doc(text: &str) -> Document {
    Document::from(milner_config::from_text(text, Path::new("/")).unwrap())
}

pub fn asahi() -> System {
    System::of("ID=fedora-asahi-remix\nID_LIKE=fedora", Some(Arch::Arm64))
}

pub fn on(id: &str) -> System {
    System::of(&format!("ID={id}"), Some(Arch::Amd64))
}

/// There is exactly one finding, of this kind, and its message, evidence or fix holds each text.
#[track_caller]
pub fn assert_found(
    findings: impl IntoIterator<Item = Finding>,
    severity: Severity,
    code: Code,
    texts: &[&str],
) {
    let findings: Vec<_> = findings.into_iter().collect();
    assert_eq!(
        findings
            .iter()
            .map(|it| (it.severity, it.code))
            .collect::<Vec<_>>(),
        [(severity, code)]
    );
    let shown = crate::describe(&findings[0]);
    for text in texts {
        assert!(shown.contains(text), "expected {text:?} in\n{shown}");
    }
}
