//! Rails on made-up nodes, of kinds that the software cluster does not have.

use super::ports::{Fabric, Kind, PortInfo};
use super::*;
use crate::model::Device;
use crate::options::DeviceList;
use crate::topology::HostInfo;

fn infiniband(number: usize, subnet_manager_lid: u16) -> PortInfo {
    PortInfo {
        device: format!("mlx5_{number}"),
        number: 1,
        is_active: true,
        fabric: Fabric { subnet_manager_lid: Some(subnet_manager_lid), ..Fabric::default() },
        gbit_per_s: 400.0,
        pci_address: Some(format!("0000:{number:02}:00.0")),
        pci_depth: 5,
        ..PortInfo::default()
    }
}

fn beside_gpu(number: usize, subnet_manager_lid: u16) -> PortInfo {
    PortInfo { is_beside_gpu: true, pci_depth: 7, ..infiniband(number, subnet_manager_lid) }
}

fn roce(number: usize, gbit_per_s: f64) -> PortInfo {
    PortInfo { fabric: Fabric { kind: Kind::Roce, ..Fabric::default() }, gbit_per_s, ..infiniband(number, 0) }
}

fn node(gpus: usize, ports: impl IntoIterator<Item = PortInfo>) -> NodePorts {
    NodePorts { ports: ports.into_iter().collect(), gpus }
}

/// The numbers of the node's rails, with spaces between.
fn rails_of(gpus: usize, ports: impl IntoIterator<Item = PortInfo>) -> String {
    Vec::from_iter(node(gpus, ports).rails().iter().map(|port| &port.device["mlx5_".len()..])).join(" ")
}

#[test]
fn storage_is_left_out_by_its_fabric_or_by_its_slot() {
    assert_eq!(rails_of(2, [beside_gpu(0, 1), infiniband(1, 1), beside_gpu(2, 1)]), "0 2");
    assert_eq!(rails_of(2, [beside_gpu(0, 1), beside_gpu(1, 9), beside_gpu(2, 1)]), "0 2");
    assert_eq!(rails_of(0, [infiniband(0, 9), infiniband(1, 1), infiniband(2, 1)]), "1 2");
}

#[test]
fn rails_may_each_be_a_subnet() {
    assert_eq!(rails_of(3, [beside_gpu(0, 1), beside_gpu(1, 1), beside_gpu(2, 3)]), "0 1 2");
    assert_eq!(rails_of(0, [infiniband(0, 1), infiniband(1, 2)]), "0 1");
}

#[test]
fn a_rail_that_is_slow_or_has_lost_its_gpu_stays_a_rail() {
    let slow = PortInfo { gbit_per_s: 100.0, ..beside_gpu(1, 1) };
    let without_gpu = PortInfo { is_beside_gpu: false, ..beside_gpu(3, 1) };
    assert_eq!(rails_of(3, [beside_gpu(0, 1), slow, beside_gpu(2, 1), without_gpu]), "0 1 2 3");
}

#[test]
fn rate_counts_before_kind_and_before_a_lone_port_beside_a_gpu() {
    assert_eq!(rails_of(0, [PortInfo { gbit_per_s: 100.0, ..infiniband(0, 1) }, roce(1, 400.0)]), "1");
    assert_eq!(rails_of(0, [roce(0, 400.0), infiniband(1, 1)]), "1");
    assert_eq!(rails_of(0, [roce(0, 25.0), roce(1, 400.0)]), "1");
    assert_eq!(rails_of(1, [PortInfo { is_beside_gpu: true, ..roce(0, 25.0) }, infiniband(1, 1)]), "1");
}

#[test]
fn ports_that_reach_no_other_node_are_named_with_the_reason() {
    let iwarp =
        PortInfo { fabric: Fabric { kind: Kind::Unsupported, ..Fabric::default() }, ..roce(1, 800.0) };
    let management = PortInfo { manages_nvswitches: true, ..infiniband(0, 1) };
    let node = node(0, [management, iwarp, PortInfo { is_hidden: true, ..roce(2, 400.0) }, roce(3, 400.0)]);
    assert_eq!(
        node.describe_left_out(|_| false).unwrap(),
        "mlx5_0 (NVSwitch management); mlx5_1 (iWARP or another unsupported transport); \
         mlx5_2 (hidden from this network namespace)"
    );
}

/// Each pass as the ranks' devices, with `|` between passes. Each node has `ranks` ranks.
fn passes(nodes: &[NodePorts], ranks: usize, device: &str) -> String {
    let named: DeviceList = device.parse().unwrap_or_default();
    let node_of = Vec::from_iter((0..nodes.len() * ranks).map(|rank| rank / ranks));
    let inventory = |&node: &usize| Inventory { node: nodes[node].clone(), named: named.clone() };
    let host_info = |node: &usize| HostInfo::read(&format!("n{node}"), "/none".as_ref()).unwrap();
    let inventories = Vec::from_iter(node_of.iter().map(inventory));
    let hosts = Vec::from_iter(node_of.iter().map(host_info));
    let choices = Choices {
        map: &RailMap::new(&inventories, &hosts),
        nodes: &node_of,
        turns: &Vec::from_iter(0..node_of.len()),
        pairs: &super::super::pairing::pairs(&node_of),
    };
    let numbers = |pass: &Vec<_>| {
        let number = |device: &Option<Device>| device.as_ref().unwrap().name.replace("mlx5_", "");
        Vec::from_iter(pass.iter().map(number)).join(" ")
    };
    Vec::from_iter(choices.passes().iter().map(numbers)).join(" | ")
}

fn three_rails() -> NodePorts {
    node(3, (0..3).map(|number| beside_gpu(number, 1)))
}

#[test]
fn pairs_stay_on_one_rail_and_spread_over_them() {
    let nodes = [three_rails(), three_rails()];
    assert_eq!(passes(&nodes, 1, ""), "0 0");
    assert_eq!(passes(&nodes, 4, ""), "0 1 2 0 0 1 2 0");
    assert_eq!(passes(&nodes, 1, "all"), "0 0 | 1 1 | 2 2");
    assert_eq!(passes(&nodes, 2, "all"), "0 1 0 1 | 2 0 2 0");
    assert_eq!(passes(&nodes, 1, "mlx5_[0,2]"), "0 0 | 2 2");
    assert_eq!(passes(&nodes, 3, "mlx5_0,mlx5_2"), "0 2 0 0 2 0");
    assert_eq!(passes(&nodes, 1, "mlx5_0,mlx5_2"), "0 2", "one name for each rank is meant as it is typed");
}

#[test]
fn a_rail_is_its_place_when_a_missing_card_has_renumbered_the_others() {
    let renumbered = |(name, place)| PortInfo { device: format!("mlx5_{name}"), ..beside_gpu(place, 1) };
    let nodes = [three_rails(), node(3, [(0, 1), (1, 2)].map(renumbered))];
    assert_eq!(passes(&nodes, 1, "all"), "1 0 | 2 1");
}

#[test]
fn nodes_of_another_design_are_matched_in_order() {
    let nodes = [three_rails(), node(3, (5..8).map(|number| beside_gpu(number, 1)))];
    assert_eq!(passes(&nodes, 1, "all"), "0 5 | 1 6 | 2 7");
}

#[test]
fn a_pair_avoids_a_rail_whose_ends_are_on_different_fabrics() {
    let miscabled = node(3, [beside_gpu(0, 9), beside_gpu(1, 1), beside_gpu(2, 1)]);
    assert_eq!(passes(&[three_rails(), miscabled], 1, ""), "1 1");
}
