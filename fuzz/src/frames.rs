//! Frames that are mostly well formed, since random bytes would not get past the first header.

use arbitrary::{Result, Unstructured};

const GREETING: u64 = u64::from_le_bytes(*b"usbpci\0\x01");
const NOTE: u32 = u32::from_le_bytes(*b"upci");

/// The private packets of both ends of usbredir.
const NOTES: [&str; 12] = [
    r#"{"Device":{"vendor_id":14337,"product_id":1,"device_version":1,"manufacturer":"tiny",
        "product":"custom","serial":"","speed":"High","interface_class":255,"has_uas":false}}"#,
    r#""Open""#,
    r#""Done""#,
    r#"{"Perform":"Claim"}"#,
    r#"{"Perform":"DetachAndClaim"}"#,
    r#"{"Perform":"Configure"}"#,
    r#"{"Perform":"Reset"}"#,
    r#"{"Perform":{"ClearHalt":"BulkIn"}}"#,
    r#"{"Plug":false}"#,
    r#"{"Plug":true}"#,
    r#"{"ControlTimeout":{"secs":0,"nanos":1000}}"#,
    r#"{"Failed":{"kind":"Busy","message":"held","advice":null}}"#,
];

/// As many frames as `input` lasts for, with a run of raw bytes now and then.
pub fn all(
    input: &mut Unstructured,
    frame: fn(&mut Unstructured) -> Result<Vec<u8>>,
) -> Vec<Vec<u8>> {
    let next = || match input.bytes(1).ok()? {
        [0xff] => some_bytes(input).ok(),
        _ => frame(input).ok(),
    };
    std::iter::from_fn(next).collect()
}

/// A number that is likely to be small, or at the edge of a range.
fn number(input: &mut Unstructured) -> Result<u64> {
    Ok(match input.arbitrary::<u8>()? {
        small @ ..0x40 => small.into(),
        bit @ 0x40..0x80 => 1 << (bit - 0x40),
        bits @ 0x80..0xc0 => u64::MAX >> (bits - 0x80),
        0xc0..0xd0 => GREETING,
        0xd0..0xe0 => input.arbitrary()?,
        _ => 0,
    })
}

fn some_bytes(input: &mut Unstructured) -> Result<Vec<u8>> {
    let len = usize::from(input.arbitrary::<u8>()?).min(input.len());
    Ok(input.bytes(len)?.to_vec())
}

/// `len` bytes if that is few, and otherwise none.
fn payload(input: &mut Unstructured, len: u64) -> Result<Vec<u8>> {
    let mut bytes = some_bytes(input)?;
    bytes.resize(if len <= 4096 { len as usize } else { 0 }, 0);
    Ok(bytes)
}

pub fn remote_request(input: &mut Unstructured) -> Result<Vec<u8>> {
    let command =
        input.int_in_range(0..=19).map(|code| if code < 17 { code } else { code + 111 })?;
    let names = [number(input)? as u32, number(input)? as u32].map(u32::to_le_bytes);
    let args = [number(input)?, number(input)?, number(input)?];
    let data = if matches!(command, 0 | 7 | 10) { payload(input, args[1])? } else { Vec::new() };
    let args = args.map(u64::to_le_bytes);
    Ok([&[command], names.as_flattened(), args.as_flattened(), &data].concat())
}

pub fn remote_reply(input: &mut Unstructured) -> Result<Vec<u8>> {
    let shape: u8 = input.arbitrary()?;
    let mut values = [number(input)?, number(input)?];
    let data = match shape & 3 {
        0 => Vec::new(),
        1 => payload(input, values[0])?,
        2 => number(input)?.to_le_bytes().to_vec(),
        _ => {
            let listing = b"0000:04:00.0:0";
            values[0] = listing.len() as u64;
            listing.to_vec()
        }
    };
    let status = shape.saturating_sub(0xf0) / 4;
    Ok([&[status], values.map(u64::to_le_bytes).as_flattened(), &data].concat())
}

/// The packet that opens usbredir. Its name tells a usbpci program from QEMU.
pub fn redir_hello(name: &str) -> Vec<u8> {
    let header = [0, 68, 0].map(u32::to_le_bytes);
    [header.as_flattened(), format!("{name:\0<64}").as_bytes(), &[0xff; 4]].concat()
}

pub fn redir_packet(input: &mut Unstructured) -> Result<Vec<u8>> {
    let shape: u8 = input.arbitrary()?;
    let id = number(input)?;
    let has_data = shape & 8 != 0;
    let (kind, body) = match shape & 7 {
        0 | 1 => (NOTE, input.choose(&NOTES)?.as_bytes().to_vec()),
        2 => (NOTE, some_bytes(input)?),
        3 => (input.int_in_range(0..=104)?, some_bytes(input)?),
        4 | 5 => {
            let len: u16 = [0, 1, 4, 8, 12, 18, 255, 4096][usize::from(shape >> 5)];
            let data = if has_data { payload(input, len.into())? } else { Vec::new() };
            let head: [u8; 8] = input.arbitrary()?;
            (100, [&head[..], &len.to_le_bytes(), &data].concat())
        }
        _ => {
            let (endpoint, status) = (*input.choose(&[0x02, 0x81, 0x83])?, input.arbitrary()?);
            let len = number(input)? as u32;
            let data = if has_data { payload(input, len.into())? } else { Vec::new() };
            let [l0, l1, l2, l3] = len.to_le_bytes();
            (101, [&[endpoint, status, l0, l1, 0, 0, 0, 0, l2, l3], &data[..]].concat())
        }
    };
    let header = [kind, body.len() as u32].map(u32::to_le_bytes);
    Ok([header.as_flattened(), &id.to_le_bytes(), &body].concat())
}
