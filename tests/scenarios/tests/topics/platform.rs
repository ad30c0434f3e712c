//! The full example.

use milner_scenarios::big_lab;

use super::changing::*;

const CILIUM: &str = "---
# Source: cilium/templates/hubble/off.yaml
---
# Source: cilium/templates/cilium-configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config, namespace: kube-system}
data: {key: first-secret}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec: {containers: [{name: agent, image: quay.io/cilium/cilium}]}
";

#[test]
fn slow_the_platform_example_comes_up_and_takes_its_cni_from_a_manifest() {
    big_lab(|lab| {
        lab.sh(r#"cp -r "$CHECKOUT"/examples/platform/. ."#).ok();
        lab.write("milner.local.toml", "[workers]\ncount = 1");
        lab.just("up")
            .ok()
            .says("[no-cni]")
            .never_says("replace-this-password");
        assert_eq!(
            lab.kubectl("get nodes --no-headers | awk '{ print $2 }'")
                .ok()
                .lines(),
            ["NotReady"; 4]
        );
        assert_eq!(lab.etcd_members("10.5.0.3"), [CP1, CP2, CP3]);
        lab.kubectl("config view --minify")
            .ok()
            .says("https://10.5.0.10:6443");
        assert_eq!(
            lab.kubectl("-n kube-system get daemonsets -o name")
                .ok()
                .text(),
            ""
        );
        // An empty plan says that the node runs this very config.
        lab.just("plan --check").ok();
        let config = lab
            .sh("milner-state spec | milner-talos render --node worker-1")
            .ok();
        let words = [
            "nbds_max=32",
            "nas.home.arpa",
            "replace-this-password",
            "virtio-vol-data",
            "forwardKubeDNSToHost",
        ];
        words
            .into_iter()
            .fold(config, |config, word| config.says(word));

        // The comments take the config past the 4 MiB that a gRPC client reads by default.
        lab.sh("mkdir -p manifests").ok();
        lab.write(
            "manifests/cilium.yaml",
            format!("# {}\n", "x".repeat(1000)).repeat(2200) + CILIUM,
        );
        lab.edit("# manifests =", "manifests =");
        lab.just("up")
            .ok()
            .says("inlineManifests[cilium]")
            .never_says("first-secret");
        lab.assert_ready(&[CP1, CP2, CP3, W1]);

        lab.write("manifests/cilium.yaml", CILIUM.replace("first", "second"));
        let run = lab.just("up").ok().never_says("second-secret");
        // In the plan, and again as each control plane takes it.
        assert_eq!(
            run.stderr
                .matches("not applied to objects that exist")
                .count(),
            6,
            "{run}"
        );
        lab.kubectl("-n kube-system get configmap cilium-config -o yaml")
            .ok()
            .says("first-secret");
        lab.just("plan --check").ok();
    });
}
