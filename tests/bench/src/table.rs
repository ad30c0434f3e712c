//! The rows of the table.

pub fn row(work: &str, goal: &str, met: bool, milner: String, baseline: String) {
    println!(
        "| {work} | {goal} | {milner} | {baseline} | {} |",
        if met { "met" } else { "**missed**" }
    );
}

pub fn shown(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0} ms", seconds * 1000.0)
    } else {
        format!("{seconds:.1} s")
    }
}

pub fn compare(work: &str, factor: f64, milner: f64, baseline: f64) {
    let goal = if factor > 1.0 {
        format!("{factor}× faster")
    } else {
        "faster".into()
    };
    row(
        work,
        &goal,
        baseline / milner >= factor,
        format!("{} ({:.1}×)", shown(milner), baseline / milner),
        shown(baseline),
    );
}

pub fn at_most(work: &str, goal: f64, milner: f64) {
    row(
        work,
        &shown(goal),
        milner <= goal,
        shown(milner),
        String::new(),
    );
}

pub fn part(work: &str, milner: f64) {
    println!("| – {work} | | {} | | |", shown(milner));
}
