//! One of our own captures, written again as other systems would have recorded it.

use std::collections::HashMap;

use byteorder::{ByteOrder, LE};

const CONTROL: u8 = 2;

/// A record of Linux's usbmon.
#[derive(Clone)]
pub struct Urb {
    pub id: u64,
    pub is_submission: bool,
    pub is_control: bool,
    pub endpoint: u8,
    pub address: u8,
    pub micros: u64,
    pub status: i32,
    pub len: u32,
    /// Empty unless it is a control transfer's submission.
    pub setup: Vec<u8>,
    pub data: Vec<u8>,
}

impl Urb {
    fn is_out(&self) -> bool {
        self.endpoint & 0x80 == 0
    }

    fn has_failed(&self) -> bool {
        !self.is_submission && self.status != 0
    }
}

pub fn read(pcap: &[u8]) -> Vec<Urb> {
    let (mut rest, mut urbs) = (&pcap[24..], Vec::new());
    while !rest.is_empty() {
        let packet;
        (packet, rest) = rest[16..].split_at(LE::read_u32(&rest[8..]) as usize);
        urbs.push(Urb {
            id: LE::read_u64(packet),
            is_submission: packet[8] == b'S',
            is_control: packet[9] == CONTROL,
            endpoint: packet[10],
            address: packet[11],
            micros: LE::read_u64(&packet[16..]) * 1_000_000
                + u64::from(LE::read_u32(&packet[24..])),
            status: LE::read_i32(&packet[28..]),
            len: LE::read_u32(&packet[32..]),
            setup: if packet[14] == 0 { packet[40..48].into() } else { Vec::new() },
            data: packet[64..].into(),
        });
    }
    urbs
}

/// Each packet comes with its time in microseconds.
fn pcap(link_type: u32, packets: impl Iterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let mut file =
        [0xa1b2_c3d4, 0x0004_0002, 0, 0, 1 << 18, link_type].map(u32::to_le_bytes).concat();
    for (micros, packet) in packets {
        let (seconds, len) = ((micros / 1_000_000) as u32, packet.len() as u32);
        file.extend(
            [seconds, (micros % 1_000_000) as u32, len, len].map(u32::to_le_bytes).concat(),
        );
        file.extend(packet);
    }
    file
}

/// USBPcap. Before 1.5, which is `is_old`, a control transfer's data had a packet of its own.
pub fn windows(urbs: &[Urb], is_old: bool) -> Vec<u8> {
    let packets = |urb: &Urb| {
        let (setup, data) = (urb.setup.clone(), urb.data.clone());
        let mut stages = match (urb.is_control, urb.is_submission, is_old) {
            (false, ..) => vec![(None, data)],
            (true, true, false) => vec![(Some(0), [setup, data].concat())],
            (true, false, false) => vec![(Some(3), data)],
            (true, true, true) => vec![(Some(0), setup), (Some(1), data)],
            (true, false, true) => vec![(Some(1), data), (Some(2), Vec::new())],
        };
        stages.retain(|(stage, data)| *stage != Some(1) || !data.is_empty());
        let packet = |(stage, data): (Option<u8>, Vec<u8>)| {
            let mut packet = vec![27 + u8::from(urb.is_control), 0];
            packet.extend(urb.id.to_le_bytes());
            packet.extend(if urb.has_failed() { 0xc000_0011u32 } else { 0 }.to_le_bytes());
            let (function, kind) = if urb.is_control { (8, 2) } else { (9, 3) };
            packet.extend([function, 0, (!urb.is_submission).into(), 1, 0, urb.address, 0]);
            packet.extend([urb.endpoint, kind]);
            packet.extend((data.len() as u32).to_le_bytes());
            (urb.micros, [packet, Vec::from_iter(stage), data].concat())
        };
        Vec::from_iter(stages.into_iter().map(packet))
    };
    pcap(249, urbs.iter().flat_map(packets))
}

/// macOS, which gives an OUT transfer's data only with its completion.
pub fn macos(urbs: &[Urb]) -> Vec<u8> {
    let mut sent = HashMap::new();
    let packet = |urb: &Urb| {
        let mut packet = vec![0x00, 0x01, 32, (!urb.is_submission).into()];
        let status = if urb.has_failed() { 0xe000_02edu32 } else { 0 };
        packet.extend([urb.len, status, 0].map(u32::to_le_bytes).concat());
        packet.extend(urb.id.to_le_bytes());
        packet.extend(0x0110_0000u32.to_le_bytes());
        packet.extend([4, urb.address, urb.endpoint, if urb.is_control { 0 } else { 2 }]);
        packet.extend(&urb.setup);
        match (urb.is_out(), urb.is_submission) {
            (true, true) => drop(sent.insert(urb.id, urb.data.clone())),
            (true, false) => packet.extend(&sent[&urb.id][..urb.len as usize]),
            (false, _) => packet.extend(&urb.data),
        }
        (urb.micros, packet)
    };
    pcap(266, urbs.iter().map(packet))
}

/// usbmon's text. The kernel's clock wraps after 4,096 s, which here is after half a second.
pub fn text(urbs: &[Urb]) -> String {
    let line = |urb: &Urb| {
        let Urb { id, address, status, len, .. } = urb;
        let micros = (urb.micros + 4_095_500_000) % 4_096_000_000;
        let event = if urb.is_submission { 'S' } else { 'C' };
        let kind =
            ["Bi", "Bo", "Ci", "Co"][2 * usize::from(urb.is_control) + usize::from(urb.is_out())];
        let setup_or_status = match &urb.setup[..] {
            [] => status.to_string(),
            setup => {
                let [value, index, length] = [2, 4, 6].map(|at| LE::read_u16(&setup[at..]));
                format!("s {:02x} {:02x} {value:04x} {index:04x} {length:04x}", setup[0], setup[1])
            }
        };
        let words = urb.data.chunks(4).take(8).map(|word| format!(" {}", hex::encode(word)));
        let data = match (len, urb.data.is_empty()) {
            (0, _) => String::new(),
            (_, true) => if urb.is_out() { " >" } else { " <" }.into(),
            (_, false) => format!(" ={}", String::from_iter(words)),
        };
        let place = format!("{kind}:1:{address:03}:{}", urb.endpoint & 0x7f);
        format!("ffff8881{id:08x} {micros} {event} {place} {setup_or_status} {len}{data}\n")
    };
    urbs.iter().map(line).collect()
}
