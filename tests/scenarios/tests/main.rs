//! The quick tier's scenarios. One binary, because each further one costs a link.

mod topics {
    mod image_cache;
    mod image_checks;
    mod image_factory;
    mod pipe;
    mod refusals;
    mod talosctl;
    mod the_lab;
    mod up;
}
