//! The quick tier's scenarios. One binary, because each further one costs a link.

mod topics {
    mod addresses;
    mod changing;
    mod drift;
    mod guards;
    mod image_cache;
    mod image_checks;
    mod image_factory;
    mod mishaps;
    mod missing;
    mod moves;
    mod node_faults;
    mod one_node;
    mod patches;
    mod pipe;
    mod plan;
    mod refusals;
    mod resize;
    mod scale_control_planes;
    mod scale_workers;
    mod sweep;
    mod talosctl;
    mod teardown;
    mod the_lab;
    mod up;
    mod volumes;
}
