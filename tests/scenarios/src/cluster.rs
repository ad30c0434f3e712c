//! The cluster as the real kubectl and talosctl see it.

use crate::{Lab, Output};

impl Lab {
    /// The default secrets folder of the configured cluster.
    pub fn secrets_dir(&self) -> String {
        let config = self.read("milner.toml");
        let cluster = config
            .lines()
            .map(str::trim)
            .skip_while(|line| *line != "[cluster]")
            .skip(1);
        let name = cluster
            .take_while(|line| !line.starts_with('['))
            .find_map(|line| line.strip_prefix("name = ")?.split('"').nth(1));
        format!(
            "{}/milner/{}",
            std::env::var("XDG_DATA_HOME").unwrap(),
            name.unwrap_or("milner")
        )
    }

    pub fn kubectl(&self, arguments: &str) -> Output {
        self.sh(&format!(
            "KUBECONFIG={}/kubeconfig kubectl --request-timeout=30s {arguments}",
            self.secrets_dir()
        ))
    }

    pub fn talosctl(&self, arguments: &str) -> Output {
        self.sh(&format!(
            "TALOSCONFIG={}/talosconfig talosctl {arguments}",
            self.secrets_dir()
        ))
    }

    /// The Kubernetes Nodes are exactly these, and each is Ready.
    #[track_caller]
    pub fn assert_ready(&self, names: &[&str]) {
        let mut expected: Vec<_> = names.iter().map(|name| format!("{name} Ready")).collect();
        expected.sort();
        assert_eq!(
            self.kubectl("get nodes --no-headers | awk '{ print $1, $2 }'")
                .ok()
                .lines(),
            expected
        );
    }

    /// The Kubernetes Nodes that match a label selector, sorted.
    #[track_caller]
    pub fn labelled(&self, selector: &str) -> Vec<String> {
        self.kubectl(&format!("get nodes -l {selector} -o name | cut -d/ -f2"))
            .ok()
            .lines()
    }

    /// The etcd members' names according to the control plane at `ip`, sorted.
    #[track_caller]
    pub fn etcd_members(&self, ip: &str) -> Vec<String> {
        self.talosctl(&format!(
            "-e {ip} -n {ip} etcd members | awk 'NR > 1 {{ print $3 }}'"
        ))
        .ok()
        .lines()
    }
}
