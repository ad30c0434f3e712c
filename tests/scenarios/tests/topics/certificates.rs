//! Reissuing talosconfig and kubeconfig, and merging them into the user's own. No cluster runs here.

use milner_scenarios::{Desk, Shell, json};

const TALOS: &str = "milner-talos --config milner.toml";
const OWN: &str = "data/milner/milner";

/// Gives the kubeconfig and the talosconfig in `folder` certificates of the right CAs that have expired.
pub fn expire(shell: &Shell, folder: &str) {
    let script = r#"set -e
        authority() { # its name in secrets.yaml
            for part in crt key; do
                sed -n "/^ *$1:/,/key:/s/^ *$part: //p" "$folder/secrets.yaml" | tr -d '"' | base64 -d >ca.$part
            done
        }
        talosctl gen key --name old -f >/dev/null
        talosctl gen csr --key old.key --ip 127.0.0.1 -f >/dev/null
        authority os
        talosctl gen crt --ca ca --csr old.csr --name old --hours=-24 -f >/dev/null
        sed -i "s|crt: .*|crt: $(base64 -w0 old.crt)|; s|key: .*|key: $(base64 -w0 old.key)|" "$folder/talosconfig"
        authority k8s
        openssl req -new -newkey ed25519 -nodes -keyout old.key -subj /O=system:masters/CN=admin |
            openssl x509 -req -CA ca.crt -CAkey ca.key -days 0 -out old.crt
        sed -i "s|certificate-data: .*|certificate-data: $(base64 -w0 old.crt)|; s|key-data: .*|key-data: $(base64 -w0 old.key)|" "$folder/kubeconfig"
    "#;
    shell.write("expire.sh", script);
    shell.sh(&format!("folder={folder} bash expire.sh")).ok();
}

fn desk() -> Desk {
    let desk = Desk::http();
    desk.sh(&format!("mkdir home && {TALOS} secrets")).ok();
    desk
}

fn server(desk: &Desk, file: &str) -> String {
    desk.sh(&format!(
        "kubectl --kubeconfig {file} config view --minify -o json"
    ))
    .ok()
    .text_at("/clusters/0/cluster/server")
}

#[test]
fn with_the_cluster_down_credentials_are_reissued_for_its_real_server() {
    let desk = desk();
    let kubeconfig = &format!("{OWN}/kubeconfig");
    let live = json!({"endpoint": "https://10.5.0.10:6443", "kubernetes_version": "v1.34.1", "contract": "v1.13", "vip": "10.5.0.10"});
    desk.sh(&format!(
        "milner-state spec | jq '.cluster.live = {live}' | milner-talos renew"
    ))
    .ok();
    let renewed = || {
        desk.sh(&format!("{TALOS} renew | jq '.changes | map(.resource)'"))
            .ok()
            .json()
    };
    assert_eq!(renewed(), json!([]));

    // An edit that `just up` has not carried out does not reach the files.
    desk.config("[network]\ncidr = '10.6.0.0/24'");
    assert_eq!(renewed(), json!([]));
    desk.config("");

    expire(&desk, OWN);
    let old = desk.sh("base64 -w0 old.key").ok().text();
    assert_eq!(renewed(), json!(["talosconfig", "kubeconfig"]));
    desk.sh(&format!("cat {OWN}/*config")).ok().never_says(&old);
    assert_eq!(server(&desk, kubeconfig), "https://10.5.0.10:6443");

    desk.sh(&format!("rm {OWN}/*config")).ok();
    desk.sh(&format!("{TALOS} kubeconfig >printed")).ok();
    assert_eq!(renewed(), json!(["talosconfig", "kubeconfig"]));
    assert_eq!(
        [server(&desk, kubeconfig), server(&desk, "printed")],
        ["https://10.5.0.10:6443"; 2]
    );
}

const KUBECONFIG: &str = "apiVersion: v1
kind: Config
current-context: work
x-unknown: {kept: 0o17}
clusters:
- {name: work, cluster: {server: 'https://work.example', insecure-skip-tls-verify: true}}
- {name: milner, cluster: {server: 'https://another-milner.example'}}
users:
- name: work
  user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: login, args: ['007', 'no'], interactiveMode: Never}}
