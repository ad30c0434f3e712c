//! The quick tier's scenarios. One binary, because each further one costs a link.

mod topics {
    mod addresses;
    mod adopt;
    mod backup;
    mod certificates;
    mod changing;
    mod disk_image;
    mod docs;
    mod doctor;
    mod drift;
    mod guards;
    mod health;
    mod image_cache;
    mod image_checks;
    mod image_factory;
    mod install;
    mod ladder;
    mod mishaps;
    mod missing;
    mod moves;
    mod node_faults;
    mod one_node;
    mod patches;
    mod pipe;
    mod plan;
    mod platform;
    mod power;
    mod real;
    mod refusals;
    mod resize;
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
    mod up;
    mod upgrades;
    mod volumes;
}
