//! Reads the libvirt host and renders its XML.
