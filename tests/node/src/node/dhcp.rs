//! Just enough of a DHCP client (RFC 2131) to take a lease. The usual clients retry in whole
//! seconds, which every boot of every scenario would pay.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use tokio::net::UdpSocket;

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const OPTIONS_AT: usize = 240;

const NETMASK: u8 = 1;
const ROUTER: u8 = 3;
const HOSTNAME: u8 = 12;
const MTU: u8 = 26;
const REQUESTED_IP: u8 = 50;
const LEASE_TIME: u8 = 51;
const MESSAGE_TYPE: u8 = 53;
const SERVER_ID: u8 = 54;
const PARAMETERS: u8 = 55;
const END: u8 = 255;

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;

pub struct Lease {
    pub ip: Ipv4Addr,
    pub prefix: u32,
    pub router: Option<Ipv4Addr>,
    pub hostname: Option<String>,
    pub mtu: Option<u16>,
    pub lasts: Duration,
}

struct Reply(Vec<u8>);

impl Reply {
    fn option(&self, wanted: u8) -> Option<&[u8]> {
        let mut rest = self.0.get(OPTIONS_AT..)?;
        loop {
            rest = match rest {
                [0, tail @ ..] => tail,
                [code, length, tail @ ..] if *code != END => {
                    let (value, tail) = tail.split_at_checked(usize::from(*length))?;
                    if *code == wanted {
                        return Some(value);
                    }
                    tail
                }
                _ => return None,
            };
        }
    }

    fn address(&self, option: u8) -> Option<Ipv4Addr> {
        Some(Ipv4Addr::from(*self.option(option)?.first_chunk::<4>()?))
    }

    fn offered(&self) -> Option<Ipv4Addr> {
        Some(Ipv4Addr::from(*self.0.get(16..)?.first_chunk::<4>()?))
    }
}

struct Client {
    socket: UdpSocket,
    mac: Vec<u8>,
    own_name: Option<String>,
}

impl Client {
    async fn ask(&self, kind: u8, options: &[(u8, Ipv4Addr)], answer: u8) -> Option<Reply> {
        // A request over Ethernet that asks for broadcast replies.
        let mut packet = vec![1, 1, 6, 0];
        packet.extend(std::process::id().to_be_bytes());
        packet.extend([0, 0, 0x80, 0]);
        packet.resize(28, 0);
        packet.extend(&self.mac);
        packet.resize(OPTIONS_AT - COOKIE.len(), 0);
        packet.extend(COOKIE);
        packet.extend([MESSAGE_TYPE, 1, kind]);
        match &self.own_name {
            Some(name) => {
                packet.extend([
                    PARAMETERS,
                    3,
                    NETMASK,
                    ROUTER,
                    MTU,
                    HOSTNAME,
                    u8::try_from(name.len()).ok()?,
                ]);
                packet.extend(name.bytes());
            }
            None => packet.extend([PARAMETERS, 4, NETMASK, ROUTER, MTU, HOSTNAME]),
        }
        for (code, address) in options {
            packet.extend([*code, 4].into_iter().chain(address.octets()));
        }
        packet.push(END);
        self.socket
            .send_to(&packet, (Ipv4Addr::BROADCAST, 67))
            .await
            .ok();
        loop {
            let mut reply = Reply(vec![0; 1500]);
            self.socket.recv(&mut reply.0).await.ok()?;
            if reply.0[4..8] == packet[4..8] && reply.option(MESSAGE_TYPE) == Some(&[answer]) {
                return Some(reply);
            }
        }
    }

    async fn negotiate(&self) -> Option<Lease> {
        let offer = self.ask(DISCOVER, &[], OFFER).await?;
        let choice = [
            (REQUESTED_IP, offer.offered()?),
            (SERVER_ID, offer.address(SERVER_ID)?),
        ];
        let ack = self.ask(REQUEST, &choice, ACK).await?;
        Some(Lease {
            ip: ack.offered()?,
            prefix: ack.address(NETMASK)?.to_bits().count_ones(),
            router: ack.address(ROUTER),
            hostname: ack
                .option(HOSTNAME)
                .map(|name| String::from_utf8_lossy(name).into_owned()),
            mtu: ack
                .option(MTU)
                .and_then(<[u8]>::first_chunk)
                .map(|bytes| u16::from_be_bytes(*bytes)),
            lasts: Duration::from_secs(
                u32::from_be_bytes(*ack.option(LEASE_TIME)?.first_chunk()?).into(),
            ),
        })
    }
}

/// Asks on `eth0` until a server grants a lease. Talos either tells its name or asks for one, never both.
pub async fn lease(mac: &str, own_name: Option<String>) -> Result<Lease> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68)).await?;
    socket.bind_device(Some(b"eth0"))?;
    socket.set_broadcast(true)?;
    let mac = mac
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16))
        .collect::<Result<_, _>>()?;
    let client = Client {
        socket,
        mac,
        own_name,
    };
    let mut patience = Duration::from_millis(50);
    loop {
        if let Ok(Some(lease)) = tokio::time::timeout(patience, client.negotiate()).await {
            return Ok(lease);
        }
        patience = patience.mul_f32(1.5).min(Duration::from_secs(1));
    }
}
