//! `[cluster] manifests` converge, on the real API server.

use milner_scenarios::{Lab, controllers_lab};

use super::changing::*;
use super::sops::{encrypt, make_key};

const CONFIG: &str = "workers.count = 0\ncluster.manifests = ['apps']\n";

/// In the worst order: each object comes before what it needs.
const SHOP: &str = "\
apiVersion: example.org/v1
kind: Widget
metadata: {name: blue, namespace: shop}
spec: {size: 1}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {colour: blue, shape: round}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
";

pub const WIDGETS: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec:
  group: example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {size: {type: integer}}}}
";

pub fn config_map(name: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {data}\n")
}

pub fn claim(metadata: &str) -> String {
    format!(
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {{{metadata}}}\n\
         spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Mi}}}}}}\n"
    )
}

pub fn deployment(name: &str, pod: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec:\n  \
         selector: {{matchLabels: {{app: {name}}}}}\n  \
         template: {{metadata: {{labels: {{app: {name}}}}}, spec: {pod}}}\n---\n"
    )
}

/// The plan's changes in Kubernetes, as `impact action name`.
#[track_caller]
pub fn planned(lab: &Lab) -> Vec<String> {
    let mut lines = Vec::new();
    for change in changes(lab) {
        if change["resource"] == "object" || change["resource"] == "release" {
            let words = ["impact", "action", "name"].map(|key| change[key].as_str().unwrap());
            lines.push(words.join(" "));
        }
    }
    lines
}

#[track_caller]
pub fn value(lab: &Lab, object: &str, path: &str) -> String {
    let get = format!("get {object} -o 'jsonpath={{{path}}}'");
    lab.kubectl(&get).ok().text()
}

pub fn replace_in(lab: &Lab, file: &str, old: &str, new: &str) {
    let text = lab.read(file);
    assert!(text.contains(old), "{file} has no {old:?}");
    lab.write(file, text.replace(old, new));
}

#[test]
fn slow_objects_are_made_changed_mended_and_removed_and_no_secret_is_shown() {
    controllers_lab(|lab| {
        make_key(lab);
        lab.sh("mkdir apps").ok();
        lab.write("apps/a.yaml", SHOP);
        lab.write("apps/widgets.yaml", WIDGETS);
        let secret = |data: &str| {
            let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}";
            encrypt(
                lab,
                "apps/login.yaml",
                "",
                &format!("{head}\nstringData: {data}"),
            );
        };
        secret("{password: hunter22, pin: hunter23}");
        lab.config(CONFIG);
        assert!(planned(lab).contains(&"safe create Widget shop/blue".into()));
        start(lab, CONFIG);
        let versions = || {
            value(
                lab,
                "-n shop widget/blue cm/settings",
                ".items[*].metadata.resourceVersion",
            )
        };
        let first = versions();
        lab.just("up").ok().says("No changes.");
        assert_eq!(versions(), first);

        // A new field of a definition, and its first use, come in one run.
        replace_in(
            lab,
            "apps/widgets.yaml",
            "size:",
            "tint: {type: string}, size:",
        );
        replace_in(lab, "apps/a.yaml", "size: 1", "size: 1, tint: dark");
        replace_in(lab, "apps/a.yaml", ", shape: round", "");
        secret("{password: hunter24}");
        converge(lab, "up", &[CP1])
            .says("data.password, data.pin")
            .never_says("hunter2")
            .never_says("aHVudGVy");
        assert_eq!(
            value(lab, "secret/login", ".data"),
            r#"{"password":"aHVudGVyMjQ="}"#
        );
        assert_eq!(value(lab, "-n shop widget/blue", ".spec.tint"), "dark");
        assert_eq!(lab.sh("grep -rls hunter24 . ~").lines(), [""; 0]);

        lab.kubectl(
            r#"-n shop patch cm settings -p '{"data": {"colour": "red", "note": "mine"}}'"#,
        )
        .ok();
        lab.kubectl("-n shop delete widget blue").ok();
        assert_eq!(
            planned(lab),
            [
                "safe create Widget shop/blue",
                "safe update ConfigMap shop/settings"
            ]
        );
        converge(lab, "up", &[CP1]);
        assert_eq!(
            value(lab, "-n shop cm/settings", ".data"),
            r#"{"colour":"blue","note":"mine"}"#
        );

        // One that someone has made anew is theirs, and a namespace stays while the config uses it.
        lab.kubectl("delete secret login").ok();
        lab.kubectl("create secret generic login").ok();
        lab.sh("rm apps/login.yaml").ok();
        let widget = lab.read("apps/a.yaml");
        lab.write("apps/a.yaml", widget.split("---").next().unwrap());
        assert_eq!(
            planned(lab),
            [
                "restart delete ConfigMap shop/settings",
                "safe forget Secret default/login"
            ]
        );
        refused(lab, "up", 3)
            .says("removes or replaces objects")
            .says("the Namespace shop stays");
        lab.kubectl("-n shop get cm/settings").ok();
        converge(lab, RESTART, &[CP1]);
        lab.kubectl("-n shop get cm/settings").exits(1);

        lab.config("workers.count = 0");
        assert_eq!(
            with_impact(lab, "destroy"),
            [
                "CustomResourceDefinition widgets.example.org",
                "Namespace shop"
            ]
        );
        refused(lab, RESTART, 3);
        converge(lab, DESTROY, &[CP1]);
        lab.kubectl("get namespace shop").exits(1);
        lab.kubectl("get secret login").ok();
    });
}