contexts:
- {name: work, context: {cluster: work, user: work, namespace: '123'}}
";
const TALOSCONFIG: &str =
    "context: office\ncontexts:\n  office:\n    endpoints: [office.example]\n    cluster: omni\n";

#[test]
fn merging_adds_the_cluster_and_disturbs_nothing() {
    let desk = desk();
    desk.sh("mkdir dotfiles home/.kube home/.talos && ln -s ../../dotfiles/kube home/.kube/config")
        .ok();
    desk.write("dotfiles/kube", KUBECONFIG);
    desk.write("home/.talos/config", "contexts: [");
    // As after `eval "$(just env)"`.
    let merge = format!(
        "KUBECONFIG=$PWD/{OWN}/kubeconfig TALOSCONFIG=$PWD/{OWN}/talosconfig {TALOS} merge-config"
    );
    desk.sh(&merge)
        .error(2, "bad-client-config")
        .says(".talos/config");
    assert_eq!(desk.read("dotfiles/kube"), KUBECONFIG);

    desk.write("home/.talos/config", TALOSCONFIG);
    let others = || {
        let filter =
            r#"(.clusters, .users, .contexts) |= map(select(.name | endswith("milner-1") | not))"#;
        desk.sh(&format!(
            "kubectl config view --raw -o json | jq '{filter}'"
        ))
        .ok()
        .json()
    };
    let before = others();
    desk.sh(&merge).ok().says("use-context admin@milner-1");
    assert_eq!(others(), before);
    assert!(
        desk.read("dotfiles/kube").contains("0o17") && desk.path("home/.kube/config").is_symlink()
    );
    assert_eq!(
        desk.sh("stat -Lc %a home/.kube/config home/.talos/config")
            .ok()
            .lines(),
        ["600"; 2]
    );
    let ours = desk
        .sh("kubectl --context admin@milner-1 config view --raw --minify -o json")
        .ok();
    assert_eq!(
        ours.text_at("/clusters/0/cluster/server"),
        "https://10.5.0.2:6443"
    );
    assert!(
        desk.read(&format!("{OWN}/kubeconfig"))
            .contains(&ours.text_at("/users/0/user/client-key-data"))
    );
    desk.sh("talosctl config info").ok().says("office.example");
    assert_eq!(
        desk.sh("talosctl --context milner config info -o json")
            .ok()
            .at("/roles"),
        json!(["os:admin"])
    );

    // What the real tools have rewritten is still recognised, and the user's choices survive new certificates.
    desk.sh("kubectl config set-context admin@milner-1 --namespace mine && talosctl config context milner").ok();
    desk.sh("talosctl config node 10.5.0.20").ok();
    assert_eq!(desk.sh(&merge).ok().at("/changes"), json!([]));
    desk.sh(&format!("rm {OWN}/*config && {merge}")).ok();
    let key = desk
        .sh("kubectl --context admin@milner-1 config view --raw --minify -o json")
        .ok()
        .says("\"mine\"");
    assert_ne!(key.at("/users/0/user"), ours.at("/users/0/user"));
    assert_eq!(
        desk.sh("kubectl config get-contexts -o name").ok().lines(),
        ["admin@milner-1", "work"]
    );
    assert_eq!(
        desk.sh("talosctl config info -o json").ok().at("/nodes"),
        json!(["10.5.0.20"])
    );
}

#[test]
fn merging_makes_missing_files_and_follows_the_users_own_variables() {
    let desk = desk();
    desk.sh(&format!("{TALOS} merge-config")).ok();
    assert_eq!(server(&desk, "home/.kube/config"), "https://10.5.0.2:6443");
    assert_eq!(
        desk.sh("talosctl config info -o json").ok().at("/context"),
        "milner"
    );

    desk.write("second", KUBECONFIG);
    desk.export("KUBECONFIG", "missing:second");
    desk.export("TALOSCONFIG", "talos/mine");
    desk.sh(&format!("{TALOS} merge-config && test ! -e missing"))
        .ok();
    assert_eq!(
        desk.sh("kubectl config current-context").ok().text(),
        "work"
    );
    desk.sh("kubectl config get-contexts admin@milner-1 && talosctl --talosconfig talos/mine config info").ok();
}
