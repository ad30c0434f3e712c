//! Tells an image pull that keeps failing from one that failed for a moment.
//!
//! A node gives up its lease for a moment when it takes its config, so the first tries at the installer can fail.
//! Talos logs each different error once. From 1.13 it also logs a line at each try, and every 15 s during one.

const FAILED: &str = "failed to pull image";
const PROGRESS: &str = "pulling image ";
/// The progress of a try that has not reached the registry.
const STARTING: &str = "starting...";
/// Talos tries again at once, and then after 5 s. The next line comes when the lease has long been back.
const EARLY_RETRIES: usize = 2;

pub(crate) fn is_about_a_pull(line: &str) -> bool {
    line.contains(FAILED) || line.contains(PROGRESS)
}

/// The errors in these lines that no later line shows to have passed.
pub(crate) fn lasting_errors<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let lines: Vec<&str> = lines.filter(|line| is_about_a_pull(line)).collect();
    let mut lasting = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some((_, rest)) = line.split_once(FAILED) else {
            continue;
        };
        let image = rest.split('"').nth(1).unwrap_or_default();
        // A bootstrap restarts etcd, and so cancels the pull of its image.
        let is_cancelled = rest.ends_with("context canceled");
        if !is_cancelled && !has_passed(image, &lines[index + 1..]) {
            lasting.push(*line);
        }
    }
    lasting
}

fn has_passed(image: &str, later_lines: &[&str]) -> bool {
    let prefix = format!("{PROGRESS}{image}: ");
    let progress: Vec<&str> = later_lines
        .iter()
        .filter_map(|line| Some(line.split_once(&prefix)?.1))
        .collect();
    let is_starting = |state: &&str| state.starts_with(STARTING);
    match progress.iter().position(|state| !is_starting(state)) {
        // A try that gets under way and is followed by another has failed again.
        Some(under_way) => !progress[under_way..].iter().any(is_starting),
        None => (1..=EARLY_RETRIES).contains(&progress.len()),
    }
}
