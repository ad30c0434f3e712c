//! `[charts]`, with the real helm and charts of our own.

use std::sync::Once;

use milner_scenarios::{Lab, Output, controllers_lab, lab};

use super::changing::*;
use super::manifests::{WIDGETS, config_map, deployment, planned, replace_in, value};
use super::sops::{encrypt, make_key};

pub const REPO: &str = "http://127.0.0.1:8879";

const LOGIN: &str = "\
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  password: {{ required \"it needs a password\" .Values.password }}
  salt: {{ randAlpha 12 }}
";

const CLAIM: &str = "\
{{ if .Values.claim }}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
{{ end }}";

/// Writes the folder `charts/NAME`.
pub fn write_chart(lab: &Lab, name: &str, version: &str, templates: &[(&str, &str)]) {
    lab.sh(&format!("mkdir -p charts/{name}/templates")).ok();
    let about = format!("apiVersion: v2\nname: {name}\nversion: {version}");
    lab.write(&format!("charts/{name}/Chart.yaml"), about);
    for (file, text) in templates {
        lab.write(&format!("charts/{name}/templates/{file}"), text);
    }
}

/// Packs every chart into the folder `repo`, which is served at [`REPO`] from then on.
pub fn serve_charts(lab: &Lab) {
    static SERVER: Once = Once::new();
    lab.sh("helm package -d repo charts/* && helm repo index repo")
        .ok();
    SERVER.call_once(|| drop(lab.serve_at(8879, "repo")));
}

pub fn helm(lab: &Lab, arguments: &str) -> Output {
    let kubeconfig = format!("{}/kubeconfig", lab.secrets_dir());
    lab.sh(&format!("helm --kubeconfig {kubeconfig} {arguments}"))
}

/// As `name revision status`.
fn releases(lab: &Lab) -> Vec<String> {
    let list = r#"list -A -o json | jq -r '.[] | "\(.name) \(.revision) \(.status)"'"#;
    helm(lab, list).ok().lines()
}

#[test]
fn slow_a_release_is_installed_upgraded_mended_rolled_back_and_removed() {
    controllers_lab(|lab| {
        let web = deployment(
            "web",
            "{containers: [{name: a, image: 'web:{{ .Chart.Version }}'}]}",
        );
        let settings = config_map(
            "settings",
            "{colour: {{ .Values.colour | default \"grey\" }} }",
        );
        let templates = [
            ("web.yaml", &*web),
            ("settings.yaml", &settings),
            ("login.yaml", LOGIN),
            ("claim.yaml", CLAIM),
        ];
        write_chart(lab, "shop", "1.0.0", &templates);
        serve_charts(lab);
        make_key(lab);
        lab.write("shop.yaml", "colour: blue\npassword: none\nclaim: true");
        encrypt(lab, "shop.sops.yaml", "", "password: hunter22");
        lab.config(&format!(
            "workers.count = 0\n[charts.shop]\nrepo = '{REPO}'\nversion = '9.0.0'\nnamespace = 'shop'\n\
             values = ['shop.yaml', 'shop.sops.yaml']"
        ));
        refused(lab, "up", 1).says("cannot fetch the chart shop 9.0.0");
        lab.edit("9.0.0", "1.0.0");
        assert_eq!(planned(lab), ["safe create shop/shop"]);
        // The plan has downloaded it.
        lab.sh("rm -r repo").ok();
        // The user's own settings for helm name another cluster.
        lab.just("HELM_KUBECONTEXT=other HELM_DRIVER=memory HTTPS_PROXY=http://127.0.0.1:9 up")
            .ok()
            .never_says("hunter22");
        lab.create_keepsake();
        assert_eq!(
            value(lab, "-n shop deployment/web", ".status.readyReplicas"),
            "1"
        );
        assert_eq!(
            value(lab, "-n shop secret/login", ".data.password"),
            "aHVudGVyMjI="
        );
        assert_eq!(lab.sh("grep -rls hunter22 . ~").lines(), [""; 0]);

        let salt = value(lab, "-n shop secret/login", ".data.salt");
        lab.kubectl("-n shop delete cm settings").ok();
        lab.kubectl("-n shop set image deployment/web a=other").ok();
        converge(lab, "up", &[CP1]).says("spec.template.spec.containers[0].image");
        assert_eq!(value(lab, "-n shop cm/settings", ".data.colour"), "blue");
        assert_eq!(value(lab, "-n shop secret/login", ".data.salt"), salt);
        assert_eq!(releases(lab), ["shop 1 deployed"]);

        write_chart(lab, "shop", "1.1.0", &[]);
        serve_charts(lab);
        lab.edit("1.0.0", "1.1.0");
        lab.edit("'shop.yaml', ", "");
        assert_eq!(
            planned(lab),
            [
                "safe upgrade shop/shop",
                "destroy delete PersistentVolumeClaim shop/files"
            ]
        );
        refused(lab, RESTART, 3).says("version: 1.0.0 -> 1.1.0");
        converge(lab, DESTROY, &[CP1]);
        assert_eq!(value(lab, "-n shop cm/settings", ".data.colour"), "grey");

        helm(lab, "-n shop rollback shop 1").ok();
        assert_eq!(value(lab, "-n shop cm/settings", ".data.colour"), "blue");
        converge(lab, DESTROY, &[CP1]);
        assert_eq!(releases(lab), ["shop 4 deployed"]);

        lab.edit("'shop.sops.yaml'", "");
        lab.just("MILNER_TIMEOUT=1s up")
            .exits(1)
            .says("it needs a password");

        lab.config("workers.count = 0");
        assert_eq!(planned(lab), ["restart delete shop/shop"]);
        converge(lab, RESTART, &[CP1]);
        assert_eq!(releases(lab), [""; 0]);
        lab.kubectl("-n shop get deployment/web").exits(1);
    });
}

