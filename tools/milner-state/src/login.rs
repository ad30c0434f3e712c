//! `milner-state ssh` and `milner-state inventory`: the ways into the VMs of `[vms]`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use milner_cli::{Input, Output};
use milner_cloud_init::login;
use milner_libvirt::Hosts;
use milner_model::names::{self, shell_word};
use milner_model::{Code, Document, Error, Result};

#[derive(clap::Args)]
pub struct Options {
    /// The VM, with or without the cluster prefix
    #[arg(value_name = "VM")]
    name: String,
    /// What to run there [default: a shell]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

/// Becomes `ssh`.
pub fn ssh(input: &Input, options: &Options) -> Result<Output> {
    let mut doc = input
        .with_nodes(std::slice::from_ref(&options.name))
        .read_config()?;
    Hosts::look(&mut doc)?;
    let vm = doc.only_selected()?;
    let name = &vm.name;
    let Some(system) = vm.cloud_init() else {
        let hint = format!("`just logs {name}` and talosctl look into it");
        return Err(Error::input(
            Code::Usage,
            format!("{name} runs Talos, which has no SSH"),
            hint,
        ));
    };
    // Its address may be a stranger's until it runs.
    if !doc.status.is_running(name) {
        doc.status.check_hosts_answer()?;
        return Err(Error::failed(
            Code::VmStopped,
            format!("{name} is not running"),
            "`just up` starts it",
        ));
    }
    let ip = doc.status.address_of(vm);
    let cause = Command::new("ssh")
        .args(login::options(doc.scope(), vm)?)
        .args(["-l", &system.user, "--", &ip.to_string()])
        .args(&options.command)
        .exec();
    Err(Error::failed(
        Code::Io,
        format!("cannot run ssh: {cause}"),
        "install the OpenSSH client",
    ))
}

/// In Ansible's INI format, which keeps the order of a group's members.
pub fn inventory(mut doc: Document) -> Result<Output> {
    if doc.spec.vms.is_empty() {
        return Err(Error::input(
            Code::Usage,
            "the config has no VMs",
            "add a [vms.NAME] table",
        ));
    }
    Hosts::look(&mut doc)?;
    let (mut text, mut group) = (String::new(), "");
    for vm in doc.scope().selected_vms() {
        let Some(system) = vm.cloud_init() else {
            continue;
        };
        if system.group != group {
            group = &system.group;
            // Ansible warns of a hyphen there.
            text += &format!("\n[{}]\n", group.replace('-', "_"));
        }
        // Ansible splits the line as a shell would, and then this value again.
        let options = Vec::from_iter(login::options(doc.scope(), vm)?.iter().map(shell_word));
        text += &format!(
            "{} ansible_host={} ansible_user={} ansible_ssh_common_args={}\n",
            names::short(&doc.spec.cluster.name, &vm.name).unwrap_or(&vm.name),
            doc.status.address_of(vm),
            system.user,
            shell_word(options.join(" "))
        );
    }
    Ok(Output::text(text.trim_start()))
}
