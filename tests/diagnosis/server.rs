//! The sysfs tree of a healthy server: two adapters, and a GPU on one PCIe switch with the first.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

pub const PORT: &str = "class/infiniband/ref0/ports/1";
pub const CARD: &str = "class/infiniband/ref0/device";
pub const GPU: &str = "bus/pci/devices/0000:14:00.0";
const SWITCH: &str = "devices/pci0000:10/0000:10:01.0/0000:11:00.0";

pub struct Server(tempfile::TempDir);

impl Server {
    pub fn empty() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir_all(server.path("devices/system/cpu")).unwrap();
        server
    }

    pub fn healthy() -> Self {
        let server = Self::empty();
        for (folder, link) in [
            (format!("{SWITCH}/0000:12:00.0/0000:13:00.0"), CARD),
            (format!("{SWITCH}/0000:12:01.0/0000:14:00.0"), GPU),
            ("devices/pci0000:20/0000:20:01.0/0000:21:00.0".into(), "class/infiniband/ref1/device"),
        ] {
            let functions = PathBuf::from(&folder);
            for function in functions.ancestors().take_while(|it| it.components().count() > 2) {
                let lanes = "current_link_speed=16.0 GT/s PCIe;max_link_speed=16.0 GT/s PCIe;current_link_width=16;max_link_width=16";
                server
                    .set(function.to_str().unwrap(), lanes)
                    .write(&format!("{}/config", function.display()), &[0; 4096]);
            }
            server.link(link, &folder);
            server.set(link, "local_cpulist=0-1023;numa_node=0;iommu_group/type=identity");
        }
        for adapter in ["class/infiniband/ref0", "class/infiniband/ref1"] {
            server.set(adapter, "fw_ver=20.39.1002;board_id=MT_1;device/vendor=0x15b3;device/device=0x101b");
            let port = "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=InfiniBand;rate=200 Gb/sec (4X HDR);counters/symbol_error=0";
            server.set(&format!("{adapter}/ports/1"), port);
        }
        server.set(GPU, "vendor=0x10de;class=0x030200");
        server.set("module", "nvidia/version=550.54;nvidia/taint=OE;nvidia_peermem/version=550.54");
        server.set("devices/system/cpu", "cpu0/cpufreq/scaling_governor=performance");
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn link(&self, name: &str, target: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(self.path(target), self.path(name)).unwrap();
    }

    /// What `doctor` calls the node.
    pub fn name(&self) -> String {
        self.0.path().file_name().unwrap().to_string_lossy().into_owned()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    /// `files` are `name=text`, with semicolons between. One with no text is removed.
    pub fn set(&self, folder: &str, files: &str) -> &Self {
        for file in files.split(';') {
            match file.split_once('=') {
                Some((name, text)) => {
                    _ = self.write(&format!("{folder}/{name}"), format!("{text}\n").as_bytes())
                }
                None => std::fs::remove_dir_all(self.path(folder).join(file)).unwrap(),
            }
        }
        self
    }

    pub fn flag(&self) -> String {
        format!("--sysfs {}", self.0.path().display())
    }
}
