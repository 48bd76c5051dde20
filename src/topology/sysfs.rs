//! Reading the kernel's small files. One that is missing or unreadable is simply not known.

use std::path::{Path, PathBuf};
use std::str::FromStr;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The file's first word, as in `16.0 GT/s PCIe`.
pub fn number<N: FromStr>(path: impl AsRef<Path>) -> Option<N> {
    text(path)?.split_whitespace().next()?.parse().ok()
}

/// Lists a folder with shorter names first, so that `mlx5_2` comes before `mlx5_10`.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names
}

pub fn adapter_folder(sysfs: &Path, device: &str) -> PathBuf {
    sysfs.join("class/infiniband").join(device)
}

pub fn port_folder(sysfs: &Path, device: &str, port: u8) -> PathBuf {
    adapter_folder(sysfs, device).join(format!("ports/{port}"))
}
