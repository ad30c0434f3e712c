//! An administrator's kubeconfig, packed the way Talos sends it.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::config::Config;
use crate::kube::client::admin_identity;
use crate::pki;

pub fn archive(config: &Config) -> Result<Vec<u8>> {
    let (cluster, admin) = (&config.cluster, admin_identity(&config.cluster.ca)?);
    let (name, user) = (
        &cluster.cluster_name,
        format!("admin@{}", cluster.cluster_name),
    );
    let server = json!({"server": cluster.control_plane.endpoint, "certificate-authority-data": cluster.ca.crt});
    let keys = json!({"client-certificate-data": pki::encode(admin.crt), "client-key-data": pki::encode(admin.key)});
    let kubeconfig = serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": user, "user": keys}],
        "contexts": [{"name": user, "context": {"cluster": name, "namespace": "default", "user": user}}],
        "current-context": user,
    }))?;
    let mut header = tar::Header::new_ustar();
    header.set_path("kubeconfig")?;
    header.set_mode(0o600);
    header.set_size(kubeconfig.len().try_into()?);
    header.set_cksum();
    // Talos never closes the tar: there is no padding and there are no end blocks.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(header.as_bytes())?;
    gzip.write_all(kubeconfig.as_bytes())?;
    Ok(gzip.finish()?)
}
