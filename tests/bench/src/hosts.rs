//! A cluster on three hosts, beside the same cluster on one. It needs a lab with `--hosts ida,kim`.

use std::fs;

use anyhow::Result;

use crate::down;
use crate::run::{sh, time};
use crate::table::{row, shown};

const OTHER_HOSTS: [&str; 2] = ["ida", "kim"];
const SPREAD: &str = "
hosts.ida.uri = 'qemu+ssh://ida/system'
hosts.kim.uri = 'qemu+ssh://kim/system'
nodes.cp-2.host = 'ida'
nodes.cp-3.host = 'kim'
nodes.worker-1.host = 'ida'
";
const EVERYDAY: [(&str, &str); 2] = [
    ("just status", "`just status`"),
    ("just up", "`just up` with nothing to do"),
];
const REPEATS: usize = 9;
const GOAL_SECONDS: f64 = 1.5;
/// Large enough that the nodes' own traffic is a small part of what a host receives.
const IMAGE_FILLING: u64 = 300_000_000;

fn everyday_times() -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for (command, _) in EVERYDAY {
        times.push(time(command, REPEATS)?);
    }
    Ok(times)
}

fn bytes_received_by(host: &str) -> Result<u64> {
    let counter = "/sys/class/net/tailscale0/statistics/rx_bytes";
    sh(&format!("lab-on {host} cat {counter} >received"))?;
    Ok(fs::read_to_string("received")?.trim().parse()?)
}

/// Builds the cluster, and then one of ida's two nodes again.
fn image_traffic() -> Result<()> {
    sh(&format!(
        r#"iso=$(milner-state spec | milner-image fetch | jq -r .image.resolved.path)
           {{ cat "$iso"; head -c {IMAGE_FILLING} /dev/urandom; }} >big.iso"#
    ))?;
    fs::write(
        "milner.local.toml",
        format!("image.iso = 'big.iso'{SPREAD}"),
    )?;
    sh("just up && just rebuild worker-1 --yes")?;
    let image = fs::metadata("big.iso")?.len() as f64;
    for host in OTHER_HOSTS {
        let received = bytes_received_by(host)? as f64;
        row(
            &format!("all that {host} receives, with a 300 MB image"),
            "the image once",
            received < 1.5 * image,
            format!("{:.0} MB ({:.2}×)", received / 1e6, received / image),
            String::new(),
        );
    }
    Ok(())
}

pub fn measure() -> Result<()> {
    sh("just up")?;
    let on_one = everyday_times()?;
    down()?;

    image_traffic()?;
    sh("lab-host delay 30")?;
    let on_three = everyday_times()?;
    for (((_, work), one), three) in EVERYDAY.into_iter().zip(on_one).zip(on_three) {
        row(
            &format!("three hosts 30 ms apart, against one: {work}"),
            &format!("at most {} more", shown(GOAL_SECONDS)),
            three - one <= GOAL_SECONDS,
            format!("{} ({} more)", shown(three), shown(three - one)),
            shown(one),
        );
    }
    down()
}
