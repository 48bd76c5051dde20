//! Stores by themselves, which need no GPU.

use std::fs;
use std::path::PathBuf;

use railgauge_gpuio::{FileOptions, SessionOptions, Store};
use tempfile::TempDir;

use crate::assert_refused;
use crate::script::Random;

/// Files in a folder of their own, on a file system that is on a drive.
pub struct Files {
    pub paths: Vec<PathBuf>,
    folder: TempDir,
}

pub const STRIPE: usize = 8192;

impl Files {
    pub fn named(count: usize) -> Self {
        let place = std::env::current_exe().unwrap().with_file_name("");
        let folder = tempfile::tempdir_in(place).unwrap();
        Self { paths: (0..count).map(|nth| folder.path().join(format!("part {nth}"))).collect(), folder }
    }

    /// With at least `len` random bytes, which are returned too.
    pub fn filled(count: usize, len: usize) -> (Self, Vec<u8>) {
        let (files, bytes) = (Self::named(count), Random(7).bytes(len.next_multiple_of(count * STRIPE)));
        for (nth, path) in files.paths.iter().enumerate() {
            let stripes = bytes.chunks(STRIPE).skip(nth).step_by(count);
            fs::write(path, stripes.collect::<Vec<_>>().concat()).unwrap();
        }
        (files, bytes)
    }

    pub fn open(&self, overwrite: bool, proxies: usize) -> Store {
        let mut options = FileOptions::default();
        (options.overwrite, options.stripe, options.proxies, options.depth) =
            (overwrite, STRIPE as u64, proxies, 5);
        Store::open(&self.paths, &options).unwrap()
    }

    /// What the files hold, read without the library.
    pub fn contents(&self) -> Vec<u8> {
        let parts: Vec<_> = self.paths.iter().map(|path| fs::read(path).unwrap()).collect();
        let stripe = |nth: usize| &parts[nth % parts.len()][nth / parts.len() * STRIPE..][..STRIPE];
        (0..parts.len() * parts[0].len() / STRIPE).flat_map(stripe).copied().collect()
    }
}

#[test]
fn the_host_reads_and_writes_across_stripes() {
    let (files, mut reference) = Files::filled(3, 5 << 20);
    let (mut store, fresh) = (files.open(true, 1), Random(1).bytes(3 << 20));
    assert_eq!(store.len(), reference.len() as u64);
    store.write(4096, &fresh).and_then(|()| store.flush()).unwrap();
    reference[4096..][..fresh.len()].copy_from_slice(&fresh);
    assert!(files.contents() == reference);

    let mut read = vec![0; 4 << 20];
    store.read(12288, &mut read).unwrap();
    assert!(read == reference[12288..][..read.len()]);
    store.read_each(&[4 << 20, 4096], &mut read[..16384]).unwrap();
    assert!(read[..16384] == [&reference[4 << 20..][..8192], &reference[4096..][..8192]].concat());
    assert_refused(store.read(store.len(), &mut read[..4096]), "could not reach bytes");
    assert_refused(store.read_each(&[0, 0, 0], &mut read[..4096]), "into 3 parts");
}

#[test]
fn what_exists_is_not_written_unasked() {
    let (files, reference) = Files::filled(2, 1);
    assert_refused(files.open(false, 1).write(0, &[0; 4096]), "opened for reading");
    let paths = [files.folder.path().join("new"), files.paths[1].clone()];
    assert_refused(Store::create(&paths, 1 << 20, &FileOptions::default()), "part 1: File exists");
    assert!(files.contents() == reference && !paths[0].exists());
}

#[test]
fn new_files_are_zeros_and_as_large_as_asked() {
    let files = Files::named(3);
    let mut store = Store::create(&files.paths, 1_000_000, &FileOptions::default()).unwrap();
    assert_eq!(store.len(), 3 * 6 * 65536);
    let mut bytes = vec![1; store.len() as usize];
    store.read(0, &mut bytes).unwrap();
    assert!(store.is_writable() && bytes.iter().all(|&byte| byte == 0));
}

#[test]
fn a_path_that_cannot_be_a_store_is_refused_by_name() {
    let (files, _) = Files::filled(1, 1);
    let (folder, file, options) = (files.folder.path(), &files.paths[0], FileOptions::default());
    let [link, empty, pipe] = ["link", "empty", "pipe"].map(|name| folder.join(name));
    fs::hard_link(file, &link).and_then(|()| fs::write(&empty, "")).unwrap();
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut small_stripes = options.clone();
    small_stripes.stripe = 4096;
    assert_refused(Store::open(&[file, &link], &small_stripes), "link: it is named twice");
    assert_refused(Store::open(&[file, &link], &options), "it has 8192 bytes, and needs at least 65536");
    assert_refused(Store::open(&[empty], &options), "empty: it has 0 bytes");
    assert_refused(Store::open(&[pipe], &options), "neither a file nor a block device");
    assert_refused(Store::open(&[folder.join("gone")], &options), "gone: No such file");
    assert_refused(Store::open(&[] as &[PathBuf], &options), "no files");
    assert_refused(Store::create(&[folder.join("huge")], u64::MAX, &options), "could not make a store of");
}

#[test]
fn settings_are_rounded_or_refused() {
    let settled = |line, shape| crate::options(line, shape).settled();
    let SessionOptions { capacity, ways, queues, .. } = settled(512, [37, 16, 32, 2]).unwrap();
    assert_eq!([capacity, ways, queues], [32 * 512, 16, 2]);
    assert_eq!(settled(512, [3, 16, 32, 2]).unwrap().ways, 3);
    assert_refused(settled(1000, [8, 2, 1, 1]), "power of two");
    assert_refused(settled(0, [8, 2, 1, 1]), "power of two");
    assert_refused(settled(512, [0, 2, 1, 1]), "0 bytes are 0 of 512");
    assert_refused(settled(512, [8, 33, 1, 1]), "1 to 32 ways");
    assert_refused(settled(512, [8, 2, 0, 1]), "1 to 256 queues");
    assert_refused(settled(512, [8, 2, 1, 65536]), "1 to 65535 deep");
}

#[test]
fn a_store_shows_its_size_and_a_missing_file_its_cause() {
    use std::error::Error as _;

    let files = Files::named(1);
    let error = Store::open(&files.paths, &FileOptions::default()).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(source.kind(), std::io::ErrorKind::NotFound);

    let store = Store::create(&files.paths, 8192, &FileOptions::default()).unwrap();
    assert!(format!("{store:?}").starts_with("Store { len: 8192,"), "{store:?}");
}
