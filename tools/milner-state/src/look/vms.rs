//! The look at the nodes of `[vms]`.

use std::collections::BTreeMap;

use milner_cloud_init::Seed;
use milner_libvirt::Hosts;
use milner_model::record::Class;
use milner_model::vms::Guest;
use milner_model::{Document, Result, names};
use milner_shell::{Port, in_parallel};

/// Which of the selected ones answer. One that is off is not dialled.
pub fn dial(doc: &mut Document) {
    let scope = doc.scope();
    let guests = in_parallel(scope.selected_vms(), |vm| {
        let ip = scope.status.address_of(vm);
        let answers_ssh = scope.status.is_running(&vm.name)
            && Port::probe_ssh(scope.home_of(&vm.name), ip) == Port::Open;
        (
            vm.name.clone(),
            Guest {
                answers_ssh,
                ..Guest::default()
            },
        )
    });
    doc.see_guests(BTreeMap::from_iter(guests));
}

/// The same for a plan, with what each seed lacks. A bad `user_data` is found here, before anything is made.
pub fn look(doc: &mut Document, hosts: &Hosts) -> Result<()> {
    dial(doc);
    let scope = doc.scope();
    let mut guests = scope.status.guests.clone();
    for vm in scope.selected_vms() {
        let Some((system, guest)) = vm.cloud_init().zip(guests.get_mut(&vm.name)) else {
            continue;
        };
        let seed = Seed::new(scope, vm, system)?;
        if let Some((libvirt, host)) = hosts.get(&vm.host).zip(scope.status.host(&vm.host))
            && let Some(file) = host.find(Class::Disposable, &names::seed(&vm.name))
            && host.volume(&file).is_some()
        {
            guest.stale_keys = seed.keys_changed_since(libvirt.read_small_file(&file.path())?);
        }
    }
    doc.see_guests(guests);
    Ok(())
}
