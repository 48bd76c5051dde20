//! `--nvme` against QEMU's controller under `vfio-pci`. `in_the_guest` boots once, and runs the ignored tests there.

mod command;
mod drives;
mod library;
#[path = "../../../gpuio/tests/session/script.rs"]
mod script;

use crate::harness::{Ended, run, shell, take_turn};

/// A shell line for the guest that runs the ignored tests that match `filter`. The kernels are compiled now, since
/// the guest would take minutes for that.
fn tests_in_guest(filter: &str, is_sanitized: bool) -> String {
    let (setting, launcher) = if is_sanitized { ("1", "yardsticks/thread-sanitizer") } else { ("", "") };
    let built = run(&format!("CPU_GPU_SANITIZE={setting} gpuio/tests/cpu/cpu-gpu printenv LD_LIBRARY_PATH"));
    let (kernels, program) = (built.expect(0, "").stdout.trim(), std::env::current_exe().unwrap());
    let arguments = format!("--ignored --test-threads 1 {filter}");
    format!("CPU_GPU=1 LD_LIBRARY_PATH='{kernels}' {launcher} '{}' {arguments}", program.display())
}

#[test]
fn in_the_guest() {
    let steps = [
        format!("rebind vfio-pci {}", drives::ALL.join(" ")),
        tests_in_guest("nvme:: --skip racing", false),
        tests_in_guest("nvme::library::racing", true),
    ];
    let (folder, _turn) = (crate::folder(), take_turn());
    let mut guest = shell("softroce-vm \"$@\"");
    guest.args(["guest", &steps.join(" && ")]).args(drives::qemu_options(folder.path()));
    guest.envs([("VM_IOMMU", "1"), ("VM_SECONDS", "1200")]).env("VM_OUT", folder.path());
    let Ended { status, stdout, stderr } = guest.spawn().unwrap().into();
    println!("{stdout}{stderr}");
    let passes = stdout.matches("test result: ok.").count();
    assert!(status == Some(0) && passes == 2 && !stdout.contains("ok. 0 passed"));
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