#[test]
fn slow_a_refusal_names_its_line_and_a_workload_its_cause() {
    controllers_lab(|lab| {
        lab.sh("mkdir apps").ok();
        lab.write("apps/old.yaml", config_map("old", "{}"));
        start(lab, CONFIG);

        lab.sh("rm apps/old.yaml").ok();
        let misspelt = deployment("typo", "{contianers: []}");
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a, labels: {a: hunter2 2}}\n";
        let good = config_map("good", "{}");
        lab.write("apps/a.yaml", format!("{good}---\n{misspelt}{secret}"));
        lab.just(RESTART)
            .exits(1)
            .says("apps/a.yaml:6: the API server refuses the Deployment default/typo")
            .says("contianers: field not declared in schema")
            .says("apps/a.yaml:13: the API server refuses the Secret default/a")
            .never_says("hunter2");
        lab.kubectl("get cm/good cm/old").ok();

        let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files}, \
                     spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
        let troubled = [
            deployment(
                "lost",
                "{containers: [{name: a, image: missing.invalid/app:1}]}",
            ),
            deployment(
                "homeless",
                "{containers: [{name: a, image: a}], volumes: [{name: a, persistentVolumeClaim: {claimName: files}}]}",
            ),
            deployment(
                "greedy",
                "{containers: [{name: a, image: a}], hostPID: true}",
            ),
            "{apiVersion: example.org/v1, kind: Gadget, metadata: {name: a}}\n---\n".into(),
            claim.into(),
        ];
        lab.write("apps/a.yaml", troubled.concat());
        lab.just("MILNER_TIMEOUT=6s MILNER_YES=1 up")
            .exits(1)
            .says("the Deployment default/lost is not ready")
            .says("the image missing.invalid/app:1 cannot be pulled")
            .says("its claim files is not bound")
            .says("violates PodSecurity")
            .says("it has no kind Gadget in example.org/v1");
    });
}

