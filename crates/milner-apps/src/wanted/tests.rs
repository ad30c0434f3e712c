use std::fs;

use serde_json::{Value, json};

use super::*;

fn namespace(name: &str) -> String {
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}\n")
}

/// The name, line and body of each object in a folder with these files.
fn read(files: &[(&str, &str)]) -> Result<Vec<(String, String, Value)>> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let spec = milner_config::from_text("cluster.manifests = ['.']", folder.path())?;
    let mut objects = Vec::new();
    for Object {
        id, place, body, ..
    } in Wanted::read(&spec)?.objects
    {
        objects.push((
            id.to_string(),
            place.rsplit('/').next().unwrap().into(),
            body,
        ));
    }
    Ok(objects)
}

#[test]
fn what_tools_print_is_read_as_kubectl_reads_it() {
    let text = "---\n# Source: off.yaml\n---\n{}\n---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: a  \n  \
        namespace: b\n  uid: c\n  labels: {a: b, a: c}\ndata: {old: eA==}\nstringData:\n  script: |\n    \tx\n    ---\n\
        ---\napiVersion: v1\nkind: List\nitems:\n- {apiVersion: a/v1, kind: B, metadata: {name: c}, \
        spec: {mode: 0644, on: yes, 9000: '1.10', day: 2027-01-02}}\n";
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a", "labels": { "a": "c" } },
        "data": { "old": "eA==", "script": "CXgKLS0tCg==" },
    });
    let item = json!({
        "apiVersion": "a/v1", "kind": "B", "metadata": { "name": "c" },
        "spec": { "mode": 420, "on": true, "9000": "1.10", "day": "2027-01-02" },
    });
    let expected = [
        ("Secret b/a".into(), "a.yaml:6".into(), secret),
        ("B c".into(), "a.yaml:19".into(), item),
    ];
    assert_eq!(read(&[("a.yaml", text)]).unwrap(), expected);
    for line_end in ["\r\n", "\r"] {
        let saved = format!("\u{feff}{}", text.replace('\n', line_end));
        assert_eq!(read(&[("a.yaml", &saved)]).unwrap(), expected);
    }
}

#[test]
fn what_is_no_object_is_refused_at_its_line_and_never_quoted() {
    let first = namespace("a");
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    for (text, line, words) in [
        (String::new(), 1, "it is empty"),
        (
            format!("Pulled: hunter2\n---\n{first}"),
            1,
            "no `apiVersion`",
        ),
        ("hunter2".into(), 1, "no `apiVersion`"),
        (
            format!("{first}---\n\napiVersion: v1\ndata: hunter2"),
            7,
            "no `kind`",
        ),
        (
            "apiVersion: a/v1\nkind: Kustomization".into(),
            1,
            "no `metadata.name`",
        ),
        (format!("{first}data: 'hunter2"), 5, "invalid YAML"),
        (namespace("2027"), 1, "`metadata.name` must be in quotes"),
        (
            namespace("a/../hunter2"),
            1,
            "a character that none may have",
        ),
        (
            format!("{secret}stringData: {{pin: 271828}}"),
            1,
            "`stringData.pin` must be in quotes",
        ),
        (format!("{secret}data: hunter2"), 1, "`data` must have keys"),
        (
            "---\n{}\n".repeat(20_001),
            40_001,
            "limit of 20000 documents",
        ),
    ] {
        let Error { code, message, .. } = read(&[("a.yaml", &text)]).unwrap_err();
        assert_eq!(code, Code::BadManifest);
        assert!(message.contains(&format!("a.yaml:{line}: ")), "{message}");
        assert!(message.contains(words), "{message}");
        assert!(!message.contains("hunter2") && !message.contains("271828"));
    }
}

#[test]
fn an_object_may_be_repeated_only_as_it_is() {
    let plain = namespace("a");
    assert_eq!(
        read(&[("a.yaml", &plain), ("b.yaml", &plain)])
            .unwrap()
            .len(),
        1
    );
    let labelled = format!("{plain}  labels: {{a: b}}");
    let error = read(&[("a.yaml", &plain), ("b.yaml", &labelled)]).unwrap_err();
    assert!(
        error.message.starts_with("the Namespace a is both in "),
        "{error}"
    );
}
