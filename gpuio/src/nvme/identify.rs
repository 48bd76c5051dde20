//! What the pages of the command Identify say.

pub const PAGE_LEN: usize = 4096;
pub type Page = [u8; PAGE_LEN];

/// The vendor, serial number, model and firmware, with which the controller's page starts.
pub const IDENTITY_LEN: usize = 72;

pub fn model(controller: &Page) -> String {
    String::from_utf8_lossy(&controller[24..64]).trim_matches([' ', '\0']).into()
}

/// The most bytes in one command (MDTS). `min_page` is the controller's smallest page size.
pub fn max_transfer(controller: &Page, min_page: usize) -> usize {
    match controller[77] {
        0 | 32.. => usize::MAX,
        shift => min_page << shift,
    }
}

pub fn first_namespace(list: &Page) -> Option<u32> {
    Some(u32::from_le_bytes(*list.first_chunk()?)).filter(|&id| id != 0)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Namespace {
    pub len: u64,
    pub block_size: usize,
    /// The bytes of metadata beside each block.
    pub metadata: u16,
    pub is_write_protected: bool,
    /// The index of a format with no metadata, with the same block size if there is one.
    pub plain_format: Option<usize>,
}

impl Namespace {
    /// It is `None` for a namespace that is not active.
    pub fn decode(page: &Page) -> Option<Self> {
        let blocks = u64::from_le_bytes(*page.first_chunk()?);
        let format_count = (usize::from(page[25]) + 1).min(64);
        // The index has two more bits only where there are more than 16 formats.
        let upper_bits = if format_count > 16 { page[26] >> 5 & 3 } else { 0 };
        let format = |index: usize| {
            let entry = &page[128 + 4 * index..];
            let block_size = (9..32).contains(&entry[2]).then(|| 1usize << entry[2])?;
            Some((u16::from_le_bytes([entry[0], entry[1]]), block_size))
        };
        let (metadata, block_size) =
            format(usize::from(upper_bits << 4 | page[26] & 0xf)).filter(|_| blocks > 0)?;
        let plain_formats = (0..format_count).filter(|&index| matches!(format(index), Some((0, _))));
        Some(Self {
            len: blocks.saturating_mul(block_size as u64),
            block_size,
            metadata,
            is_write_protected: page[99] & 1 == 1,
            plain_format: plain_formats.min_by_key(|&index| format(index) != Some((0, block_size))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_the_format_that_both_parts_of_its_index_name() {
        let mut page = [0; PAGE_LEN];
        assert_eq!(Namespace::decode(&page), None);
        page[..8].copy_from_slice(&(3u64 << 32).to_le_bytes());
        (page[25], page[26], page[99]) = (17, 0b011_0001, 1);
        for (index, metadata, shift) in [(0, 0, 9), (1, 8, 9), (2, 0, 12), (17, 64, 12)] {
            page[128 + 4 * index..][..3].copy_from_slice(&[metadata, 0, shift]);
        }
        let expected = Namespace {
            len: 3 << 44,
            block_size: 4096,
            metadata: 64,
            is_write_protected: true,
            plain_format: Some(2),
        };
        assert_eq!(Namespace::decode(&page), Some(expected));
    }

    #[test]
    fn the_largest_transfer_counts_in_the_smallest_pages() {
        let mut page = [0; PAGE_LEN];
        assert_eq!(max_transfer(&page, 4096), usize::MAX);
        page[77] = 5;
        assert_eq!([4096, 8192].map(|min_page| max_transfer(&page, min_page)), [128 << 10, 256 << 10]);
    }
}