#[test]
fn slow_nothing_goes_for_a_broken_successor_or_by_scaling_and_a_failed_job_is_not_done() {
    controllers_lab(|lab| {
        lab.sh("mkdir apps").ok();
        let pod = "{containers: [{name: a, image: a}]}";
        let set = deployment("db", pod).replace("Deployment", "StatefulSet").replace(
            "spec:\n",
            "spec:\n  replicas: 1\n  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  \
             updateStrategy: {rollingUpdate: {partition: 2147483647}}\n",
        );
        lab.write("apps/db.yaml", &set);
        lab.write("apps/web.yaml", deployment("old", pod));
        start(lab, CONFIG);

        lab.write("apps/db.yaml", set.replace("replicas: 1", "replicas: 0"));
        assert_eq!(planned(lab), ["destroy update StatefulSet default/db"]);
        lab.write("apps/db.yaml", set);

        let lost = "{containers: [{name: a, image: missing.invalid/a}]}";
        lab.write("apps/web.yaml", deployment("new", lost));
        lab.just("MILNER_TIMEOUT=5s MILNER_YES=1 up")
            .exits(1)
            .says("cannot be pulled");
        lab.kubectl("get deployment old").ok();

        lab.write("apps/web.yaml", deployment("old", pod));
        let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {ttlSecondsAfterFinished: 600, \
                   activeDeadlineSeconds: 0, template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}";
        lab.write("apps/job.yaml", job);
        lab.just("MILNER_TIMEOUT=1h MILNER_YES=1 up")
            .exits(1)
            .says("longer than specified deadline");
        lab.kubectl("delete job migrate").ok();
        assert!(planned(lab).contains(&"safe create Job default/migrate".into()));
    });
}

#[test]
fn long_a_workload_that_is_stuck_ends_the_run_long_before_its_time_limit() {
    controllers_lab(|lab| {
        lab.sh("mkdir apps").ok();
        let lost = deployment(
            "lost",
            "{containers: [{name: a, image: missing.invalid/app:1}]}",
        );
        lab.write("apps/a.yaml", &lost);
        lab.config(CONFIG);
        // The harness gives up after five minutes.
        lab.just("MILNER_TIMEOUT=1h up")
            .exits(1)
            .says("cannot be pulled");
        lab.just("plan").ok().says("cannot be pulled");
        lab.write("apps/a.yaml", lost.replace("missing.invalid/", ""));
        lab.just("up").ok();
        assert_eq!(value(lab, "deployment/lost", ".status.readyReplicas"), "1");
    });
}

#[test]
fn slow_an_object_has_one_owner_whether_talos_flux_or_a_controller_touches_it() {
    controllers_lab(|lab| {
        lab.sh("mkdir apps").ok();
        let webhook = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, \
            metadata: {name: a}, webhooks: [{name: a.example.org, sideEffects: None, admissionReviewVersions: [v1], \
            clientConfig: {caBundle: '', service: {name: a, namespace: a}}}]}";
        lab.write("apps/webhook.yaml", webhook);
        lab.write("apps/flux.yaml", config_map("handed-on", "{a: ours}"));
        let dns = deployment("coredns", "{containers: [{name: coredns, image: ours}]}")
            .replace("{app: coredns}", "{k8s-app: kube-dns}")
            .replacen("coredns", "coredns, namespace: kube-system", 1);
        lab.write("apps/dns.yaml", dns);
        start(
            lab,
            &format!("{CONFIG}cluster.kubernetes_version = '1.35.1'"),
        );

        let inject =
            r#"[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "eA=="}]"#;
        lab.kubectl(&format!(
            "patch validatingwebhookconfiguration a --type json -p '{inject}'"
        ))
        .ok();
        lab.kubectl("label cm handed-on kustomize.toolkit.fluxcd.io/name=apps")
            .ok();
        lab.kubectl(r#"patch cm handed-on -p '{"data": {"a": "theirs"}}'"#)
            .ok();
        lab.just("plan --check")
            .ok()
            .says("the ConfigMap default/handed-on is left to Flux");

        lab.edit("1.35.1", "1.35.2");
        converge(lab, RESTART, &[CP1])
            .says("bootstrap manifests")
            .never_says("object");
        let dns = |path| value(lab, "-n kube-system deployment/coredns", path);
        assert_eq!(dns(".spec.template.spec.containers[0].image"), "ours");

        lab.sh("rm apps/flux.yaml apps/dns.yaml").ok();
        converge(lab, "up", &[CP1]).says("Talos has it in a manifest of its own");
        assert_eq!(value(lab, "cm/handed-on", ".data.a"), "theirs");
        assert!(!dns(".metadata").contains("milner"));
    });
}
