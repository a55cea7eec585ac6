//! MessagePack with field names, so that reordered or added fields never change a meaning.

use serde::{Serialize, de::DeserializeOwned};

pub use rmp_serde::decode::Error as DecodeError;

/// No event or bus message is larger, at any batch size.
pub const MESSAGE_BYTES_MAX: usize = 256 * 1024;

/// The payload that fits in one message beside its envelope.
pub const CHUNK_BYTES_MAX: usize = MESSAGE_BYTES_MAX - 16 * 1024;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("protocol types hold only what MessagePack can encode")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    rmp_serde::from_slice(bytes)
}
