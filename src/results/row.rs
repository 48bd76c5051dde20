//! A row of any kind, and reading one back with nothing lost.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{OtherRow, PairRow};
use crate::coll::{CollRow, ModelRow};
use crate::gpu::GpuRow;
use crate::nicmem::NicmemRow;
use crate::report::Tabular;

/// Each kind has its own values of `test`, and the same names as the others for the same things.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Row {
    Pair(Box<PairRow>),
    Coll(Box<CollRow>),
    Model(Box<ModelRow>),
    Gpuio(Box<crate::gpuio::GpuioRow>),
    Nicmem(Box<NicmemRow>),
    Gpu(Box<GpuRow>),
    Scan(Box<crate::scan::ScanRow>),
    Doctor(Box<crate::doctor::DoctorRow>),
    Change(Box<crate::compare::Change>),
    Other(Box<OtherRow>),
    Extended(Box<ExtendedRow>),
}

/// A row with fields that its kind does not have: those of the whole job, or those that a later version wrote.
#[derive(Clone, Debug)]
pub struct ExtendedRow {
    row: Row,
    fields: Map<String, Value>,
}

impl Row {
    pub fn tabular(&self) -> &dyn Tabular {
        match self {
            Self::Pair(row) => &**row,
            Self::Coll(row) => &**row,
            Self::Model(row) => &**row,
            Self::Gpuio(row) => &**row,
            Self::Nicmem(row) => &**row,
            Self::Gpu(row) => &**row,
            Self::Scan(row) => &**row,
            Self::Doctor(row) => &**row,
            Self::Change(row) => &**row,
            Self::Other(row) => &**row,
            Self::Extended(extended) => extended.row.tabular(),
        }
    }

    pub fn with_fields(self, fields: Map<String, Value>) -> Self {
        if fields.is_empty() { self } else { Self::Extended(ExtendedRow { row: self, fields }.into()) }
    }

    /// Why a saved row of a known kind could not be read as one.
    pub fn defect(&self) -> Option<&str> {
        match self {
            Self::Other(row) => row.defect.as_deref(),
            _ => None,
        }
    }

    /// None for a kind that is not known, and for rows that were read from another tool's output.
    fn of_known_kind(saved: &Value) -> Option<serde_json::Result<Self>> {
        let has = |field: &str| saved.get(field).is_some();
        Some(match saved.get("test")?.as_str()? {
            _ if has("tool") => return None,
            "lat" | "bw" => Deserialize::deserialize(saved).map(Self::Pair),
            "coll" if has("modelled") || saved["link"] == "model" => {
                Deserialize::deserialize(saved).map(Self::Model)
            }
            "coll" => Deserialize::deserialize(saved).map(Self::Coll),
            "gpuio" => Deserialize::deserialize(saved).map(Self::Gpuio),
            "nicmem" => Deserialize::deserialize(saved).map(Self::Nicmem),
            "gpu" => Deserialize::deserialize(saved).map(Self::Gpu),
            // A row of an all-pairs CSV has neither of these.
            "scan" if has("op") || has("transport") => Deserialize::deserialize(saved).map(Self::Scan),
            "doctor" => Deserialize::deserialize(saved).map(Self::Doctor),
            "compare" => Deserialize::deserialize(saved).map(Self::Change),
            _ => return None,
        })
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = Value::Object(Map::deserialize(deserializer)?);
        let defect = match Self::of_known_kind(&saved) {
            Some(Ok(row)) => {
                let (known, mut rest) = (fields_of(&row), fields_of(&saved));
                rest.retain(|name, value| known.get(name) != Some(value));
                return Ok(row.with_fields(rest));
            }
            Some(Err(cause)) => Some(cause.to_string()),
            None => None,
        };
        let row = OtherRow::deserialize(saved).map_err(serde::de::Error::custom)?;
        Ok(Self::Other(OtherRow { defect, ..row }.into()))
    }
}

impl Serialize for ExtendedRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = fields_of(&self.row);
        all.extend(self.fields.clone());
        all.serialize(serializer)
    }
}

pub fn fields_of(object: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(object) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a row is plain data with named fields"),
    }
}
