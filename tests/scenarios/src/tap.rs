//! A relay in front of the lab's libvirtd, which lists the calls that change something and can hold a reply back.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::{Lab, Running, eventually};

const DAEMON: &str = "/run/libvirt/libvirt-sock";
const REMOTE_PROGRAM: u32 = 0x2000_8086;
const CALL: u32 = 0;
const REPLY: u32 = 1;

/// What a procedure of libvirt's remote protocol does, if it changes anything.
fn change(procedure: u32) -> Option<&'static str> {
    Some(match procedure {
        11 | 350 => "define a domain",
        9 | 196 => "start a domain",
        28 => "resume a domain",
        29 => "autostart a domain",
        8 | 13 | 160 | 161 | 174 | 251 | 264 => "edit a domain",
        27 => "reboot a domain",
        33 | 258 => "shut down a domain",
        12 | 234 => "power off a domain",
        35 | 231 => "undefine a domain",
        41 | 432 => "define a network",
        39 => "start a network",
        48 => "autostart a network",
        291 => "edit a network",
        42 => "stop a network",
        49 => "undefine a network",
        77 => "define a pool",
        79 => "build a pool",
        76 | 78 => "start a pool",
        90 => "autostart a pool",
        80 => "stop a pool",
        81 => "delete a pool",
        82 => "undefine a pool",
        93 | 125 => "create a volume",
        208 => "upload to a volume",
        260 => "resize a volume",
        94 => "delete a volume",
        _ => return None,
    })
}

#[derive(Default)]
struct State {
    calls: Vec<&'static str>,
    /// The call whose reply is to be held, and which of its kind, counted from 1.
    aim: Option<(String, usize)>,
    holding: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

pub struct Tap {
    /// The value for `[host] uri`.
    pub uri: String,
    shared: Arc<Shared>,
}

impl Lab {
    /// Starts the relay, which lasts as long as the lab.
    pub fn tap(&self) -> Tap {
        let socket = self.path("tap.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let tap = Tap {
            uri: format!("qemu+unix:///system?socket={}", socket.display()),
            shared: Arc::default(),
        };
        let shared = tap.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || relay(&client, &shared));
            }
        });
        tap
    }
}

impl Tap {
    /// The changing calls since the last [`Tap::hold`] or [`Tap::take_calls`].
    pub fn take_calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.shared.state.lock().unwrap().calls)
    }

    /// From now on, libvirtd carries out the `nth` such call, but its caller is not told.
    pub fn hold(&self, call: &str, nth: usize) {
        *self.shared.state.lock().unwrap() = State {
            aim: Some((call.into(), nth)),
            ..State::default()
        };
    }

    /// Waits until a reply is held; false if `run` ends first.
    pub fn until_held(&self, run: &mut Running) -> bool {
        let holding = || self.shared.state.lock().unwrap().holding;
        eventually("a reply is held", || holding() || run.is_done());
        holding()
    }

    pub fn release(&self) {
        *self.shared.state.lock().unwrap() = State::default();
        self.shared.released.notify_all();
    }
}

/// A length, then the program, its version, the procedure, the type and the serial, then the rest.
struct Message(Vec<u8>);

impl Message {
    fn read(mut from: &UnixStream) -> io::Result<Self> {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut bytes = length.to_vec();
        bytes.resize(u32::from_be_bytes(length) as usize, 0);
        from.read_exact(&mut bytes[4..])?;
        Ok(Self(bytes))
    }

    fn word(&self, index: usize) -> u32 {
        u32::from_be_bytes(self.0[4 * index..][..4].try_into().unwrap())
    }

    /// The procedure and the serial, if the message is of this type.
    fn header(&self, kind: u32) -> Option<(u32, u32)> {
        (self.word(1) == REMOTE_PROGRAM && self.word(4) == kind)
            .then(|| (self.word(3), self.word(5)))
    }
}

/// Passes messages on until either side closes, and then closes the other.
fn pass(from: &UnixStream, mut to: &UnixStream, look: impl Fn(&Message)) {
    while let Ok(message) = Message::read(from) {
        look(&message);
        if to.write_all(&message.0).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

fn relay(client: &UnixStream, shared: &Shared) {
    let Ok(daemon) = UnixStream::connect(DAEMON) else {
        return;
    };
    let serial_to_hold = AtomicU32::new(u32::MAX);
    let look_at_call = |message: &Message| {
        let Some((procedure, serial)) = message.header(CALL) else {
            return;
        };
        let Some(call) = change(procedure) else {
            return;
        };
        let mut state = shared.state.lock().unwrap();
        state.calls.push(call);
        if state.aim
            == Some((
                call.into(),
                state.calls.iter().filter(|seen| **seen == call).count(),
            ))
        {
            serial_to_hold.store(serial, Ordering::SeqCst);
        }
    };
    let look_at_reply = |message: &Message| {
        if message
            .header(REPLY)
            .is_some_and(|(_, serial)| serial == serial_to_hold.load(Ordering::SeqCst))
        {
            let mut state = shared.state.lock().unwrap();
            state.holding = true;
            drop(shared.released.wait_while(state, |state| state.holding));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(client, &daemon, look_at_call));
        pass(&daemon, client, look_at_reply);
    });
}
