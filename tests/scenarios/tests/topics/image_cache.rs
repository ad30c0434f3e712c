//! milner-image's cache: hits, damage, other Factories, and runs that overlap or are killed.

use milner_scenarios::{Desk, json};

const FETCH: &str = "milner-image --config milner.toml fetch";

#[test]
fn a_download_is_recorded_once_and_a_cache_hit_makes_no_request() {
    let desk = Desk::http();
    let first = desk.image("fetch").ok();
    assert_eq!(first.at("/changes").as_array().unwrap().len(), 1);
    assert_eq!(first.at("/changes/0/action"), "download");
    assert_eq!(
        first.at("/image/resolved/checks"),
        json!(["length", "iso9660", "version", "arch"])
    );
    let path = first.text_at("/image/resolved/path");
    assert!(
        path.starts_with(desk.path("cache/milner/v1").to_str().unwrap()),
        "{path}"
    );
    desk.sh(&format!("sha256sum {path}"))
        .says(&first.text_at("/image/resolved/sha256"));
    assert_eq!(
        first.at("/image/resolved/bytes"),
        std::fs::metadata(&path).unwrap().len()
    );

    let requests = desk.factory.requests();
    let second = desk.image("fetch").ok();
    assert_eq!(
        (second.at("/changes"), second.stderr.as_str()),
        (json!([]), "")
    );
    assert_eq!(second.at("/image/resolved/checks/4"), "recorded-sha256");
    assert_eq!(desk.image("verify").ok().at("/image"), second.at("/image"));
    assert_eq!(desk.factory.requests(), requests);
}

#[test]
fn versions_architectures_schematics_and_factories_do_not_mix() {
    let (desk, other) = (Desk::http(), Desk::http());
    let changes = [
        "host.arch=amd64",
        "host.arch=arm64",
        "cluster.talos_version=v1.14.0-rc.1",
        r#"'image.extensions=["nfsd"]'"#,
    ];
    let mut hashes = changes.map(|key| {
        desk.image(&format!("fetch --set {key}"))
            .ok()
            .text_at("/image/resolved/sha256")
    });
    hashes.sort();
    assert!(
        hashes.windows(2).all(|pair| pair[0] != pair[1]),
        "{hashes:?}"
    );

    desk.image(&format!("fetch --set image.factory={}", other.factory.url))
        .ok();
    assert_eq!(
        (
            desk.factory.downloads(),
            other.factory.downloads(),
            desk.cached_isos().len()
        ),
        (4, 1, 5)
    );
}

#[test]
fn a_damaged_cache_fails_verify_and_is_fetched_again() {
    let desk = Desk::http();
    desk.image("verify").error(4, "iso-missing");
    let good = desk.image("fetch").ok();
    let path = good.text_at("/image/resolved/path");
    for (damage, code) in [
        (
            format!("printf x | dd of={path} bs=1 seek=200000 conv=notrunc"),
            "iso-corrupt",
        ),
        (format!("truncate -s 100000 {path}"), "iso-truncated"),
        (format!("rm {path}"), "iso-missing"),
        (
            "find cache -type f -not -name '*.iso' -exec truncate -s 9 {} +".into(),
            "iso-missing",
        ),
    ] {
        desk.sh(&damage).ok();
        let downloads = desk.factory.downloads();
        desk.image("verify").error(4, code);
        assert_eq!(desk.factory.downloads(), downloads);
        assert_eq!(
            desk.image("fetch").ok().at("/image/resolved"),
            good.at("/image/resolved")
        );
        assert_eq!(desk.factory.downloads(), downloads + 1);
    }
}

#[test]
fn offline_a_good_cache_serves_and_a_damaged_one_is_one_error() {
    let desk = Desk::http();
    desk.config("[image]\nextensions = ['nfsd']");
    let path = desk.image("fetch").ok().text_at("/image/resolved/path");
    desk.factory.faults(json!({"down": true}));
    desk.image("fetch").ok();
    desk.sh(&format!("echo more >> {path}")).ok();
    desk.image("fetch --timeout 1s")
        .error(1, "iso-corrupt")
        .says(&path)
        .says("cannot reach")
        .says("[image] iso");
}

#[test]
fn other_bytes_at_the_same_url_are_pointed_out() {
    let desk = Desk::http();
    let first = desk.image("fetch").ok();
    std::fs::remove_file(first.text_at("/image/resolved/path")).unwrap();
    desk.factory.faults(json!({"damage": "flipped"}));
    desk.image("fetch")
        .ok()
        .says("warning: the Factory now serves")
        .says(&first.text_at("/image/resolved/sha256"));
}

#[test]
fn runs_at_the_same_time_download_once() {
    let desk = Desk::http();
    desk.factory.faults(json!({"build_seconds": 1}));
    let runs = [(); 4]
        .map(|()| desk.spawn(FETCH))
        .map(|run| run.wait().ok());
    assert_eq!(
        runs.iter()
            .filter(|run| run.at("/changes") != json!([]))
            .count(),
        1
    );
    assert!(
        runs.iter()
            .all(|run| run.at("/image/resolved/sha256") == runs[0].at("/image/resolved/sha256"))
    );
    assert_eq!((desk.factory.downloads(), desk.cached_isos().len()), (1, 1));
}

#[test]
fn killed_downloads_leave_nothing_that_looks_good_and_do_not_pile_up() {
    let desk = Desk::http();
    desk.factory.faults(json!({"damage": "stalled"}));
    for version in ["v1.11.6", "v1.12.6", "v1.13.9"] {
        let mut run = desk.spawn(&format!("{FETCH} --set cluster.talos_version={version}"));
        run.until_it_says("50%");
        desk.image("fetch --timeout 100ms").error(1, "cache-busy");
        run.kill();
        assert_eq!(desk.cached_isos(), ["download.part"]);
    }
    desk.image("verify").error(4, "iso-missing");
    desk.factory.faults(json!({}));
    desk.image("fetch --set host.arch=arm64").ok();
    assert_eq!(desk.cached_isos(), ["metal-arm64.iso"]);
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let desk = Desk::http();
    desk.write("cache", "a file in the way");
    desk.image("fetch")
        .error(1, "cache-unwritable")
        .says("XDG_CACHE_HOME");
}
