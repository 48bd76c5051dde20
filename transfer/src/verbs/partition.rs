//! Choosing an entry of a port's table of partition keys.

use super::Port;
use super::handles::Context;
use crate::{Error, ErrorKind, Result};

/// Two limited members of a partition cannot reach each other, so a key with this bit is preferred.
pub(super) const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Partition {
    pub index: u16,
    pub key: u16,
}

impl Partition {
    /// The entry for the key that the user gave, or else the default. None if the port has no table.
    pub(super) fn find(
        context: &Context,
        port: &Port,
        table_len: u16,
        key: Option<u16>,
    ) -> Result<Option<Self>> {
        let entry = |index| Some(Self { index, key: context.query_partition_key(port.number, index)? });
        let table = (0..table_len).filter_map(entry).filter(|entry| entry.key & !FULL_MEMBER != 0);
        let Some(key) = key else { return Ok(default_entry(table)) };
        let table: Vec<_> = table.collect();
        let find = |wanted: u16| table.iter().copied().find(|entry| entry.key == wanted);
        find(key | FULL_MEMBER).or_else(|| find(key & !FULL_MEMBER)).map(Some).ok_or_else(|| {
            let keys: Vec<_> = table.iter().map(|entry| format!("{:#06x}", entry.key)).collect();
            Error::new(ErrorKind::Unavailable, format!("has no partition key {key:#06x} on {port}"))
                .with_remedy(format!("one of {}", keys.join(", ")))
        })
    }
}

/// The first entry if it is a full member's, as on most clusters. Otherwise the largest key, which is a full
/// member's if any is, and is the same on hosts that list their keys in different orders.
fn default_entry(mut table: impl Iterator<Item = Partition>) -> Option<Partition> {
    let first = table.next()?;
    if first.key & FULL_MEMBER != 0 {
        return Some(first);
    }
    table.filter(|entry| entry.key & FULL_MEMBER != 0).max_by_key(|entry| entry.key).or(Some(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn default_index(keys: &[u16]) -> Option<u16> {
        let table = keys.iter().zip(0..).map(|(&key, index)| Partition { index, key });
        default_entry(table).map(|entry| entry.index)
    }

    #[test]
    fn the_default_partition_is_one_of_full_membership() {
        assert_eq!(default_index(&[0xffff, 0x8001]), Some(0));
        assert_eq!(default_index(&[0x800b, 0x7fff]), Some(0));
        assert_eq!(default_index(&[0x7fff, 0x800b]), Some(1));
        assert_eq!(default_index(&[0x7fff, 0x8001, 0x8002]), Some(2));
        assert_eq!(default_index(&[0x0001, 0x7fff]), Some(0));
        assert_eq!(default_index(&[]), None);
    }
}
