//! The codes of errors, findings and health reasons.
//!
//! Scripts match on a code, so it never changes. Each doc comment has two paragraphs, what the code
//! means and its fix, and is a row of docs/reference/codes.md.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumMessage, IntoStaticStr};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    EnumIter,
    EnumMessage,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    // Input
    /// The flags or arguments are wrong.
    ///
    /// See `--help`.
    Usage,
    /// The config cannot be read.
    ///
    /// Name one with `--config` or `MILNER_CONFIG`.
    NoConfig,
    /// `init` found a file where it would write the config.
    ///
    /// Edit that file, or name a new one with `--config`.
    ConfigExists,
    /// A key is unknown, or its value is refused.
    ///
    /// Correct the named line.
    BadConfig,
    /// A patch cannot be read or applied.
    ///
    /// Correct the named line.
    BadPatch,
    /// A manifest is not a Kubernetes object, or the API server refuses it.
    ///
    /// Correct the named line.
    BadManifest,
    /// A file is encrypted with sops, and cannot be decrypted here.
    ///
    /// Run `scripts/setup sops`, and name the key in `SOPS_AGE_KEY_FILE`.
    CannotDecrypt,
    /// stdin is not a milner document.
    ///
    /// Start the pipe with `milner-state spec`.
    BadDocument,
    /// A path cannot be written as JSON.
    ///
    /// Use UTF-8 paths.
    BadOutput,
    /// There is no home folder.
    ///
    /// Set `HOME`.
    NoHome,
    /// The cluster has no such node.
    ///
    /// `just status` lists them.
    UnknownNode,
    /// The cluster has no such volume.
    ///
    /// `just status` lists them.
    UnknownVolume,
    /// A file cannot be read or written.
    ///
    /// Check the path, its permissions and the free space.
    Io,
    /// A newer milner wrote what is stored.
    ///
    /// Upgrade milner.
    NewerFormat,

    // The run
    /// A change that is not safe was not approved.
    ///
    /// Answer the question, or see `MILNER_YES`.
    NeedsConsent,
    /// A tool was given a node that only a rebuild can change.
    ///
    /// `just up` plans it.
    NeedsRebuild,
    /// Talos can take a change only with a reboot.
    ///
    /// `just up` plans it.
    NeedsReboot,
    /// A node that is not selected must be rebuilt too.
    ///
    /// `just up` plans for every node.
    NeedsWholePlan,
    /// Another run held the cluster's lock for too long.
    ///
    /// Let it end, or end it.
    Locked,
    /// Plan after plan was carried out, and the cluster is still not as asked.
    ///
    /// Look for what else changes the cluster, and run the same command again.
    NoProgress,
    /// A program in a recipe's pipe ended without saying why.
    ///
    /// Run the same command again.
    PipeFailed,
    /// A wait outlasted `MILNER_TIMEOUT`. The message has the code of what held it.
    ///
    /// As the error says; `just up` carries on.
    Timeout,

    // The host
    /// Nothing answers at `host.uri`.
    ///
    /// Install and start libvirt.
    NoLibvirt,
    /// libvirt refuses this user.
    ///
    /// Join the group `libvirt`, and log in again.
    LibvirtDenied,
    /// The network or storage driver does not answer. A warning for
    /// `virtlogd`. Severity: warning or error.
    ///
    /// Start `virtnetworkd`, `virtstoraged` or `virtlogd.socket`.
    LibvirtDaemonMissing,
    /// libvirt has no QEMU for `host.arch`.
    ///
    /// Install it.
    NoQemu,
    /// Nodes are emulated. An error with `accel = "kvm"`, and nothing with `"tcg"`. `up` refuses
    /// where the VMs had KVM. Severity: warning or error.
    ///
    /// Turn virtualisation on.
    NoKvm,
    /// No UEFI firmware without Secure Boot is installed.
    ///
    /// Install edk2.
    NoFirmware,
    /// A node has more than ten volumes, on an Apple M1 or M2.
    ///
    /// Give it fewer and larger ones.
    TooManyVolumes,
    /// A shutdown of the host would not shut the VMs down. Severity: warning.
    ///
    /// `scripts/setup host`.
    UncleanShutdown,
    /// No libvirt daemon is enabled, so a boot of the host leaves the VMs off. Severity: warning.
    ///
    /// `scripts/setup host`.
    NoStartAtBoot,
    /// Under KVM, the CPU is below x86-64-v2.
    ///
    /// If the host is a VM, give it the real CPU.
    CpuTooOld,
    /// A control plane has under 2 vCPUs or 2 GiB, a worker under 1 GiB, or a disk is under 10 GiB.
    /// Severity: warning.
    ///
    /// Give it more.
    BelowMinimum,
    /// The nodes, other running VMs and 512 MiB for the host exceed its memory. An error if one
    /// node exceeds memory and swap. `up` refuses to raise the total past the host's without
    /// `host.overcommit`. Severity: warning or error.
    ///
    /// Give the nodes less.
    NoMemory,
    /// The thin disks can grow by more than their drive has free. Severity: warning.
    ///
    /// Free space, or move `host.data_root`.
    NoSpace,
    /// The drive of `host.data_root` is not mounted, or the folder does not exist.
    ///
    /// Mount it, or make the folder.
    DriveMissing,
    /// At boot, systemd may start libvirt before it mounts that drive, or stall it while the drive is
    /// absent. Unchecked where a mount unit or a drop-in may see to it. Severity: warning.
    ///
    /// `scripts/setup drive FOLDER`.
    DriveNotAwaited,
    /// It is read-only, immutable or not a folder. Unchecked on NFS, SMB and FUSE.
    ///
    /// Make it writable.
    DataRootUnwritable,
    /// QEMU's user cannot enter a folder above the disks. Unchecked where an ACL may let it in, and
    /// on NFS, SMB and FUSE.
    ///
    /// `chmod a+x` the named folder; on exFAT or NTFS, mount with `dmask=022`.
    DataRootClosed,
    /// It is on exFAT, FAT or NTFS. Severity: warning.
    ///
    /// Use ext4, XFS or btrfs.
    DataRootFileSystem,
    /// SELinux enforces, and the folder's label is not one for disk images. Severity: warning.
    ///
    /// Label it `virt_image_t`.
    DataRootLabel,
    /// `network.cidr` overlaps another libvirt network, or a route
    /// in any table. A route that the bridge's own beats is a warning, and so is Tailscale's exit
    /// node until the bridge is up. Severity: warning or error.
    ///
    /// Choose another subnet, or `just adopt`.
    SubnetInUse,
    /// Another network or interface has the bridge's name.
    ///
    /// Choose another, or `just adopt`.
    BridgeTaken,
    /// Another program holds port 53 on every address, so the network's DNS server cannot start.
    /// Severity: warning or error.
    ///
    /// Have it listen on its own addresses only.
    PortTaken,
    /// A published port needs privilege, is in use, or is on an address that the host lacks.
    ///
    /// Run the command that the error gives, or change `listen`.
    CannotListen,
    /// `[publish]` cannot reach the user's own systemd, or lacks its socket proxy.
    ///
    /// Run `sudo loginctl enable-linger $USER`, and log in again.
    NoSystemd,
    /// A published Service is missing, or lacks the port or a selector.
    ///
    /// Name one of those that the error lists.
    NoService,
    /// The APIs are not published, so no config would work from another machine.
    ///
    /// Put `api = true` under `[publish]`, and run `just up`.
    NotPublished,
    /// Another MAC has a lease on a node's address. Severity: warning.
    ///
    /// `just up` makes the network anew.
    StaleLease,
    /// Docker runs beside libvirt's nftables rules, so nodes have no internet. Judged by their
    /// settings, since only root can read the rules. Severity: warning.
    ///
    /// Set Docker's `ip-forward-no-drop`.
    DockerForwarding,
    /// talosconfig or kubeconfig has under 30 days left, or a CA under a year. An expired CA is an
    /// error. Severity: warning or error.
    ///
    /// `just up`; for a CA, `talosctl rotate-ca`.
    CertificateExpiring,
    /// `host.data_root` has no copy of the secrets, so a reinstalled host would lose the cluster.
    /// Severity: warning.
    ///
    /// `just up` makes it.
    SecretsNotKept,
    /// There is no `secrets.yaml`, and `host.data_root` holds files of this cluster. Severity:
    /// warning.
    ///
    /// `just up` takes it from the copy.
    SecretsMissing,
    /// The nodes could not be looked at. Severity: unchecked.
    ///
    /// As the finding says.
    NodesUnchecked,
    /// libvirt refused a call.
    ///
    /// Correct what it names.
    Libvirt,
    /// libvirt stopped during the run.
    ///
    /// Run the same command again.
    LibvirtLost,
    /// Something that is not milner's is in the way.
    ///
    /// Choose another name, or `just adopt`. A taint is removed with kubectl.
    NotOurs,
    /// Something of another cluster is in the way.
    ///
    /// Choose another name, or remove that cluster.
    OtherCluster,
    /// The cluster is not one that milner can take over.
    ///
    /// As the error says.
    CannotAdopt,
    /// The cluster's record in libvirt is damaged.
    ///
    /// Undefine its network; the next run writes it again.
    BadRecord,
    /// Another node still runs with a node's new address.
    ///
    /// `just up` frees it first.
    AddressInUse,
    /// libvirt did not put a VM back on the bridge.
    ///
    /// Shut it down; `just up` starts it.
    CutOff,

    // Disks
    /// The pool lacks the boot image, and the document names none.
    ///
    /// Put `milner-image fetch` earlier in the pipe.
    NoIso,
    /// A disk or volume is larger than the config says.
    ///
    /// Give at least its size.
    CannotShrink,
    /// A system disk cannot hold its image, with Talos's partitions where it has those.
    ///
    /// Give it more.
    DiskTooSmall,
    /// A VM's image cannot be fetched, does not match its checksum, or is not a plain disk image.
    ///
    /// Correct `image` or `sha256` under its `[vms.NAME]`.
    BadCloudImage,
    /// A VM's `user_data` is neither a cloud-config nor a script.
    ///
    /// Correct the line that it names.
    BadUserData,
    /// A VM writes to another file in place of its disk, as after a snapshot.
    ///
    /// Merge the snapshot.
    DiskReplaced,
    /// A disk image still has an overlay on it.
    ///
    /// It goes once that disk has.
    BaseInUse,
    /// A volume that is to be deleted is attached.
    ///
    /// Take it out of the config, and run `just up`.
    VolumeAttached,
    /// A copy differs from its original, which is kept.
    ///
    /// Check the drive.
    BadCopy,

    // Images
    /// The Image Factory cannot be reached.
    ///
    /// Check `image.factory` and any proxy.
    FactoryUnreachable,
    /// The Factory is still building the image.
    ///
    /// Run it again; it joins the same build.
    FactoryTimeout,
    /// The Factory answers with an error.
    ///
    /// Try again later.
    FactoryError,
    /// The Factory redirects to plain HTTP, or in a loop.
    ///
    /// Check `image.factory`.
    FactoryRedirect,
    /// HTTPS cannot be set up.
    ///
    /// Install the system's CA certificates.
    Tls,
    /// The Factory has no such Talos.
    ///
    /// `milner-image versions` lists them.
    UnknownVersion,
    /// The Factory has no such extension.
    ///
    /// `milner-image extensions` lists them.
    UnknownExtension,
    /// The Factory has no such schematic.
    ///
    /// Give its file in place of its ID.
    UnknownSchematic,
    /// The schematic cannot be read, or the Factory refuses it.
    ///
    /// Correct it.
    BadSchematic,
    /// An extension would wait for a config that no patch gives.
    ///
    /// Add its `ExtensionServiceConfig`.
    ExtensionNeedsConfig,
    /// The image is not in the cache.
    ///
    /// `milner-image fetch` downloads it.
    IsoMissing,
    /// The image cannot be read.
    ///
    /// Check its path.
    IsoUnreadable,
    /// The image is cut short.
    ///
    /// Fetch it again.
    IsoTruncated,
    /// The image is damaged, or is not Talos's.
    ///
    /// Fetch it again.
    IsoCorrupt,
    /// The image is of another Talos version.
    ///
    /// Correct `image.iso` or `talos_version`.
    IsoWrongVersion,
    /// The image is for another architecture.
    ///
    /// Correct `image.iso` or `host.arch`.
    IsoWrongArch,
    /// The image differs from the Factory's checksum.
    ///
    /// Fetch it again.
    IsoChecksum,
    /// The image differs from `image.sha256`.
    ///
    /// Check both.
    IsoPin,
    /// The image changed after it was verified.
    ///
    /// Fetch it again.
    IsoChanged,
    /// Another download held the cache for too long.
    ///
    /// Let it end.
    CacheBusy,
    /// The cache cannot be written.
    ///
    /// Check its permissions and the free space.
    CacheUnwritable,

    // Nodes
    /// The VM is off, paused or gone.
    ///
    /// `just up` starts it.
    VmStopped,
    /// QEMU or the guest crashed, or the host killed it.
    ///
    /// Look for an out-of-memory kill in `journalctl -k`, then `just up`.
    VmCrashed,
    /// The VM is paused because the host's drive is full.
    ///
    /// Free space under `data_root`, then `just up`.
    VmDiskFull,
    /// The firmware can boot neither the disk nor the ISO, or has crashed.
    ///
    /// `milner-image verify`, then `just rebuild NODE`.
    StuckInFirmware,
    /// arm64 firmware cannot see a CD-ROM on SATA.
    ///
    /// `just up` moves it to virtio-scsi.
    CdromBus,
    /// The firmware has no driver for the SCSI controller, such as lsilogic.
    ///
    /// `just up` changes it to virtio-scsi.
    CdromController,
    /// Secure Boot refuses the Talos image.
    ///
    /// `just up` turns it off.
    SecureBoot,
    /// The guest's kernel panicked.
    ///
    /// Check its memory and `kernel_args`, then `just replace NODE`.
    KernelPanic,
    /// Talos halted on a virtual CPU below x86-64-v2.
    ///
    /// `just up` passes the host's CPU through.
    GuestCpu,
    /// The ISO booted although Talos is on the disk, or half of an install.
    ///
    /// `just up` puts the disk first; else `just rebuild NODE`.
    BootedTheIso,
    /// The network is not running, the VM has no card, or its link is down or on no bridge.
    ///
    /// `just up` connects it.
    NoNetwork,
    /// The guest has not taken its address from DHCP. Severity: warning, error once overdue.
    ///
    /// Let DHCP in on the bridge; see its console.
    NoLease,
    /// A VM runs, and does not answer on SSH. Severity: warning, error once overdue.
    ///
    /// See its console.
    NoSsh,
    /// The VM runs and has a lease, but nothing answers there. Severity: warning, error once
    /// overdue.
    ///
    /// `just replace NODE`.
    NoAnswer,
    /// The install failed, or the node is in maintenance mode with no config. Severity: error;
    /// warning if the console cannot tell.
    ///
    /// Check that it reaches the Image Factory, then `just up`. If the installer itself failed,
    /// correct what it names, then `just rebuild NODE`.
    InstallFailed,
    /// Talos could not finish its boot.
    ///
    /// Correct what its console names.
    TalosFailed,
    /// The node has another cluster's CA.
    ///
    /// Put that cluster's `secrets.yaml` in place.
    WrongSecrets,
    /// The node has a config, and there is no `secrets.yaml`.
    ///
    /// Put it back, or `just down`.
    NoSecrets,
    /// The control plane is no longer a member of etcd.
    ///
    /// `just up` plans its return.
    NotAMember,
    /// The node cannot resolve a time server or a registry. Severity: warning.
    ///
    /// Check the host's resolver, or patch in nameservers.
    NoDns,
    /// The node waits for NTP. Severity: warning.
    ///
    /// Let UDP port 123 out, or patch `machine.time.servers`.
    NoTimeSync,
    /// The node waits for an image. Severity: warning.
    ///
    /// Check its name, the registry and any mirror.
    ImagePull,
    /// etcd has no leader, or was never started. Severity: warning.
    ///
    /// `just up` starts the control planes; `just restore ARCHIVE` replaces lost ones.
    NoQuorum,
    /// The Node is not Ready for want of a network plugin. Severity: warning.
    ///
    /// Add one under `[charts]` or to `cluster.manifests`.
    NoCni,
    /// A chart is configured, and `helm` is missing or older than 4.
    ///
    /// Run `scripts/setup helm`.
    NoHelm,
    /// A chart cannot be fetched, rendered, installed or removed.
    ///
    /// Correct what helm's message names.
    HelmFailed,
    /// A workload of the manifests or charts does not come up.
    ///
    /// Mend the named cause, and run `just up`.
    WorkloadNotReady,
    /// Several nodes hold data for one claim.
    ///
    /// Make a PersistentVolume for the folder to use.
    AmbiguousClaim,
    /// The cluster's list of what milner has applied cannot be read.
    ///
    /// Upgrade milner, or delete the ConfigMap that the message names.
    BadInventory,
    /// A host does not answer over SSH, or its libvirt does not.
    ///
    /// Bring it back, or run `just forget-host NAME`.
    HostUnreachable,
    /// The cluster has forgotten this host, and runs on others.
    ///
    /// `just down CLUSTER` on this host clears it alone.
    HostGivenUp,

    /// A host lacks the one-time set-up for the link between hosts.
    ///
    /// Run `scripts/setup host NAME`.
    LinkNotSetUp,
    /// The link between hosts would run over a path that is neither Tailscale nor WireGuard.
    ///
    /// Set each host's `address`, or `network.trusted_lan`.
    LinkNotEncrypted,
    /// No packet crosses the link between two hosts.
    ///
    /// Open UDP port 4789 between them.
    LinkBlocked,
    /// Only small packets cross the link between two hosts.
    ///
    /// Lower the MTU of the interface to what the path carries.
    LinkMtu,
    /// A node's volume is on another host than the node is to run on.
    ///
    /// Run `just restore-volume NAME`.
    VolumeElsewhere,
    /// An extension service keeps the boot from ending, so the node reboots every 70 minutes.
    ///
    /// Add its `ExtensionServiceConfig`.
    ExtensionWaiting,
    /// Talos has not mounted a persistent volume.
    ///
    /// `talosctl get volumestatus` shows why; correct any patch of it.
    VolumeNotMounted,
    /// A node will never run `talos_version`: it runs a newer one, or a patch pins its installer.
    /// Severity: error, of a plan.
    ///
    /// Correct the version or the patch.
    VersionUnreachable,
    /// The node is not ready, for another reason that the finding gives. Severity: warning.
    ///
    /// `just logs NODE`.
    NotReady,
    /// The console's log cannot be read through libvirt. Severity: unchecked.
    ///
    /// As the finding says; `just console NODE` still attaches.
    ConsoleUnreadable,
    /// No selected node has a VM to start.
    ///
    /// `just up` builds the cluster.
    NoVm,
    /// A VM was started while its disks were being changed.
    ///
    /// Run `just up` again.
    VmStarted,
    /// A VM has not shut down.
    ///
    /// `just stop NODE --force` cuts its power.
    WillNotStop,
    /// The VM is absent, stopped or paused.
    ///
    /// `just up` starts it.
    VmNotRunning,
    /// The Talos API does not answer.
    ///
    /// `just doctor` says how far the node got.
    TalosUnreachable,
    /// Talos is in maintenance mode, installing, shutting down or still booting.
    ///
    /// Wait, or `just up`.
    TalosNotRunning,
    /// A service of Talos's own is unhealthy, or the time is not in sync.
    ///
    /// `just logs NODE`.
    TalosNotReady,
    /// The Node is missing, not Ready, or still cordoned from its last shutdown.
    ///
    /// `just doctor`.
    NodeNotReady,
    /// The node has no such service.
    ///
    /// The error lists them.
    NoSuchLog,
    /// Talos refuses the machine config.
    ///
    /// Correct the patches.
    ConfigRejected,
    /// A node's own machine config cannot be read.
    ///
    /// `talosctl get machineconfig` shows it.
    BadMachineConfig,
    /// A node did not come back from a live change, or cannot use it.
    ///
    /// Correct the patch; `just up` mends that node first.
    ChangeFailed,
    /// An installed node is to get another hostname.
    ///
    /// Set it back, or `just rebuild NODE`.
    HostnameChanged,

    // etcd and Kubernetes
    /// The change would cost etcd its quorum, add a member beside one that is down, or restart a
    /// learner.
    ///
    /// Bring the missing members back first.
    Quorum,
    /// Two control planes run separate etcd clusters.
    ///
    /// Rebuild the one whose data you do not want.
    SplitBrain,
    /// Workers have no control plane to join.
    ///
    /// `just up`.
    NoControlPlane,
    /// A member does not answer, or has no leader.
    ///
    /// `just doctor`.
    EtcdUnhealthy,
    /// etcd reports an error, such as a full database.
    ///
    /// `talosctl etcd alarm list`.
    EtcdAlarm,
    /// An API server does not answer.
    ///
    /// `just doctor`.
    ApiNotReady,
    /// The VIP does not answer.
    ///
    /// `just doctor`.
    VipUnreachable,
    /// Kubernetes does not answer a call.
    ///
    /// `just doctor`.
    KubernetesUnreachable,
    /// Kubernetes refused a call.
    ///
    /// Correct what it names.
    KubernetesFailed,
    /// A node's pods did not leave in time.
    ///
    /// `kubectl get pdb -A` lists what may hold them.
    DrainTimeout,

    // Upgrades
    /// Talos would move by more than one minor release.
    ///
    /// Go through each.
    SkipsARelease,
    /// `talos_version` is older than the cluster or the archive.
    ///
    /// Set a newer one.
    TalosTooOld,
    /// Kubernetes cannot go to that version, or not while an API that it removes is in use.
    ///
    /// As the error says.
    KubernetesVersion,
    /// A Talos would run a Kubernetes, or join an etcd, that it does not support.
    ///
    /// Upgrade the other first.
    UnsupportedVersions,
    /// A node is not ready, so nothing is upgraded.
    ///
    /// Mend or remove it.
    Unhealthy,
    /// An upgrade stopped; no further node was touched.
    ///
    /// As the error says; `just up` carries on.
    UpgradeFailed,

    // Secrets and backups
    /// The secrets cannot be read.
    ///
    /// Bring them back from a backup.
    BadSecrets,
    /// Nodes may depend on the secrets that would be replaced.
    ///
    /// Remove those nodes, or name another cluster.
    SecretsInUse,
    /// A kubeconfig or talosconfig to merge into cannot be read.
    ///
    /// Correct it.
    BadClientConfig,
    /// A key or a certificate cannot be made.
    ///
    /// Run the command again.
    Crypto,
    /// etcd does not answer, so there is no backup.
    ///
    /// `just start`, or `just doctor`.
    NoEtcd,
    /// etcd's snapshot does not match its hash.
    ///
    /// Run `just backup` again.
    BadSnapshot,
    /// Others could read an unencrypted archive in that folder.
    ///
    /// Set `backup.recipients`.
    NotPrivate,
    /// The archive cannot be read.
    ///
    /// Check its path.
    NoArchive,
    /// The archive is damaged, or is not a backup.
    ///
    /// Use another copy.
    BadArchive,
    /// The archive is encrypted, and no given key opens it.
    ///
    /// Give `--identity FILE`.
    ArchiveLocked,
    /// No backup has that ID, or a copy of that volume.
    ///
    /// `just backups` lists them.
    NoBackup,
    /// The last backup is older than `backup.max_age`, or there is none.
    ///
    /// `just backup`, and `just schedule-backup` for every night.
    BackupStale,
    /// restic is missing, or older than 0.17.1.
    ///
    /// Install a newer one.
    NoRestic,
    /// The restic repository has no password here, or not its own.
    ///
    /// Check `backup.password_file`.
    WrongPassword,
    /// restic could not reach, write or read its repository.
    ///
    /// As the error says.
    ResticFailed,
    /// A volume could not be copied as of one instant.
    ///
    /// As the error says.
    VolumeNotCopied,
    /// systemd did not take the backup's timer.
    ///
    /// As the error says.
    TimerFailed,
    /// A control plane may still hold the old etcd data.
    ///
    /// Run `just restore` again.
    NotWiped,
    /// etcd could not use the snapshot.
    ///
    /// `just logs cp-1 etcd` shows why.
    RestoreFailed,
    /// A restore was cut short.
    ///
    /// Run it again, or `just restore --abandon`.
    RestoreUnfinished,
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/codes.md");
    const HEAD: &str = "| Code | Means | Fix |\n|---|---|---|\n";

    fn row(code: Code) -> String {
        let (means, fix) = code
            .get_documentation()
            .unwrap()
            .split_once("\n\n")
            .unwrap();
        format!("| `{code}` | {means} | {fix} |").replace('\n', " ") + "\n"
    }

    #[test]
    fn the_table_in_the_docs_is_the_enum() {
        let page = std::fs::read_to_string(PAGE).unwrap();
        let (introduction, _) = page.split_once(HEAD).unwrap();
        let wanted = format!(
            "{introduction}{HEAD}{}",
            Code::iter().map(row).collect::<String>()
        );
        if page != wanted {
            std::fs::write(PAGE, wanted).unwrap();
            panic!("docs/reference/codes.md was out of date, and has been rewritten");
        }
    }
}
