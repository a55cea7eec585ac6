//! LiveCodeBench's private tests: JSON text that is pickled, compressed and written in Base64.
//!
//! Loading a pickle can run any code. This reads the one kind that holds a text and nothing else.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::ZlibDecoder;
use std::io::Read;

const UNPACKED_MIB_MAX: u64 = 512;

// Pickle's opcodes.
const PROTOCOL: u8 = 0x80;
const FRAME: u8 = 0x95;
const SHORT_TEXT: u8 = 0x8c;
const TEXT: u8 = b'X';
/// The text may be put in the memo, in either of two ways, before the stop.
const ENDINGS: [&[u8]; 3] = [b".", b"\x94.", b"q\0."];

pub fn unpack(packed: &str) -> Result<String, String> {
    let compressed = (BASE64_STANDARD.decode(packed.trim()))
        .map_err(|error| format!("is neither a JSON list nor Base64: {error}"))?;
    let (mut pickle, limit) = (Vec::new(), UNPACKED_MIB_MAX << 20);
    (ZlibDecoder::new(compressed.as_slice()).take(limit + 1).read_to_end(&mut pickle))
        .map_err(|error| format!("is Base64, but not of zlib data: {error}"))?;
    if pickle.len() as u64 > limit {
        return Err(format!("unpacks to more than the limit of {UNPACKED_MIB_MAX} MiB"));
    }
    let text = pickled_text(&pickle).ok_or("holds a pickle of something other than one text")?;
    Ok(text.to_owned())
}

fn pickled_text(pickle: &[u8]) -> Option<&str> {
    let body = match pickle {
        [PROTOCOL, _, FRAME, framed @ ..] => framed.get(size_of::<u64>()..)?,
        [PROTOCOL, _, body @ ..] => body,
        _ => return None,
    };
    let (length, rest) = match body {
        [SHORT_TEXT, length, rest @ ..] => (u32::from(*length), rest),
        [TEXT, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (text, ending) = rest.split_at_checked(length as usize)?;
    str::from_utf8(text).ok().filter(|_| ENDINGS.contains(&ending))
}
