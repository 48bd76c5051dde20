//! Checks of a node's settings, and of the path between its GPUs and its adapters.

use std::collections::BTreeSet;

use super::node::Node;
use crate::model::{Finding, Severity, human_size};
use crate::topology::parse_cpu_list;

/// With less locked memory than this, even the quick suite cannot register its buffers.
const MIN_LOCKED_MEMORY: u64 = 64 << 20;

pub fn check(node: &Node) -> Vec<Finding> {
    let mut findings = vec![locked_memory(node), governor(node), binding(node), iommu(node)];
    if !node.gpus.is_empty() {
        findings.extend([gpu_modules(node), access_control(node), doorbells(node)]);
    }
    findings.into_iter().flatten().chain(gpu_slots(node)).collect()
}

fn locked_memory(node: &Node) -> Option<Finding> {
    let live = node.live.as_ref()?;
    let limit = live.locked_memory?;
    let is_exempt = live.may_exceed_locked_memory;
    let exemption = if is_exempt { "; this process may exceed that, but a user's would not" } else { "" };
    let message = format!("locked memory is limited to {}{exemption}", human_size(limit));
    let remedy = "`ulimit -l unlimited`; under Slurm, also LimitMEMLOCK=infinity for slurmd";
    let severity = if limit < MIN_LOCKED_MEMORY && !is_exempt { Severity::Error } else { Severity::Warning };
    Some(Finding::new("locked-memory-limit", severity, message).remedy(remedy))
}

fn governor(node: &Node) -> Option<Finding> {
    let governor = node.governors.iter().find(|governor| *governor != "performance")?;
    let message = format!("the CPU governor is {governor}, which raises latency and lowers the message rate");
    Some(Finding::warning("cpu-governor", message).remedy("`cpupower frequency-set -g performance`"))
}

fn binding(node: &Node) -> Option<Finding> {
    let mut near_cpus = node.rails().map(|port| parse_cpu_list(&port.info.near_cpu_list));
    let is_far = node.live.is_some() && near_cpus.all(|near| node.host_info.is_far_from(&near));
    let port = node.rails().next().filter(|_| is_far)?;
    let message = format!("a rank is bound far from {port}, so its data crosses between sockets");
    let unbind = "leave it unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`";
    let remedy = format!("bind it to CPUs {}, or {unbind}", port.info.near_cpu_list);
    Some(Finding::warning("bound-far", message).remedy(remedy))
}

fn iommu(node: &Node) -> Option<Finding> {
    // Grace is meant to run with translation.
    if node.has_data_direct || node.gpus.iter().any(|gpu| gpu.is_coherent_gpu) {
        return None;
    }
    let (severity, harm) = match node.gpus.is_empty() {
        true => (Severity::Info, "can lower the rate"),
        false => (Severity::Warning, "slows or breaks GPUDirect"),
    };
    let message = format!("the IOMMU translates the devices' addresses, which {harm}");
    node.is_translated()
        .then(|| Finding::new("iommu-translates", severity, message).remedy("boot with iommu=pt"))
}

fn gpu_modules(node: &Node) -> Option<Finding> {
    if !node.has_module("nvidia") {
        let message = "there are GPUs, and the module nvidia is not loaded";
        return Some(
            Finding::error("gpu-driver-missing", message).remedy("`modprobe nvidia`, and read `dmesg`"),
        );
    }
    if node.is_dgx_spark() {
        let message = "a DGX Spark has no GPUDirect, since its GPU uses the host's memory";
        return Some(Finding::info("gpudirect-unsupported", message).remedy("--mem host or gpu-staged"));
    }
    let is_kernel_too_old = node.live.as_ref().is_some_and(|live| {
        let version = live.kernel.split(['.', '-']).take(2).filter_map(|part| part.parse::<u32>().ok());
        version.lt([5, 12])
    });
    let obstacle = match node.has_open_gpu_module {
        _ if node.has_module("nvidia_peermem") || node.has_module("nv_peer_mem") => return None,
        true if !is_kernel_too_old => {
            let message =
                "nvidia-peermem is not loaded, so GPUDirect works only in programs that use dma-buf";
            let remedy = "`modprobe nvidia-peermem`, if others need it";
            return Some(Finding::info("peermem-not-loaded", message).remedy(remedy));
        }
        true => "Linux 5.12",
        false => "NVIDIA's open kernel modules",
    };
    let message =
        format!("GPUDirect cannot work: nvidia-peermem is not loaded, and dma-buf needs {obstacle}");
    Some(
        Finding::error("gpudirect-broken", message)
            .remedy(format!("`modprobe nvidia-peermem`, or {obstacle}")),
    )
}

/// Most jobs do without it, so it is only noted.
fn doorbells(node: &Node) -> Option<Finding> {
    let message = "the GPUs' driver lacks PeerMappingOverride, so only root's kernels can ring an adapter's doorbell, \
                   as DeepEP, NVSHMEM and --post gpu do";
    let remedy = "`options nvidia NVreg_RegistryDwords=\"PeerMappingOverride=1;\"` in /etc/modprobe.d, and load the \
                  driver again; or let a host thread ring, with --doorbell host";
    (node.maps_doorbells == Some(false))
        .then(|| Finding::info("gpu-doorbell-unmapped", message).remedy(remedy))
}

/// ACS matters only at the switch ports between a GPU and a rail.
fn access_control(node: &Node) -> Option<Finding> {
    if node.has_data_direct {
        let message = "ACS was not checked, since Data Direct needs bits set that other servers need cleared";
        return Some(
            Finding::info("acs-unchecked", message)
                .remedy("rdma-core's `rdma_topo check`; do not turn ACS off"),
        );
    }
    let between =
        node.gpus.iter().flat_map(|gpu| node.rails().flat_map(|rail| gpu.ports_towards(&rail.card)));
    let between = Vec::from_iter(between);
    if between.iter().any(|port| port.redirects.is_none()) {
        let message = "ACS on the PCIe switches was not checked, since only root can read it";
        return Some(Finding::info("acs-unchecked", message).remedy("run this as root"));
    }
    let redirecting = between.iter().filter(|port| port.redirects == Some(true));
    let ports = Vec::from_iter(BTreeSet::from_iter(redirecting.map(|port| port.address.as_str())));
    let message =
        format!("ACS sends traffic between GPU and adapter through the CPU, at {}", ports.join(", "));
    let remedy = "turn ACS off in the BIOS, or `setpci -s ADDRESS ECAP_ACS+6.w=0`; a host of virtual machines needs it, with ATS";
    (!ports.is_empty()).then(|| Finding::warning("acs-redirects", message).remedy(remedy))
}

/// Checks the width of each GPU's PCIe link. Its speed says nothing, since an idle GPU lowers it.
fn gpu_slots(node: &Node) -> impl Iterator<Item = Finding> {
    node.gpus.iter().filter_map(|gpu| {
        let mut hops =
            gpu.uplink.hops.iter().filter_map(|hop| Some((hop.current.width, hop.missed()?.width)));
        let (width, most) = hops.find(|(width, most)| width < most)?;
        let message = format!("the GPU at {} has {width} PCIe lanes in place of {most}", gpu.address);
        Some(Finding::error("gpu-pcie-degraded", message).remedy("reseat the card and its riser"))
    })
}
