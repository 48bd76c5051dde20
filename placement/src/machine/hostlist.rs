//! Host names, and Slurm's lists of them, such as `gpu[01-04,07],login`.

use crate::{Error, Result};

/// The names in a list that has commas, spaces or line ends between them, and ranges in brackets.
///
/// # Errors
/// If a range is malformed, a name has odd characters, or there are more than 2²⁰ names.
#[doc(alias("hostlist", "nodelist"))]
pub fn expand_hosts(list: &str) -> Result<Vec<String>> {
    railgauge_hostlist::expand(list).map_err(|refusal| Error::new(refusal.to_string()))
}

pub fn check_name(name: &str) -> Result<()> {
    railgauge_hostlist::check_name(name).map_err(|refusal| Error::new(refusal.to_string()))
}

/// A key that sorts `node2` before `node10`.
pub fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
