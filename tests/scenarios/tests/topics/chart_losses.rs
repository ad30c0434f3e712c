//! What helm deletes besides the objects that leave a chart. None of it goes without a `destroy`.

use milner_scenarios::{Lab, lab};

use super::changing::*;
use super::charts::{helm, write_chart};
use super::manifests::{WIDGETS, claim, config_map, planned};

const BAD_SERVICE: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 99999}]}}";

fn config(charts: &[&str]) -> String {
    let lines = charts
        .iter()
        .map(|name| format!("charts.{name}.chart = 'charts/{name}'\n"));
    format!("workers.count = 0\n{}", String::from_iter(lines))
}

fn touch(lab: &Lab, chart: &str) {
    lab.write(&format!("charts/{chart}/values.yaml"), "a: 1");
}

#[test]
fn slow_a_claim_that_an_upgrade_or_an_uninstall_would_delete_is_a_destroy() {
    lab(|lab| {
        let once = format!(
            "{{{{ if not (lookup \"v1\" \"PersistentVolumeClaim\" \"default\" \"once\") }}}}\n{}{{{{ end }}}}",
            claim("name: once")
        );
        let hook = claim("name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}");
        // Only helm reads a comment that has no space before it.
        let odd = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: odd\n  annotations:\n    a: \"x\"#c\n\
                   spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}";
        write_chart(lab, "looks", "1.0.0", &[("a.yaml", &once)]);
        write_chart(lab, "hooks", "1.0.0", &[("a.yaml", &hook)]);
        write_chart(lab, "odd", "1.0.0", &[("a.yaml", odd)]);
        write_chart(lab, "fails", "1.0.0", &[("a.yaml", &config_map("a", "{}"))]);
        start(lab, &config(&["looks", "hooks", "odd", "fails"]));

        let failing = [("b.yaml", &*claim("name: late")), ("c.yaml", BAD_SERVICE)];
        write_chart(lab, "fails", "1.0.0", &failing);
        lab.just("up").exits(1).says("99999");

        touch(lab, "looks");
        touch(lab, "hooks");
        lab.sh("rm charts/odd/templates/a.yaml").ok();
        lab.config(&config(&["looks", "hooks", "odd"]));
        let mut doomed = Vec::from_iter(
            ["hook", "late", "once"].map(|it| format!("PersistentVolumeClaim default/{it}")),
        );
        doomed.push("default/odd".into());
        let mut found = with_impact(lab, "destroy");
        found.sort();
        assert_eq!(found, doomed);
        refused(lab, RESTART, 3);
        lab.kubectl("get pvc hook late once odd").ok();
    });
}

#[test]
fn slow_what_others_need_or_own_does_not_go_with_a_chart() {
    lab(|lab| {
        let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shared}}";
        write_chart(lab, "base", "1.0.0", &[("a.yaml", namespace)]);
        lab.sh("mkdir charts/base/crds").ok();
        lab.write("charts/base/crds/widgets.yaml", WIDGETS);
        lab.write(
            "apps.yaml",
            format!("{WIDGETS}---\n{}", claim("name: kept, namespace: shared")),
        );
        let manifests = "cluster.manifests = ['apps.yaml']\n";
        start(lab, &format!("{manifests}{}", config(&["base"])));

        lab.config(&format!("{manifests}{}", config(&[])));
        refused(lab, DESTROY, 2).says(
            "helm would delete the Namespace shared of [charts.base], which the PersistentVolumeClaim shared/kept still needs",
        );

        write_chart(
            lab,
            "mine",
            "1.0.0",
            &[("a.yaml", &config_map("mine", "{}"))],
        );
        helm(lab, "install mine charts/mine").ok();
        lab.write("charts/mine/templates/b.yaml", BAD_SERVICE);
        lab.config(&format!("{manifests}{}", config(&["base", "mine"])));
        lab.just(RESTART).exits(1).says("99999");
        lab.config(&format!("{manifests}{}", config(&["base"])));
        assert_eq!(planned(lab), [""; 0]);

        let gadget = "{apiVersion: example.org/v1, kind: Gadget, metadata: {name: a}}";
        write_chart(lab, "early", "1.0.0", &[("a.yaml", gadget)]);
        lab.config(&format!("{manifests}{}", config(&["base", "early"])));
        // The harness gives up after five minutes.
        lab.just("MILNER_TIMEOUT=1h up")
            .exits(1)
            .says("no matches for kind \"Gadget\"");
    });
}
