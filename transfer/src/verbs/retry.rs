//! How long a reliable queue pair waits for an acknowledgement, and how often it sends again.

use std::time::Duration;

use super::VerbsOptions;
use crate::{Error, QueuePairOptions, Result};

/// The range from which the timeout's exponent is chosen automatically: from perftest's default to NCCL's.
const DEFAULT_ACK_TIMEOUTS: std::ops::RangeInclusive<u8> = 14..=20;
const MAX_ACK_TIMEOUT: u8 = 31;
const MAX_RETRY_COUNT: u8 = 7;
/// With fewer retries, one burst of lost packets would end a run.
const MIN_DEFAULT_RETRY_COUNT: u8 = 2;
/// ConnectX firmware may wait about this long for an acknowledgement, however small the exponent is.
const FIRMWARE_MINIMUM: Duration = Duration::from_millis(540);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Retry {
    /// The timeout is 4.096 µs times 2 to this power. With 0 there is none.
    pub ack_timeout: u8,
    pub count: u8,
}

impl Retry {
    /// A queue pair's own settings win over its port's.
    pub(super) fn new(port: &VerbsOptions, pair: &QueuePairOptions) -> Result<Self> {
        let ack_timeout = pair.ack_timeout.or(port.ack_timeout);
        let count = pair.retry_count.or(port.retry_count);
        check("an ACK timeout", ack_timeout, MAX_ACK_TIMEOUT)?;
        check("a retry count", count, MAX_RETRY_COUNT)?;
        Ok(Self::within(pair.watch.timeout(), ack_timeout, count))
    }

    /// Fills in the largest values with which the adapter still gives up before `timeout`. That matters because only
    /// the adapter's error tells a silent peer from a slow one.
    fn within(timeout: Duration, ack_timeout: Option<u8>, count: Option<u8>) -> Self {
        let fits = |ack_timeout, count| Self { ack_timeout, count }.longest_wait() <= timeout;
        let ack_timeout = ack_timeout.unwrap_or_else(|| {
            let count = count.unwrap_or(MAX_RETRY_COUNT);
            let longest = DEFAULT_ACK_TIMEOUTS.rev().find(|&exponent| fits(exponent, count));
            longest.unwrap_or(*DEFAULT_ACK_TIMEOUTS.start())
        });
        let count = count.unwrap_or_else(|| {
            let most = (MIN_DEFAULT_RETRY_COUNT..=MAX_RETRY_COUNT).rfind(|&count| fits(ack_timeout, count));
            most.unwrap_or(MIN_DEFAULT_RETRY_COUNT)
        });
        Self { ack_timeout, count }
    }

    /// The InfiniBand specification lets an adapter take up to four times the nominal timeout for each attempt.
    fn longest_wait(self) -> Duration {
        let nominal = Duration::from_nanos(4096 << self.ack_timeout);
        (4 * nominal).max(FIRMWARE_MINIMUM) * (u32::from(self.count) + 1)
    }
}

fn check(setting: &str, value: Option<u8>, most: u8) -> Result<()> {
    match value {
        Some(value) if value > most => {
            Err(Error::invalid(format!("could not use {setting} of {value}: the most is {most}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(seconds: u64, ack_timeout: Option<u8>, count: Option<u8>) -> (u8, u8) {
        let retry = Retry::within(Duration::from_secs(seconds), ack_timeout, count);
        (retry.ack_timeout, retry.count)
    }

    #[test]
    fn patience_grows_with_the_timeout_and_ends_before_it() {
        assert_eq!(
            [2, 5, 30, 3600].map(|seconds| chosen(seconds, None, None)),
            [(14, 2), (15, 7), (17, 7), (20, 7)]
        );
        for timeout in (2..300).map(Duration::from_secs) {
            assert!(Retry::within(timeout, None, None).longest_wait() <= timeout);
        }
    }

    #[test]
    fn a_given_value_is_kept_and_the_other_fits_around_it() {
        assert_eq!(chosen(30, Some(18), None), (18, 5));
        assert_eq!(chosen(30, None, Some(1)), (19, 1));
        assert_eq!(chosen(1, Some(31), Some(7)), (31, 7));
    }

    #[test]
    fn a_queue_pair_overrides_its_port() {
        let port = VerbsOptions { ack_timeout: Some(20), retry_count: Some(6), ..Default::default() };
        let pair = |ack_timeout| QueuePairOptions { ack_timeout: Some(ack_timeout), ..Default::default() };
        assert_eq!(Retry::new(&port, &pair(10)).unwrap(), Retry { ack_timeout: 10, count: 6 });
        assert!(Retry::new(&port, &pair(32)).unwrap_err().to_string().contains("the most is 31"));
    }
}
