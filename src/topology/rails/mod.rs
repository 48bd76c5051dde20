//! Rails. A rail is the adapter that has the same place in each node, on the same fabric.
//!
//! Each rank reads its [ports] and gives them [roles]. Rank 0 matches the nodes' ports in a [map], and from that
//! makes the [choice] of each rank's adapter.

mod choice;
mod map;
mod ports;
mod roles;
#[cfg(test)]
mod tests;

pub use self::choice::{Choices, CollectiveRails};
pub use self::map::{Inventory, RailMap, left_out_note};
pub use self::ports::{Kind, NodePorts, PortInfo, gpu_folders};
pub use self::roles::Role;
