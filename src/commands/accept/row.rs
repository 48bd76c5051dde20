//! A row of `accept`: one port under one kind of load.

use serde::{Deserialize, Serialize};

use crate::model::{Cell, Group, Link, Posting, Tabular, or_dash, significant};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AcceptRow {
    /// `alone`, or `together` where all rails of a node ran at once.
    pub variant: String,
    pub mem: String,
    pub bytes: usize,
    pub node: String,
    pub device: Option<String>,
    pub link: Link,
    /// The rank that drives the port.
    pub rank: [usize; 1],
    /// The lower of its two rates.
    pub gbit_per_s: f32,
    pub send_gbit_per_s: f32,
    pub receive_gbit_per_s: f32,
    pub ceiling_gbit_per_s: Option<f64>,
    pub ceiling_percent: Option<f64>,
    /// The median round trip of a small read.
    pub p50_us: Option<f32>,
    pub blamed: bool,
    #[serde(flatten)]
    pub posting: Posting,
}

impl Tabular for AcceptRow {
    fn heading(&self) -> String {
        let mem = if self.mem.starts_with("gpu") { "GPU" } else { "host" };
        let load = if self.variant == "alone" { "one rail at a time" } else { "all rails at once" };
        let parts = Vec::from_iter([self.link.name().into()].into_iter().chain(self.posting.words()));
        format!("each port's best writes from {mem} memory, {load} ({})", parts.join(", "))
    }

    fn cells(&self) -> Vec<Cell> {
        let name = self.device.as_ref().map_or(self.node.clone(), |device| format!("{}:{device}", self.node));
        vec![
            Cell::new("port", 24, name),
            Cell::new("send Gb/s", 9, significant(self.send_gbit_per_s)),
            Cell::new("receive Gb/s", 9, significant(self.receive_gbit_per_s)),
            Cell::new(
                "of ceiling",
                10,
                self.ceiling_percent.map_or("unknown".into(), |percent| format!("{percent:.1}%")),
            ),
            Cell::new("read µs", 9, or_dash(self.p50_us.map(significant))),
            Cell::new("blamed", 6, if self.blamed { "yes" } else { "-" }),
        ]
    }

    fn group(&self) -> Option<Group> {
        Some(Group { name: self.device.clone().unwrap_or_default(), stands_out: self.blamed })
    }

    fn ranks(&self) -> Option<&[usize]> {
        Some(&self.rank)
    }
}
