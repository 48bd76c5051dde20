//! A row of any kind as named settings and figures, for code that treats all kinds alike.

use serde::Serialize;
use serde_json::Value;

use super::{Field, Service, fields_of, plain};

#[derive(Clone)]
pub struct View(Value);

impl View {
    pub fn of(row: &impl Serialize) -> Self {
        Self(serde_json::to_value(row).expect("a row is plain data"))
    }

    /// `path` may lead into objects, as `latency_us/p50` does.
    pub fn get(&self, path: &str) -> Option<&Value> {
        path.split('/').try_fold(&self.0, |value, name| value.get(name)).filter(|value| !value.is_null())
    }

    pub fn figure(&self, path: &str) -> Option<f64> {
        self.get(path)?.as_f64()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.get(path).map(plain)
    }

    /// The settings that identify the row. A service level or traffic class of 0 is left out as the default.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let stated = Field::identifying().filter_map(|field| Some((field.path, self.text(field.path)?)));
        stated.filter(|(name, value)| !matches!((*name, &value[..]), ("sl" | "tclass", "0")))
    }

    pub fn uses_adapter(&self) -> bool {
        let link = self.get("link").and_then(Value::as_str);
        matches!(link, Some("infiniband" | "roce" | "soft-roce" | "unknown"))
    }

    pub(super) fn with_default_service(mut self, service: Service) -> Self {
        if self.uses_adapter()
            && let Value::Object(fields) = &mut self.0
        {
            fields_of(&service).into_iter().for_each(|(name, value)| _ = fields.entry(name).or_insert(value));
        }
        self
    }

    /// The one latency that stands for the row.
    pub fn typical_latency(&self) -> Option<f64> {
        self.figure("latency_us/p50").or_else(|| self.figure("latency_us/mean"))
    }
}
