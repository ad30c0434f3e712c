//! The manual's tables of keys are made from the schema.

#![allow(clippy::unwrap_used)]

use std::fs;

use serde_json::{Map, Value};

const PAGE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../docs/reference/config.md"
);
const HEAD: &str = "| Key | Default | Meaning |\n|---|---|---|\n";

fn keys(of: &str) -> Map<String, Value> {
    let schema = schemars::schema_for!(milner_config::Config).to_value();
    schema["$defs"][of]["properties"]
        .as_object()
        .unwrap()
        .clone()
}

fn row((key, schema): (&String, &Value)) -> String {
    let description = schema["description"].as_str().unwrap();
    let (meaning, default) = description.split_once("\n\nDefault: ").unwrap();
    format!("| `{key}` | {default} | {meaning} |\n")
}

#[test]
fn the_tables_in_the_manual_are_the_schema() {
    let mut node_only = keys("NodeKeys");
    node_only.retain(|key, _| !keys("RoleKeys").contains_key(key));
    let mut tables = [
        "Cluster", "Host", "Image", "Network", "Backup", "Storage", "Chart", "Publish", "Port",
        "RoleKeys",
    ]
    .map(keys)
    .to_vec();
    tables.extend([keys("Vms"), node_only]);

    let page = fs::read_to_string(PAGE).unwrap();
    let mut parts = page.split(HEAD);
    let mut wanted = parts.next().unwrap().to_owned();
    for table in tables {
        let (_old_rows, after) = parts.next().unwrap().split_once("\n\n").unwrap();
        wanted += &format!(
            "{HEAD}{}\n{after}",
            String::from_iter(table.iter().map(row))
        );
    }
    if page != wanted {
        fs::write(PAGE, wanted).unwrap();
        panic!("docs/reference/config.md was out of date, and has been rewritten");
    }
}
