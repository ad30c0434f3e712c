//! Distance between the lab's hosts, for kernels without netem: a tap device that sends each frame back, late.

use std::ffi::c_short;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
const IFF_TAP: c_short = 0x0002;
const IFF_NO_PI: c_short = 0x1000;

#[derive(Parser)]
struct Arguments {
    /// The name of the new device
    #[arg(long)]
    interface: String,
    /// In milliseconds; each frame waits for half of it
    #[arg(long)]
    round_trip: u64,
    /// Written once the device exists
    #[arg(long)]
    pid_file: PathBuf,
}

/// Linux's `struct ifreq`.
#[repr(C, align(8))]
#[derive(Default)]
struct InterfaceRequest {
    name: [u8; 16],
    flags: c_short,
    rest: [u8; 22],
}

struct Frame {
    bytes: Vec<u8>,
    due: Instant,
}

#[expect(unsafe_code, reason = "only an ioctl makes a tap device")]
fn create_tap(name: &str) -> Result<File> {
    let tap = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    let mut request = InterfaceRequest {
        flags: IFF_TAP | IFF_NO_PI,
        ..InterfaceRequest::default()
    };
    (&mut request.name[..15])
        .write_all(name.as_bytes())
        .context("the name is too long")?;
    // SAFETY: TUNSETIFF reads and writes one `struct ifreq`, whose size and layout `request` has.
    unsafe { ioctl(&tap, Updater::<TUNSETIFF, _>::new(&mut request)) }?;
    Ok(tap)
}

fn receive(mut tap: File, delay: Duration, frames: &Sender<Frame>) -> Result<()> {
    let mut buffer = [0; 2048];
    loop {
        let length = tap.read(&mut buffer)?;
        frames.send(Frame {
            bytes: buffer[..length].to_vec(),
            due: Instant::now() + delay,
        })?;
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let delay = Duration::from_millis(arguments.round_trip) / 2;
    let mut tap = create_tap(&arguments.interface)?;
    fs::write(&arguments.pid_file, std::process::id().to_string())?;

    let (sender, frames) = channel::<Frame>();
    let incoming = tap.try_clone()?;
    let receiver = thread::spawn(move || receive(incoming, delay, &sender));
    for frame in frames {
        thread::sleep(frame.due.saturating_duration_since(Instant::now()));
        tap.write_all(&frame.bytes)?;
    }
    receiver.join().ok().context("the receiver crashed")?
}
