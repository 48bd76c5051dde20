//! `--nvme` against QEMU's controller under `vfio-pci`. `in_the_guest` boots once, and runs the ignored tests there.

mod command;
mod drives;
mod library;
#[path = "../../../gpuio/tests/session/script.rs"]
mod script;

use crate::harness::{Ended, run, shell, take_turn};

#[test]
fn in_the_guest() {
    // The kernels are compiled here, which the guest would take minutes for.
    let kernels =
        run("gpuio/tests/cpu/cpu-gpu printenv LD_LIBRARY_PATH").expect(0, "").stdout.trim().to_owned();
    let (folder, _turn) = (crate::folder(), take_turn());
    let filter = std::env::var("NVME_TESTS").unwrap_or("nvme::".into());
    let tests = format!(
        "rebind vfio-pci {} && CPU_GPU=1 LD_LIBRARY_PATH='{kernels}' '{}' --ignored --test-threads 1 {filter}",
        drives::ALL.join(" "),
        std::env::current_exe().unwrap().display()
    );
    let mut guest = shell("softroce-vm \"$@\"");
    guest.args(["guest", &tests]).args(drives::qemu_options(folder.path()));
    guest.envs([("VM_IOMMU", "1"), ("VM_SECONDS", "1200")]).env("VM_OUT", folder.path());
    let Ended { status, stdout, stderr } = guest.spawn().unwrap().into();
    println!("{stdout}{stderr}");
    assert!(status == Some(0) && stdout.contains("test result: ok.") && !stdout.contains("ok. 0 passed"));
}

#[test]
fn what_can_be_no_drive_is_refused_before_any_is_opened() {
    for (arguments, status, cause) in [
        ("random --nvme /dev/nvme0n1", 2, "is not a PCI address"),
        ("random --nvme ffff:ff:1f.7,FFFF:ff:1f.7", 2, "named twice"),
        ("random --nvme ffff:ff:1f.7 --overwrite --staged", 1, "no such PCI device"),
        ("random --nvme ffff:ff:1f.7 --op write", 2, "--overwrite"),
        ("bfs --scale 4 --nvme ffff:ff:1f.7", 2, "--overwrite"),
        ("random --nvme ffff:ff:1f.7 --file \"$D\"", 2, "cannot be used with"),
        ("random --nvme ffff:ff:1f.7 --remote", 2, "cannot be used with"),
        ("random --nvme ffff:ff:1f.7 --proxies 2", 2, "cannot be used with"),
    ] {
        run(&crate::line(&crate::folder(), "", arguments)).expect(status, cause);
    }
}
