//! `[storage]`: a claim's data outlives the claim and the cluster.

use milner_scenarios::{Lab, containers_lab, controllers_lab, eventually};

use super::changing::*;
use super::charts::write_chart;
use super::manifests::{planned, value};

const APP: &str = include_str!("../../../../examples/app.yaml");
const CONFIG: &str = "cluster.manifests = ['apps']\nstorage.volume = 'data'\n\
                      [workers]\ncount = 2\nvolumes = { data = '1GiB' }\n";
const FOLDER: &str = "claims/default/guestbook";

fn write_app(lab: &Lab) {
    lab.sh("mkdir -p apps").ok();
    lab.write("apps/app.yaml", APP);
}

fn node_of_the_app(lab: &Lab) -> String {
    value(lab, "pods -l app=guestbook", ".items[*].spec.nodeName")
}

#[test]
fn long_a_claim_finds_its_data_on_whichever_node_holds_it() {
    controllers_lab(|lab| {
        write_app(lab);
        start(lab, CONFIG);
        let first = node_of_the_app(lab);
        let (first, other) = if first == W1 { (W1, W2) } else { (W2, W1) };
        let folder = |node: &str| format!("{}/{FOLDER}", lab.volume_folder(node, "data"));
        lab.root(&format!("echo kept >{}/page", folder(first))).ok();
        // Left to itself, the scheduler would now choose the other node, which has an empty folder.
        lab.root(&format!("mkdir -p {}", folder(other))).ok();
        let drawn_away = APP.replace(
            "      containers:",
            &format!(
                "      affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 100, \
                 preference: {{matchFields: [{{key: metadata.name, operator: In, values: [{other}]}}]}}}}]}}}}\n      containers:"
            ),
        );

        lab.sh("rm apps/app.yaml").ok();
        assert_eq!(
            with_impact(lab, "destroy"),
            ["PersistentVolumeClaim default/guestbook"]
        );
        converge(lab, DESTROY, &[CP1, W1, W2]);
        lab.write("apps/app.yaml", drawn_away.replace("1Gi", "5Gi"));
        converge(lab, "up", &[CP1, W1, W2]);
        assert_eq!(node_of_the_app(lab), first);

        // A release's new name deletes its claim, and makes it anew, in one run.
        write_chart(
            lab,
            "book",
            "1.0.0",
            &[("app.yaml", &drawn_away.replace("1Gi", "5Gi"))],
        );
        lab.sh("rm apps/app.yaml").ok();
        for name in ["old", "new"] {
            lab.config(&format!("{CONFIG}[charts.{name}]\nchart = 'charts/book'"));
            converge(lab, DESTROY, &[CP1, W1, W2]);
            assert_eq!(node_of_the_app(lab), first);
        }

        lab.just("down --yes --no-backup").ok();
        lab.just("up").ok().says(&format!(
            "for the data of the claim default/guestbook on {first}"
        ));
        assert_eq!(node_of_the_app(lab), first);
        assert_eq!(lab.read(&format!("{}/page", folder(first))), "kept\n");
        assert_eq!(planned(lab), [""; 0]);

        lab.root(&format!("echo other >{}/page", folder(other)))
            .ok();
        lab.kubectl("delete deployment/guestbook pvc/guestbook pv/default.guestbook")
            .ok();
        lab.just("up")
            .exits(1)
            .says("milner-worker-1 and milner-worker-2 each hold data");
        lab.kubectl("get pvc guestbook").exits(1);
    });
}

#[test]
fn long_a_real_container_is_reached_and_finds_its_data_after_down_and_up() {
    containers_lab(|lab| {
        let _systemd = lab.user_systemd();
        write_app(lab);
        let port =
            "[publish]\nweb = { listen = '127.0.0.1:8080', service = 'default/guestbook:80' }";
        lab.config(&format!("{CONFIG}{port}"));
        let page = || {
            let fetch = || lab.sh("curl -fsS --max-time 2 http://127.0.0.1:8080/");
            eventually("the page is served", || fetch().succeeded());
            fetch().ok().lines()
        };
        lab.just("up").ok();
        let first = page();
        assert_eq!(first.len(), 1);

        lab.just("down --yes --no-backup").ok();
        lab.just("up").ok();
        let second = page();
        assert!(second.len() == 2 && second[0] == first[0], "{second:?}");
        lab.just("plan --check").ok();
    });
}
