//! Frames values on a stream: a length, then that many bytes in the postcard format.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The size limit of a value in a job's calls.
pub(crate) const MAX_VALUE_LEN: usize = 16 << 20;
/// The size limit of a bootstrap or heartbeat message.
pub(crate) const MAX_NOTICE_LEN: usize = 64 << 10;

pub(crate) fn write(stream: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_frame(stream, postcard::to_extend(value, vec![0; 4]).map_err(invalid)?)
}

pub(crate) fn write_bytes(stream: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_frame(stream, [&[0; 4], bytes].concat())
}

/// `frame` starts with room for its length.
fn write_frame(stream: &mut impl Write, mut frame: Vec<u8>) -> io::Result<()> {
    let len = bounded(frame.len() - 4, MAX_VALUE_LEN)?;
    frame[..4].copy_from_slice(&(len as u32).to_le_bytes());
    stream.write_all(&frame)
}

pub(crate) fn read<V: DeserializeOwned>(stream: &mut impl Read, max_len: usize) -> io::Result<V> {
    decode(&read_bytes(stream, max_len)?)
}

pub(crate) fn read_bytes(stream: &mut impl Read, max_len: usize) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut bytes = vec![0; bounded(u32::from_le_bytes(len) as usize, max_len)?];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Takes the first frame off `bytes`, if it is whole.
pub(crate) fn take<V: DeserializeOwned>(bytes: &mut &[u8], max_len: usize) -> Option<io::Result<V>> {
    let (len, rest) = bytes.split_first_chunk()?;
    let len = match bounded(u32::from_le_bytes(*len) as usize, max_len) {
        Ok(len) => len,
        Err(cause) => return Some(Err(cause)),
    };
    let (frame, rest) = rest.split_at_checked(len)?;
    *bytes = rest;
    Some(decode(frame))
}

pub(crate) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> io::Result<V> {
    match postcard::take_from_bytes(bytes).map_err(invalid)? {
        (value, []) => Ok(value),
        _ => Err(invalid("the value is of another type")),
    }
}

fn bounded(len: usize, max_len: usize) -> io::Result<usize> {
    if len > max_len {
        Err(invalid(format!("the value takes {len} bytes, and the most is {max_len}")))
    } else {
        Ok(len)
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_past_the_limit_is_refused_before_its_bytes_are_read() {
        let error = read::<Vec<u8>>(&mut &[0xff; 4][..], MAX_VALUE_LEN).unwrap_err();
        assert_eq!(error.to_string(), "the value takes 4294967295 bytes, and the most is 16777216");
    }

    #[test]
    fn a_value_is_read_only_as_a_whole() {
        let mut frame = Vec::new();
        write(&mut frame, &(7u8, 9u8)).unwrap();
        assert_eq!(read::<(u8, u8)>(&mut &frame[..], 16).unwrap(), (7, 9));
        assert!(read::<u8>(&mut &frame[..], 16).is_err());
    }
}
