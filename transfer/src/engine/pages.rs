//! Lists of pages, and how two of them are matched byte for byte.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::region::{Region, RemoteRegion};
use crate::memory::checked_range;
use crate::{Error, Result};

/// Longer runs of bytes are cut, so that they can be spread over the rails.
const MAX_SEGMENT: usize = 128 << 10;

/// The pages of one end of a transfer, in order. [`Region::pages`] makes those of one region, and
/// [`collect`](Iterator::collect) joins several lists.
#[derive(Clone, Debug, Default)]
#[doc(alias("blocks", "descriptor list"))]
pub struct Pages {
    pub(super) regions: Vec<Region>,
    pub(super) extents: Vec<Extent>,
    bytes: usize,
}

/// Pages that follow each other in a region, which is given by its place in the list of regions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    region: usize,
    offset: usize,
    len: usize,
}

/// What a peer has to know of pages.
#[derive(Serialize, Deserialize)]
pub(super) struct RemotePages {
    pub regions: Vec<RemoteRegion>,
    extents: Vec<Extent>,
}

/// The bytes of one work request or one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub local_region: usize,
    pub local_offset: usize,
    pub remote_region: usize,
    pub remote_offset: usize,
    pub len: usize,
}

impl Segment {
    pub fn local(&self) -> Range<usize> {
        self.local_offset..self.local_offset + self.len
    }
}

impl Region {
    /// The pages with these `indexes`, when the region is divided into pages of `page_len` bytes.
    ///
    /// # Errors
    /// A page goes past the end of the region, or there are more than [`Pages::MAX`].
    pub fn pages(&self, page_len: usize, indexes: impl IntoIterator<Item = usize>) -> Result<Pages> {
        if page_len == 0 {
            return Err(Error::invalid("could not use pages of no bytes"));
        }
        let count = self.len() / page_len;
        self.list(indexes, |index| {
            if index >= count {
                let message =
                    format!("could not reach page {index}: the region has {count} of {page_len} bytes");
                return Err(Error::invalid(message));
            }
            Ok(index * page_len..(index + 1) * page_len)
        })
    }

    /// Pages of any sizes, each given as a range of bytes.
    ///
    /// # Errors
    /// As for [`pages`](Self::pages).
    pub fn ranges(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Pages> {
        self.list(ranges, |range| checked_range(&range, self.len()))
    }

    fn list<T>(
        &self,
        pages: impl IntoIterator<Item = T>,
        locate: impl Fn(T) -> Result<Range<usize>>,
    ) -> Result<Pages> {
        let mut list = Pages { regions: vec![self.clone()], ..Pages::default() };
        for (earlier, page) in pages.into_iter().enumerate() {
            check_count(earlier + 1)?;
            let range = locate(page)?;
            list.push(Extent { region: 0, offset: range.start, len: range.len() });
        }
        Ok(list)
    }
}

fn check_count(pages: usize) -> Result<()> {
    if pages > Pages::MAX {
        return Err(Error::invalid(format!("could not move more than {} pages at once", Pages::MAX))
            .with_remedy("larger pages, or several transfers"));
    }
    Ok(())
}

impl Pages {
    /// The most pages at one end of a transfer.
    pub const MAX: usize = 500_000;

    /// The size of all pages together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn push(&mut self, extent: Extent) {
        self.bytes = self.bytes.saturating_add(extent.len);
        match self.extents.last_mut() {
            _ if extent.len == 0 => {}
            Some(last) if (last.region, last.offset + last.len) == (extent.region, extent.offset) => {
                last.len += extent.len
            }
            _ => self.extents.push(extent),
        }
    }

    /// Checks that the pages can be one end of a transfer of this `engine`.
    pub(super) fn check_engine(&self, engine: u64) -> Result<()> {
        if self.regions.iter().any(|region| region.engine() != engine) {
            return Err(Error::invalid("could not use a region of another engine"));
        }
        check_count(self.extents.len())
    }

    pub(super) fn remote(&self) -> RemotePages {
        RemotePages {
            regions: self.regions.iter().map(Region::remote).collect(),
            extents: self.extents.clone(),
        }
    }

    /// Matches these pages with a peer's, which has `remote_adapters`. The segments of each local region are adjacent,
    /// since a batch has one region.
    pub(super) fn segments(&self, remote: &RemotePages, remote_adapters: usize) -> Result<Vec<Segment>> {
        let len_within_region = |extent: &Extent| {
            let region =
                remote.regions.get(extent.region).filter(|it| it.windows.len() == remote_adapters)?;
            (extent.offset.checked_add(extent.len)? <= region.len).then_some(extent.len)
        };
        let bytes =
            remote.extents.iter().try_fold(0, |sum: usize, it| sum.checked_add(len_within_region(it)?));
        if bytes != Some(self.bytes) {
            return Err(Error::invalid("could not match the pages with the peer's: the ticket is damaged"));
        }
        let mut segments = cut(&self.extents, &remote.extents);
        if !segments.is_sorted_by_key(|segment| segment.local_region) {
            segments.sort_by_key(|segment| segment.local_region);
        }
        Ok(segments)
    }
}

/// Cuts two lists of the same number of bytes wherever either has a boundary.
fn cut(local: &[Extent], remote: &[Extent]) -> Vec<Segment> {
    let mut segments = Vec::with_capacity(local.len().max(remote.len()));
    let mut remote = remote.iter().copied();
    let mut theirs = Extent { region: 0, offset: 0, len: 0 };
    for &(mut ours) in local {
        while ours.len > 0 {
            while theirs.len == 0 {
                theirs = remote.next().expect("both lists have the same number of bytes");
            }
            let len = ours.len.min(theirs.len).min(MAX_SEGMENT);
            segments.push(Segment {
                local_region: ours.region,
                local_offset: ours.offset,
                remote_region: theirs.region,
                remote_offset: theirs.offset,
                len,
            });
            for extent in [&mut ours, &mut theirs] {
                extent.offset += len;
                extent.len -= len;
            }
        }
    }
    segments
}

impl FromIterator<Pages> for Pages {
    fn from_iter<I: IntoIterator<Item = Pages>>(lists: I) -> Self {
        let mut joined = Self::default();
        let mut places = HashMap::new();
        for list in lists {
            let place = |region: Region| {
                *places.entry(region.id()).or_insert_with(|| {
                    joined.regions.push(region);
                    joined.regions.len() - 1
                })
            };
            let new_places = Vec::from_iter(list.regions.into_iter().map(place));
            for extent in list.extents {
                joined.push(Extent { region: new_places[extent.region], ..extent });
            }
        }
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_pair_the_nth_byte_of_one_list_with_that_of_the_other() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..200 {
            let total = random.usize(..60);
            let [local, remote] = [(); 2].map(|()| {
                let mut extents = Vec::new();
                let mut left = total;
                while left > 0 {
                    let len = random.usize(..=left.min(9));
                    extents.push(Extent { region: random.usize(..3), offset: random.usize(..100), len });
                    left -= len;
                }
                extents
            });
            let bytes = |extents: &[Extent]| {
                Vec::from_iter(
                    extents.iter().flat_map(|it| (0..it.len).map(|at| (it.region, it.offset + at))),
                )
            };
            let pair = |it: &Segment, at| {
                ((it.local_region, it.local_offset + at), (it.remote_region, it.remote_offset + at))
            };
            let segments = cut(&local, &remote);
            let paired = segments.iter().flat_map(|segment| (0..segment.len).map(|at| pair(segment, at)));
            assert!(paired.eq(bytes(&local).into_iter().zip(bytes(&remote))));
        }
    }
}
