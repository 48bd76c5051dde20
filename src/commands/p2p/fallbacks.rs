//! Where a row could not run as it was planned, because of what its queue pairs turned out to do.

use serde::{Deserialize, Serialize};

use super::StreamReport;
use crate::model::Finding;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Fallbacks {
    /// Writes carried an immediate, since their last byte might have landed before the rest.
    pub immediate: bool,
    /// Messages were not inline, although they were small enough.
    pub no_inline: bool,
}

impl Fallbacks {
    /// The fallbacks that any of the streams took.
    pub fn of<'a>(streams: impl Iterator<Item = &'a StreamReport> + Clone) -> Self {
        let any = |has: fn(&Self) -> bool| streams.clone().any(|report| has(&report.fallbacks));
        Self { immediate: any(|stream| stream.immediate), no_inline: any(|stream| stream.no_inline) }
    }

    /// The findings name no row, so that each is reported once.
    pub fn findings(self) -> impl Iterator<Item = Finding> {
        let immediate = self.immediate.then(|| {
            let message = "the adapter does not promise that a write's last byte lands last, so the latency of writes \
                           is that of writes with an immediate, a little more than ib_write_lat shows";
            Finding::info("immediate-used", message)
        });
        let no_inline = self.no_inline.then(|| {
            let message = "in some rows the adapter had no room for inline data, which slows small messages";
            Finding::warning("inline-unavailable", message)
                .remedy("a smaller --depth or --inline; `inline` is false in those rows")
        });
        immediate.into_iter().chain(no_inline)
    }
}
