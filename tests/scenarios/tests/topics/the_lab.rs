//! What `scripts/lab` promises the other scenarios, and whoever runs them.

use std::env;
use std::process::Command;

use milner_scenarios::{checkout, lab};

/// Runs a script as root, outside any lab, in an empty folder of mode 0700. Returns its stdout.
fn outside(script: &str) -> String {
    let test = env::current_exe().unwrap();
    let output = Command::new(if rustix::process::geteuid().is_root() {
        "env"
    } else {
        "sudo"
    })
    .arg(format!(
        "MILNER_BIN={}",
        test.ancestors().nth(2).unwrap().display()
    ))
    .arg(format!("CHECKOUT={}", checkout().display()))
    .args([
        "bash",
        "-c",
        &format!(r#"top=$(mktemp -d); trap 'rm -rf "$top"' EXIT; cd "$top" || exit; {script}"#),
    ])
    .output()
    .unwrap();
    println!("{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn its_user_has_libvirt_but_no_root_and_no_way_out() {
    lab(|lab| {
        assert_eq!(lab.sh("id -Gn").ok().text(), "lab libvirt");
        lab.sh("touch /var/lib/libvirt/images/file")
            .exits(1)
            .says("Permission denied");
        assert_eq!(
            lab.sh("ip route show table all | grep -v 'dev lo '")
                .lines(),
            [""; 0]
        );
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_checkout_in_a_closed_folder_works_and_streams_pass_through() {
    let printed = outside(
        r#"mkdir -m 700 checkout && cp -r "$CHECKOUT/scripts" checkout && cd checkout
           echo in | scripts/lab sh -c 'cat; ls; exit 7'; echo $?"#,
    );
    assert_eq!(printed, "in\nscripts\n7\n");
}

#[test]
fn a_signal_leaves_no_process_and_no_folder() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        // Every process in a lab has the lab's folder in its environment.
        let printed = outside(&format!(
            r#"present() {{
                   grep -qsz "^LAB_DIR=$folder$" /proc/[0-9]*/environ && echo processes
                   test -d "$folder" && echo folder
               }}
               mkfifo out
               env --default-signal=INT "$CHECKOUT/scripts/lab" sh -c 'echo $LAB_DIR; exec sleep 600' >out &
               read -r folder <out; present
               kill -{signal} $!; wait $!; echo $?; present"#
        ));
        assert_eq!(printed, format!("processes\nfolder\n{code}\n"));
    }
}
