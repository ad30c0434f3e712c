//! The quick tier's scenarios. One binary, because each further one costs a link.

mod topics {
    mod addresses;
    mod adopt;
    mod backup;
    mod backup_guards;
    mod by_hand;
    mod certificates;
    mod changing;
    mod disk_image;
    mod docs;
    mod doctor;
    mod drift;
    mod front_door;
    mod guards;
    mod health;
    mod image_cache;
    mod image_checks;
    mod image_factory;
    mod init;
    mod install;

    mod last_release;
    mod losses;
    mod mishaps;
    mod missing;
    mod mistakes;
    mod moves;
    mod node_faults;
    mod one_node;
    mod patches;
    mod pipe;
    mod plan;
    mod platform;
    mod power;
    mod readiness;
    mod real;
    mod refusals;
    mod resize;
    mod rolling;
    mod safekeeping;
    mod scale_control_planes;
    mod scale_workers;
    mod schematics;
    mod secrets_import;
    mod support;
    mod sweep;
    mod talosctl;
    mod teardown;
    mod the_lab;
    mod typed;
    mod unmet;
    mod up;
    mod upgrades;
    mod versions;
    mod volumes;
}