#[test]
fn slow_charts_and_manifests_may_need_each_other_and_hand_objects_over() {
    lab(|lab| {
        let widget = |name: &str| {
            format!("{{apiVersion: example.org/v1, kind: Widget, metadata: {{name: {name}}}}}")
        };
        let picky = r#"{{ if not (.Capabilities.APIVersions.Has "example.org/v1/Widget") }}{{ fail "no widgets" }}{{ end }}"#;
        write_chart(
            lab,
            "a-user",
            "1.0.0",
            &[("widget.yaml", &format!("{picky}\n{}", widget("charted")))],
        );
        write_chart(lab, "operator", "1.0.0", &[("widgets.yaml", WIDGETS)]);
        let moving = config_map("moving", "{a: b}");
        lab.write("apps.yaml", format!("{moving}---\n{}", widget("plain")));
        let charts =
            "[charts]\na-user.chart = 'charts/a-user'\noperator.chart = 'charts/operator'\n";
        start(
            lab,
            &format!("workers.count = 0\ncluster.manifests = ['apps.yaml']\n{charts}"),
        );
        lab.kubectl("get widget/charted widget/plain").ok();

        let uid = value(lab, "cm/moving", ".metadata.uid");
        lab.write("charts/a-user/templates/moving.yaml", &moving);
        refused(lab, "up", 2).says("apps.yaml:1 and in [charts.a-user]");
        lab.write("apps.yaml", widget("plain"));
        converge(lab, "up", &[CP1]).says("[charts.a-user] has it now");
        assert_eq!(value(lab, "cm/moving", ".metadata.uid"), uid);

        lab.edit("a-user.chart", "renamed.chart");
        converge(lab, RESTART, &[CP1]);
        assert_eq!(releases(lab), ["operator 1 deployed", "renamed 1 deployed"]);

        write_chart(
            lab,
            "mine",
            "1.0.0",
            &[("mine.yaml", &config_map("mine", "{}"))],
        );
        helm(lab, "install mine charts/mine").ok();
        lab.just("plan --check").ok();
        lab.edit("[charts]", "[charts]\nmine.chart = 'charts/mine'");
        assert_eq!(planned(lab), ["restart adopt default/mine"]);
        lab.sh("mkdir old && printf '#!/bin/sh\\necho v3.19.0' >old/helm && chmod +x old/helm")
            .ok();
        refused(
            lab,
            &format!("PATH={}:$PATH up", lab.path("old").display()),
            1,
        )
        .says("needs helm 4")
        .says("setup helm");

        lab.kubectl("annotate cm mine argocd.argoproj.io/tracking-id=mine")
            .ok();
        lab.just("plan --check")
            .ok()
            .says("the release default/mine is left to Argo CD");
    });
}

#[test]
fn slow_a_killed_install_and_a_killed_upgrade_converge() {
    controllers_lab(|lab| {
        let hook = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}, \
            spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: '{{ .Values.image }}'}]}}}}";
        write_chart(
            lab,
            "db",
            "1.0.0",
            &[("hook.yaml", hook), ("db.yaml", &config_map("db", "{}"))],
        );
        lab.write("db.yaml", "image: tool");
        lab.config("workers.count = 0\ncharts.db = { chart = 'charts/db', values = ['db.yaml'] }");
        for (stopped, done) in [
            ("db 1 pending-install", "db 1 deployed"),
            ("db 2 pending-upgrade", "db 2 deployed"),
        ] {
            replace_in(lab, "db.yaml", "image: ", "image: missing.invalid/");
            let mut up = lab.spawn_just("up");
            up.until_it_says("waiting for Job default/migrate");
            up.kill();
            assert_eq!(releases(lab), [stopped]);

            replace_in(lab, "db.yaml", "missing.invalid/", "better-");
            lab.just("up").ok();
            assert_eq!(releases(lab), [done]);
            lab.just("plan --check").ok();
        }

        lab.write("db.yaml", "image: missing.invalid/tool");
        lab.just("MILNER_TIMEOUT=4s up")
            .exits(1)
            .says("the image missing.invalid/tool cannot be pulled");
    });
}
