//! The archive for a bug report.

use milner_scenarios::{Lab, Output, json, lab};

const CP: &str = "milner-cp-1";
const CONSOLE: &str = "/var/log/libvirt/qemu/milner-cp-1-console.log";

/// Runs the line, and unpacks the archive that it names as the folder milner-support.
#[track_caller]
fn unpack(lab: &Lab, line: &str) -> Output {
    let receipt = lab.sh(line).ok();
    let path = receipt.text_at("/path");
    assert_eq!(lab.sh(&format!("stat -c %a {path}")).text(), "600");
    lab.sh(&format!("rm -rf milner-support && tar xzf {path}"))
        .ok();
    assert_eq!(
        lab.sh("cat milner-support/about.json").at("/missing"),
        receipt.at("/missing")
    );
    receipt
}

#[track_caller]
fn why_missing(receipt: &Output, file: &str) -> String {
    let missing = receipt.at("/missing");
    let entry = missing
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["file"] == file);
    entry.unwrap_or_else(|| panic!("{file} is not listed as missing\n{receipt}"))["reason"]
        .to_string()
}

#[test]
fn slow_the_archive_has_the_evidence_and_no_secret() {
    lab(|lab| {
        let auth = |password| {
            format!(
                "{{machine: {{registries: {{config: {{a.lan: {{auth: {{username: me, password: {password}}}}}}}}}}}}}"
            )
        };
        lab.write("mirror.yaml", auth("In-A-File-7"));
        lab.config(
            "[cluster]\npatches = ['mirror.yaml', { machine = { env = { A = 'Inline-Value-8' } } }]\n\
             [workers]\ncount = 0",
        );
        let set = r#"--set 'control_plane.patches=["{machine: {env: {B: Typed-Value-9}}}"]'"#;
        lab.sh(&format!(r#"cd "$CHECKOUT" && just up {set}"#))
            .ok()
            .says_once("[no-kvm]");
        // The node still has the first password.
        lab.write("mirror.yaml", auth("Not-Applied-6"));

        // Every secret, each line of each key, and all of those in base64, alone and after a user's name.
        let dir = lab.secrets_dir();
        lab.write(
            "list",
            format!(
                r#"awk '$1 ~ /(secret|token|key|key-data):$/ && NF == 2 {{ gsub("\"", ""); print $2 }}' \
                    {dir}/{{secrets.yaml,talosconfig,kubeconfig}} > stored
                grep ^LS0t stored | while read -r it; do base64 -d <<<$it; done |
                    grep -v -e ----- | awk 'length > 8' > keys
                {{ cat stored keys; printf '%s\n' In-A-File-7 Inline-Value-8 Typed-Value-9 Not-Applied-6; }} | tee plain
                while read -r it; do
                    for user in '' a: me:; do printf %s $user$it | base64 -w0; echo; done
                done < plain"#
            ),
        );
        let secrets = lab.sh("bash -e list | tee secrets").ok().lines();
        assert!(secrets.len() > 200, "{}", secrets.len());
        lab.root(&format!("sed 's/.*/leaked & here/' secrets >> {CONSOLE}"))
            .ok();

        let receipt = unpack(lab, &format!("milner-state support {set}"));
        let everything = lab
            .sh("find milner-support -type f -exec cat {} +")
            .ok()
            .stdout
            + &receipt.stdout;
        for secret in &secrets {
            assert!(!everything.contains(secret), "the archive holds {secret}");
        }
        assert!(!everything.contains("{env: {B"));
        let has = |file: &str| lab.sh(&format!("cat milner-support/{file}")).ok();
        assert_eq!(
            has(&format!("logs/{CP}/console.log"))
                .stdout
                .matches("leaked ")
                .count(),
            secrets.len()
        );
        assert_eq!(has("spec.json").at("/nodes/0/ip"), "10.5.0.2");
        assert_eq!(has("state.json").at("/nodes/0/kubernetes/ready"), true);
        assert_eq!(has("plan.json").at("/changes/0/resource"), "machine-config");
        has("findings.json")
            .says("no-kvm")
            .never_says("\"node\": \"");
        has(&format!("xml/domains/{CP}.live.xml")).says("<domain type='qemu' id=");
        has("xml/networks/control-plane-net.xml").says("ip='10.5.0.2'");
        has("xml/pools/talos-images.xml").says("/var/lib/libvirt/images/talos-kvm");
        has(&format!("logs/{CP}/kernel.log")).says("[talos]");
        has(&format!("logs/{CP}/etcd.log"));
    });
}

#[test]
fn there_is_an_archive_however_broken_things_are() {
    lab(|lab| {
        const SUPPORT: &str = "milner-state support";
        lab.config("[workers]\ncount = 0");
        lab.up_without_talos();
        lab.virsh(&format!("destroy {CP}"));
        lab.just("support")
            .ok()
            .says("/milner/support/milner-support-")
            .says("its VM is stopped");

        let dir = lab.secrets_dir();
        lab.sh(&format!(
            "mkdir -p {dir} && printf 'a: [\\n  secret: Half-A-Secret\\n' > {dir}/secrets.yaml"
        ))
        .ok();
        lab.root(&format!("echo saw Half-A-Secret >> {CONSOLE}"))
            .ok();
        assert!(why_missing(&unpack(lab, SUPPORT), "plan.json").contains("secrets.yaml"));
        lab.sh(&format!("cat milner-support/logs/{CP}/console.log"))
            .says("saw ")
            .never_says("Half-A-Secret");

        // A patch that cannot be read may have had a password, which a log may still hold.
        lab.config("[cluster]\npatches = ['gone.yaml']");
        lab.sh("touch gone.yaml && milner-state spec > spec.json && rm gone.yaml")
            .ok();
        for line in [SUPPORT, "milner-state support - < spec.json"] {
            assert!(why_missing(&unpack(lab, line), "logs").contains("gone.yaml"));
            lab.sh("test ! -e milner-support/logs").ok();
        }

        lab.config("[workers]\ncuont = 1");
        assert!(why_missing(&unpack(lab, SUPPORT), "spec.json").contains("cuont"));
        lab.sh(&format!("test -s milner-support/xml/domains/{CP}.xml"))
            .ok();

        lab.config("");
        lab.sh(&format!("rm {dir}/secrets.yaml && lab-host stop-libvirtd"))
            .ok();
        let receipt = unpack(lab, &format!("{SUPPORT} --output mine.tar.gz"));
        assert_eq!(
            receipt.at("/files"),
            json!(["spec.json", "findings.json", "state.json", "about.json"])
        );
        assert!(why_missing(&receipt, "xml").contains("cannot connect"));
        lab.sh("cat milner-support/findings.json")
            .says("no-libvirt");
        lab.sh(&format!("{SUPPORT} --output mine.tar.gz"))
            .error(1, "io")
            .says("a new file");
    });
}
