//! One line for each row, which stands alone: it carries its hosts, adapters and command.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Document, FIELDS, RailRecord, Row, distinct, plain};

pub fn render(documents: &[Document]) -> String {
    if let [Document { placement: Some(placement), .. }] = documents {
        return super::placement::csv(placement);
    }
    let mut columns = Vec::from_iter(FIELDS.iter().filter(|field| field.column.is_some()));
    columns.sort_by_key(|field| field.column);
    let columns = &columns;
    let lines = documents.iter().flat_map(|document| {
        let is_partial = document.is_partial();
        document.results.iter().map(move |row| {
            let fields = with_context(document, is_partial, row);
            Vec::from_iter(columns.iter().map(|field| cell(fields.pointer(&format!("/{}", field.path)))))
        })
    });
    let titles = columns.iter().map(|field| field.flat_name()).collect();
    write(std::iter::once(titles).chain(lines))
}

pub fn write(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for line in lines {
        writer.write_record(&line).expect("memory takes any line");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any line")).expect("the cells are text")
}

/// The row's fields, and those that the document has for it.
fn with_context(document: &Document, is_partial: bool, row: &Row) -> Value {
    let mut fields = Value::Object(row.fields());
    fields["partial"] = is_partial.into();
    if let Ok(rails) = Vec::<RailRecord>::deserialize(&fields["rails"]) {
        fields["rails"] = rails.iter().map(|rail| format!("{}={}", rail.device, rail.figure())).collect();
    }
    let all = &document.environment.ranks;
    let ranks: Vec<_> = match row.tabular().ranks() {
        Some(ranks) => ranks.iter().filter_map(|&rank| all.get(rank)).collect(),
        None => all.iter().collect(),
    };
    let ranks = ranks.into_iter();
    let adapters = ranks.clone().filter_map(|rank| rank.adapter.as_ref());
    let with_port = |name: String| if name.contains(':') { name } else { name + ":1" };
    // A rank's record names only the first adapter that it used.
    let devices = match fields["devices"].as_array() {
        Some(devices) => joined(devices.iter().map(plain).map(with_port)),
        None => joined(adapters.clone().map(|adapter| format!("{}:{}", adapter.device, adapter.port))),
    };
    fields["devices"] = devices.into();
    fields["hosts"] = joined(ranks.clone().map(|rank| rank.host.clone())).into();
    fields["cpus"] = joined(row.tabular().cpus().iter().map(usize::to_string)).into();
    fields["firmware"] = joined(adapters.map(|adapter| adapter.firmware.clone())).into();
    fields["gpus"] = joined(ranks.filter_map(|rank| Some(rank.gpu.as_ref()?.name.clone()))).into();
    fields["command"] = document.environment.command.clone().into();
    fields["version"] = document.environment.version.clone().into();
    fields["schema"] = document.schema.into();
    fields["file"] = document.environment.file.clone().into();
    fields
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => as_text(text.clone()),
        Some(items @ Value::Array(_)) => as_text(plain(items)),
        Some(other) => other.to_string(),
    }
}

fn joined(values: impl Iterator<Item = String>) -> String {
    distinct(values).join(" ")
}

/// A spreadsheet would run a cell that starts like a formula.
pub fn as_text(text: String) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text }
}
