//! Finding a drive in sysfs. Nothing here changes a device or its driver.

use std::fs;
use std::path::{Path, PathBuf};

use railgauge_transfer::{Error, ErrorKind, Result};

use crate::store::invalid;

const DEVICES: &str = "/sys/bus/pci/devices";
/// The class code of an NVMe I/O controller.
const NVME_CLASS: &str = "0x010802";

/// An NVMe controller that is bound to `vfio-pci`.
#[derive(Debug)]
pub struct Function {
    pub address: String,
    pub iommu_group: String,
}

pub fn find_all(addresses: &[impl AsRef<str>]) -> Result<Vec<Function>> {
    let mut complete = Vec::new();
    for text in addresses.iter().map(AsRef::as_ref) {
        let address = normalise(text).ok_or_else(|| {
            invalid(format!("`{text}` is not a PCI address such as 0000:5e:00.0")).with_remedy(LIST_DRIVES)
        })?;
        if complete.contains(&address) {
            return Err(invalid(format!("could not open the drive {address}: it is named twice")));
        }
        complete.push(address);
    }
    complete.into_iter().map(find).collect()
}

const LIST_DRIVES: &str = "`lspci -D -d ::0108` lists the drives";

/// The address as sysfs spells it. The domain may be left out, as `lspci` does.
fn normalise(text: &str) -> Option<String> {
    let number = |digits: &str, most: u32| {
        let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u32::from_str_radix(digits, 16).ok().filter(|&number| is_plain && number <= most)
    };
    let (rest, function) = text.trim().split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    Some(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        number(domain, u32::MAX)?,
        number(bus, 0xff)?,
        number(device, 0x1f)?,
        number(function, 7)?
    ))
}

fn find(address: String) -> Result<Function> {
    let folder = Path::new(DEVICES).join(&address);
    let message = |cause: &str| format!("could not open the drive {address}: {cause}");
    let unavailable = |cause: &str| Error::new(ErrorKind::Unavailable, message(cause));
    let Ok(class) = fs::read_to_string(folder.join("class")) else {
        return Err(unavailable("this host has no such PCI device").with_remedy(LIST_DRIVES));
    };
    if class.trim() != NVME_CLASS {
        return Err(invalid(message("it is not an NVMe controller")).with_remedy(LIST_DRIVES));
    }
    let Some(iommu_group) = link_name(folder.join("iommu_group")) else {
        return Err(unavailable("it is behind no IOMMU")
            .with_remedy("turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt`"));
    };
    let state = match link_name(folder.join("driver")).as_deref() {
        Some("vfio-pci") => return Ok(Function { address, iommu_group }),
        Some(other) => format!("it is bound to {other}, not to vfio-pci"),
        None => "it is not bound to vfio-pci".into(),
    };
    Err(unavailable(&state).with_remedy(format!(
        "see that nothing is mounted from it, then `driverctl --nosave set-override {address} vfio-pci`"
    )))
}

fn link_name(link: PathBuf) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::normalise;

    #[test]
    fn an_address_is_completed_or_refused() {
        for (text, address) in [("5E:00.0", "0000:5e:00.0"), ("10000:1:1f.7", "10000:01:1f.7")] {
            assert_eq!(normalise(text).as_deref(), Some(address));
        }
        for text in
            ["", "/dev/nvme0n1", "5e:00", "5e:20.0", "5e:00.8", "0:0:5e:00.0", "../5e:00.0", "+5:00.0"]
        {
            assert_eq!(normalise(text), None, "{text}");
        }
    }
}
