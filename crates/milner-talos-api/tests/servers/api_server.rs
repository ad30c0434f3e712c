//! A real API server on our secrets, with no controllers and no kubelets.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use milner_talos_api::kubernetes::Api;
use serde_json::Value;
use tempfile::TempDir;

use super::*;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct ApiServer {
    pub url: String,
    pub api: Api,
    _processes: [Process; 2],
    dir: TempDir,
}

fn spawn(dir: &Path, program: &str, arguments: &str) -> Process {
    let log = File::create(dir.join(format!("{program}.log"))).unwrap();
    let mut command = Command::new(program);
    // etcd 3.4 starts on arm64 only when told to.
    command
        .args(arguments.split(' '))
        .current_dir(dir)
        .env("ETCD_UNSUPPORTED_ARCH", "arm64")
        .stderr(log);
    Process(
        command
            .spawn()
            .unwrap_or_else(|error| panic!("{program} must be on PATH: {error}")),
    )
}

impl ApiServer {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let url = format!("https://127.0.0.1:{port}");
        let (certificate, key) = OURS.sign("k8s", &loopback());
        let spec = milner_config::from_text("", dir.path()).unwrap();
        for (name, bytes) in [
            ("ca.crt", OURS.pem("k8s", "crt")),
            ("accounts.key", OURS.pem("k8sserviceaccount", "key")),
            ("server.crt", certificate.pem().into()),
            ("server.key", key.serialize_pem().into()),
            (
                "kubeconfig",
                milner_talos_config::kubeconfig(&spec, &url.parse().unwrap(), &OURS.secrets)
                    .unwrap()
                    .into(),
            ),
        ] {
            fs::write(dir.path().join(name), bytes).unwrap();
        }
        // These sockets are files in the folder; etcd only wants them to look like host:port.
        let etcd = "--listen-client-urls=unix://client:1 --advertise-client-urls=unix://client:1 \
                    --listen-peer-urls=unix://peer:1 --initial-advertise-peer-urls=unix://peer:1 \
                    --initial-cluster=default=unix://peer:1";
        let api_server = format!(
            "--etcd-servers=unix://client:1 --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC \
             --client-ca-file=ca.crt --tls-cert-file=server.crt --tls-private-key-file=server.key \
             --service-account-issuer={url} --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"
        );
        let processes = [
            spawn(dir.path(), "kube-apiserver", &api_server),
            spawn(dir.path(), "etcd", etcd),
        ];
        let server = Self {
            api: Api::new(&url, &OURS.secrets).unwrap(),
            url,
            _processes: processes,
            dir,
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while let Err(error) = server.api.ready().await {
            let log = || fs::read_to_string(server.dir.path().join("kube-apiserver.log")).unwrap();
            assert!(
                error.is_transient() && Instant::now() < deadline,
                "{error}\n{}",
                log()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        server
    }

    /// Runs kubectl with the kubeconfig that milner makes.
    pub fn kubectl(&self, arguments: &str) -> String {
        let mut command = Command::new("kubectl");
        command
            .args(arguments.split(' '))
            .current_dir(&self.dir)
            .env("HOME", self.dir.path());
        let output = command
            .env("KUBECONFIG", "kubeconfig")
            .output()
            .expect("kubectl must be on PATH");
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn create(&self, items: &[Value]) {
        let list = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": items });
        fs::write(self.dir.path().join("objects.json"), list.to_string()).unwrap();
        self.kubectl("create --validate=false -f objects.json");
    }
}
