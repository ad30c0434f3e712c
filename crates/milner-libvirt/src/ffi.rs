//! The two libvirt calls that the `virt` crate lacks. All of milner's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::net::Ipv4Addr;
use std::ptr;
use std::str::FromStr;

use milner_model::Mac;
use virt::error::Error;
use virt::network::Network;
use virt::stream::Stream;
use virt::sys;

/// The unexpired IPv4 leases of a network.
pub(crate) fn leases(network: &Network) -> Result<Vec<(Ipv4Addr, Mac)>, Error> {
    let mut list: *mut sys::virNetworkDHCPLeasePtr = ptr::null_mut();
    // SAFETY: `network` is borrowed for the call, a null MAC means "all", and `list` is a valid out-pointer.
    let count =
        unsafe { sys::virNetworkGetDHCPLeases(network.as_ptr(), ptr::null(), &raw mut list, 0) };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    let mut leases = Vec::new();
    for index in 0..count {
        // SAFETY: libvirt returned `count` valid leases, whose strings are null or terminated. Each is ours to
        // free, and is not used after that.
        unsafe {
            let lease = *list.add(index);
            leases.extend(parse((*lease).ipaddr).zip(parse((*lease).mac)));
            sys::virNetworkDHCPLeaseFree(lease);
        }
    }
    // SAFETY: libvirt allocated the array with malloc, or left it null, and it is ours to free.
    unsafe { libc::free(list.cast()) };
    Ok(leases)
}

/// # Safety
///
/// `text` is null or points to a terminated string.
unsafe fn parse<T: FromStr>(text: *const c_char) -> Option<T> {
    if text.is_null() {
        return None;
    }
    // SAFETY: not null, so terminated by this function's contract.
    unsafe { CStr::from_ptr(text) }.to_str().ok()?.parse().ok()
}

/// Skips `length` bytes of a sparse upload, leaving a hole.
pub fn send_hole(stream: &Stream, length: u64) -> Result<(), Error> {
    // SAFETY: `stream` is borrowed for the call, and libvirt checks the length.
    match unsafe { sys::virStreamSendHole(stream.as_ptr(), length.cast_signed(), 0) } {
        0 => Ok(()),
        _ => Err(Error::last_error()),
    }
}
