//! Slurm's `topology.conf`, of the tree or the block plugin.

use std::collections::BTreeMap;
use std::io::BufRead;

use super::fabric::Fabric;
use super::topology::Topology;
use crate::error::refuse;
use crate::{Error, Result, text};

pub fn is_start_of(start: &str) -> bool {
    let is_entry = |line: &str| line.starts_with("switchname") || line.starts_with("blockname");
    start.to_lowercase().lines().map(str::trim).any(is_entry)
}

pub fn read(text: impl BufRead) -> Result<Topology> {
    let mut file = File::default();
    let mut entry = (String::new(), 0);
    text::each_line(text, |line, number| {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        if entry.0.is_empty() {
            entry.1 = number;
        }
        entry.0 += line.strip_suffix('\\').unwrap_or(line);
        if line.ends_with('\\') {
            return Ok(());
        }
        file.add(&std::mem::take(&mut entry.0), entry.1).map_err(|error| error.at(entry.1))
    })?;
    file.add(&entry.0, entry.1).map_err(|error| error.at(entry.1))?;
    file.join_blocks()?;
    file.fabric.into_topology()
}

#[derive(Default)]
struct File {
    fabric: Fabric,
    blocks: Vec<String>,
    /// The block sizes in nodes, and the line that gave them.
    block_sizes: (Vec<usize>, u64),
}

impl File {
    fn add(&mut self, entry: &str, line: u64) -> Result<()> {
        // Slurm allows spaces around the sign.
        let entry = Vec::from_iter(entry.split('=').map(str::trim)).join("=");
        let mut fields = BTreeMap::new();
        for field in entry.split_whitespace() {
            let Some((key, value)) = field.split_once('=') else { refuse!("{field:?} is not KEY=VALUE") };
            if fields.insert(key.to_lowercase(), value.trim_matches('"')).is_some() {
                refuse!("{key:?} is given twice");
            }
        }
        fields.remove("linkspeed");
        let mut take = |key: &str| fields.remove(key);
        if let Some(name) = take("switchname") {
            self.fabric.add_lists(name, take("nodes").unwrap_or(""), take("switches").unwrap_or(""), line)?;
        } else if let Some(name) = take("blockname") {
            self.fabric.add_lists(name, take("nodes").unwrap_or(""), "", line)?;
            self.blocks.push(name.into());
        } else if let Some(sizes) = take("blocksizes") {
            let parsed = sizes.split(',').map(|size| size.parse().ok().filter(|&size| size > 0)).collect();
            let Some(parsed) = parsed else { refuse!("BlockSizes takes numbers above 0, not {sizes:?}") };
            self.block_sizes = (parsed, line);
        }
        match fields.keys().next() {
            Some(key) => {
                refuse!("{key:?} does not belong here: an entry has SwitchName, BlockName or BlockSizes")
            }
            None => Ok(()),
        }
    }

    /// Each size after the first joins consecutive blocks of the size before.
    fn join_blocks(&mut self) -> Result<()> {
        let (sizes, line) = &self.block_sizes;
        for step in sizes.windows(2) {
            if step[1] <= step[0] || !step[1].is_multiple_of(step[0]) {
                return Err(Error::new("each of BlockSizes must be a multiple of the one before").at(*line));
            }
            if self.blocks.len() > 1 {
                for (index, members) in std::mem::take(&mut self.blocks).chunks(step[1] / step[0]).enumerate()
                {
                    self.blocks.push(format!("block {index} of {} nodes", step[1]));
                    self.fabric.add(&self.blocks[index], Vec::new(), members.to_vec(), *line)?;
                }
            }
        }
        Ok(())
    }
}
