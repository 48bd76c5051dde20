//! JSON events, in an array or one after another.

use std::fmt;
use std::io::BufRead;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::collective::{Call, Collective};
use super::{TrafficBuilder, amount};
use crate::error::refuse;
use crate::{Result, text};

pub fn read(text: impl BufRead, traffic: &mut TrafficBuilder) -> Result<()> {
    let mut json = serde_json::Deserializer::from_reader(text);
    while let Err(more) = json.end() {
        if more.is_io() {
            return Err(text::json_error(more));
        }
        Events(traffic).deserialize(&mut json).map_err(text::json_error)?;
    }
    Ok(())
}

/// One event of a trace. Other fields, such as a time, are ignored.
#[derive(Deserialize)]
struct Event {
    src: Option<f64>,
    dst: Option<f64>,
    bytes: Option<f64>,
    messages: Option<f64>,
    collective: Option<String>,
    op: Option<String>,
    group: Option<Vec<f64>>,
    root: Option<f64>,
    rank: Option<f64>,
}

impl Event {
    fn add_to(self, traffic: &mut TrafficBuilder) -> Result<()> {
        if let (Some(source), Some(destination), Some(bytes)) = (self.src, self.dst, self.bytes) {
            let (source, destination) = (traffic.rank(source)?, traffic.rank(destination)?);
            let messages = amount(self.messages.unwrap_or(1.0), "messages")?;
            return traffic.add(source, destination, amount(bytes, "bytes")?, messages);
        }
        let (Some(name), Some(group)) = (self.collective.or(self.op), self.group) else {
            refuse!("an event needs `src`, `dst` and `bytes`, or `collective`, `group` and `bytes`");
        };
        let collective = name.parse()?;
        let Some(bytes) = self.bytes.or((collective == Collective::Barrier).then_some(0.0)) else {
            refuse!("the {name} has no `bytes`");
        };
        let place = |rank: f64| match group.iter().position(|&member| member == rank) {
            Some(place) => Ok(place),
            None => refuse!("rank {rank} is not in the group of its {name}"),
        };
        let (root, logger) = (self.root.map(place).transpose()?, self.rank.map(place).transpose()?);
        let mut group = group.iter().map(|&rank| traffic.rank(rank)).collect::<Result<Vec<_>>>()?;
        group.rotate_left(root.unwrap_or(0));
        traffic.call(Call { collective, group, is_logged_by_each: logger.is_some() }, bytes)
    }
}

/// Adds each event while it is being parsed, so that a whole array is never in memory, and an error gets its line
/// number.
struct Events<'a>(&'a mut TrafficBuilder);

impl<'de> DeserializeSeed<'de> for Events<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Events<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an event such as {\"src\": 0, \"dst\": 1, \"bytes\": 4096}, or an array of them")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while events.next_element_seed(Events(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        Event::deserialize(MapAccessDeserializer::new(fields))?.add_to(self.0).map_err(de::Error::custom)
    }
}
