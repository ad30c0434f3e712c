//! A shell and a Factory on loopback, with no lab: for the tools that touch neither libvirt nor a node.

use std::env;
use std::ops::Deref;

use crate::shell::binaries;
use crate::{Factory, Output, Running, Shell};

pub struct Desk {
    pub factory: Factory,
    _server: Running,
    shell: Shell,
}

impl Desk {
    pub fn http() -> Self {
        Self::serving("")
    }

    /// The Factory speaks HTTPS, with a certificate that the tools are told to trust.
    pub fn https() -> Self {
        let desk = Self::own_ca();
        desk.export("SSL_CERT_FILE", desk.path("factory.pem").to_str().unwrap());
        desk
    }

    /// The Factory speaks HTTPS, and nothing trusts its CA, which is in `factory.pem`.
    pub fn own_ca() -> Self {
        Self::serving("--tls factory.pem")
    }

    /// Runs `milner-image` on the config.
    #[track_caller]
    pub fn image(&self, arguments: &str) -> Output {
        self.sh(&format!("milner-image --config milner.toml {arguments}"))
    }

    /// The names of the files in the cache that are ISOs, disk images or parts of one, sorted.
    pub fn cached_isos(&self) -> Vec<String> {
        self.sh(r"mkdir -p cache && find cache -type f \( -name '*.iso' -o -name '*.raw' -o -name '*.part' \) -printf '%f\n'")
            .ok()
            .lines()
    }

    fn serving(options: &str) -> Self {
        let shell = Shell::new();
        shell.export(
            "PATH",
            &format!("{}:{}", binaries().display(), env::var("PATH").unwrap()),
        );
        for (name, path) in [
            ("HOME", "home"),
            ("XDG_CACHE_HOME", "cache"),
            ("XDG_DATA_HOME", "data"),
        ] {
            shell.export(name, shell.path(path).to_str().unwrap());
        }
        shell.export("NO_PROXY", "127.0.0.1");
        let mut server = shell.spawn(&format!("exec lab-factory --listen 127.0.0.1:0 {options}"));
        server.until_it_says("://127.0.0.1:");
        let url = server.stdout().trim().to_owned();
        shell.export("MILNER_FACTORY_URL", &url);
        shell.export(
            "MILNER_KUBERNETES_RELEASES_URL",
            &format!("{url}/kubernetes"),
        );
        Self {
            factory: Factory { url },
            _server: server,
            shell,
        }
    }
}

impl Deref for Desk {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
