//! The libvirt calls that the `virt` crate lacks. All of milner's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::net::Ipv4Addr;
use std::ptr;
use std::str::FromStr;

use milner_model::Mac;
use virt::domain::Domain;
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

/// Starts a backup job whose targets exist already.
pub(crate) fn begin_backup(domain: &Domain, xml: &str) -> Result<(), Error> {
    let xml = CString::new(xml)?;
    let flags = sys::VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL;
    // SAFETY: `domain` is borrowed for the call, `xml` is terminated, and a null checkpoint means none.
    match unsafe { sys::virDomainBackupBegin(domain.as_ptr(), xml.as_ptr(), ptr::null(), flags) } {
        0 => Ok(()),
        _ => Err(Error::last_error()),
    }
}

/// The XML of the backup job that is running. It fails if there is none.
pub(crate) fn backup_xml(domain: &Domain) -> Result<String, Error> {
    // SAFETY: `domain` is borrowed for the call. The result is null, or a terminated string that is ours to free.
    unsafe {
        let text = sys::virDomainBackupGetXMLDesc(domain.as_ptr(), 0);
        let xml = parse(text).ok_or_else(Error::last_error);
        libc::free(text.cast());
        xml
    }
}

pub(crate) fn abort_job(domain: &Domain) -> Result<(), Error> {
    // SAFETY: `domain` is borrowed for the call.
    match unsafe { sys::virDomainAbortJob(domain.as_ptr()) } {
        0 => Ok(()),
        _ => Err(Error::last_error()),
    }
}

/// Whether the job that ended last has succeeded. The crate's own call is unsound where there has been none.
pub(crate) fn last_job_succeeded(domain: &Domain) -> Result<bool, Error> {
    let (mut kind, mut params, mut count) = (0, ptr::null_mut(), 0);
    let flags = sys::VIR_DOMAIN_JOB_STATS_COMPLETED;
    // SAFETY: `domain` is borrowed for the call, and the three out-pointers are valid. The `count` parameters
    // that libvirt allocates, or the null that it leaves, are ours to free.
    unsafe {
        if sys::virDomainGetJobStats(
            domain.as_ptr(),
            &raw mut kind,
            &raw mut params,
            &raw mut count,
            flags,
        ) < 0
        {
            return Err(Error::last_error());
        }
        sys::virTypedParamsFree(params, count);
    }
    Ok(kind.cast_unsigned() == sys::VIR_DOMAIN_JOB_COMPLETED)
}
