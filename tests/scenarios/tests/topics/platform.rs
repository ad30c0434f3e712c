//! The full example, with small charts in the place of Cilium's and Vault's.

use milner_scenarios::controllers_lab;

use super::changing::*;
use super::charts::{REPO, serve_charts, write_chart};
use super::manifests::value;

const CILIUM: &str = "\
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, annotations: {api: '{{ .Values.k8sServiceHost }}'}}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec: {hostNetwork: true, tolerations: [{operator: Exists}], containers: [{name: agent, image: cilium}]}
";

const VAULT: &str = "\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: vault}
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: vault}}
  template:
    metadata: {labels: {app: vault}}
    spec: {containers: [{name: vault, image: vault, volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ .Values.server.dataStorage.size }} }}}
---
{apiVersion: v1, kind: Service, metadata: {name: vault-ui}, spec: {selector: {app: vault}, ports: [{port: 8200}]}}
";

#[test]
fn slow_the_platform_example_comes_up_and_takes_its_cni_from_a_chart() {
    controllers_lab(|lab| {
        let _systemd = lab.user_systemd();
        lab.sh(r#"cp -r "$CHECKOUT"/examples/platform/. ."#).ok();
        write_chart(lab, "cilium", "1.0.0", &[("agent.yaml", CILIUM)]);
        write_chart(lab, "vault", "1.0.0", &[("server.yaml", VAULT)]);
        serve_charts(lab);
        let ours = format!("{{ repo = '{REPO}', version = '1.0.0' }}");
        lab.write(
            "milner.local.toml",
            format!("control_plane.count = 1\nworkers.count = 1\ncharts.cilium = {ours}\ncharts.vault = {ours}"),
        );
        lab.just("up")
            .ok()
            .says("is ready for its CNI")
            .never_says("[no-cni]")
            .never_says("replace-this-password");
        lab.assert_ready(&[CP1, W1]);
        assert_eq!(
            value(lab, "-n vault pvc/data-vault-0", ".status.phase"),
            "Bound"
        );
        assert_eq!(
            value(
                lab,
                "-n kube-system daemonsets",
                ".items[*].metadata.annotations.api"
            ),
            "localhost"
        );
        lab.kubectl("config view --minify")
            .ok()
            .says("https://10.5.0.10:6443");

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
    });
}
