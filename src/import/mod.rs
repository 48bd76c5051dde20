//! Reading a file of results, ours or another tool's, into documents.

mod all_pairs;
mod columns;
mod nccl;
mod osu;
mod perftest;
mod prefix;
mod text;

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use railgauge_transfer::Result;

use crate::model::{Document, Finding, Matrix, SCHEMA, UNFINISHED, human_size, invalid};

/// The format is detected from this many bytes at the start, since a launcher may print a lot first.
const HEAD: u64 = 16 << 20;
const MAX_DOCUMENT: u64 = 256 << 20;

/// What a file holds.
pub struct Imported {
    /// There are several if `report` joined them.
    pub documents: Vec<Document>,
    /// The figures of an all-pairs CSV, whose faults are still to be found.
    pub matrix: Option<Matrix>,
}

/// Reads a file in any known format. The path `-` is standard input.
pub fn read_results(path: &Path) -> Result<Imported> {
    let name = path.to_string_lossy();
    let imported = open(path).map_err(|cause| cause.to_string()).and_then(|source| parse(source, &name));
    let mut imported = imported.map_err(|cause| invalid(format!("could not read {name}: {cause}")))?;
    for document in &mut imported.documents {
        document.environment.file.get_or_insert(name.to_string());
    }
    Ok(imported)
}

fn open(path: &Path) -> std::io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) })
}

fn parse(source: impl Read, name: &str) -> Result<Imported, String> {
    let (mut rest, mut head) = (DecodeReaderBytesBuilder::new().strip_bom(true).build(source), Vec::new());
    rest.by_ref().take(HEAD).read_to_end(&mut head).map_err(|cause| cause.to_string())?;
    let start = String::from_utf8_lossy(&head).into_owned();
    let whole = Cursor::new(head).chain(rest);
    if start.trim().is_empty() {
        Err("it is empty".into())
    } else if start.contains("\"schema\"") && start.contains("\"results\"")
        || start.trim_start().starts_with('{')
    {
        Ok(Imported { documents: saved(whole)?, matrix: None })
    } else if text::is_log(&start) {
        Ok(Imported { documents: vec![text::read(BufReader::new(whole), name)?], matrix: None })
    } else if start.starts_with("test,op,")
        || start.trim_start_matches("# ").to_lowercase().starts_with("railgauge ")
    {
        Err("of Railgauge's formats only JSON holds the whole result: save it with --out FILE.json".into())
    } else {
        let (mut document, matrix) = all_pairs::read(whole).map_err(|cause| {
            format!("it is not Railgauge's JSON or a log of perftest, OSU or nccl-tests; as all-pairs CSV, {cause}")
        })?;
        if start.lines().next().is_some_and(|title| title.contains(UNFINISHED)) {
            document.partial = true;
            document.findings.push(Finding::error("unfinished", UNFINISHED));
        }
        Ok(Imported { documents: vec![document], matrix: Some(matrix) })
    }
}

/// Reads a saved document, skipping a launcher's output before and after it, and its line prefixes.
fn saved(source: impl Read) -> Result<Vec<Document>, String> {
    let mut bytes = Vec::new();
    source.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > MAX_DOCUMENT {
        return Err(format!("a document is at most {}", human_size(MAX_DOCUMENT)));
    }
    let (mut json, mut has_begun) = (String::new(), false);
    for line in String::from_utf8_lossy(&bytes).lines() {
        let line = prefix::split(line).1;
        has_begun |= line.starts_with('{');
        // Lines keep their numbers, for the errors.
        json.extend([if has_begun { line } else { "" }, "\n"]);
    }
    let value: serde_json::Value = serde_json::Deserializer::from_str(&json)
        .into_iter()
        .next()
        .ok_or("it holds no document")?
        .map_err(|cause| format!("its JSON is broken or cut off: {cause}"))?;
    match value.get("schema") {
        Some(schema) if schema == SCHEMA => {}
        Some(schema) => {
            return Err(format!("it has schema {schema}, and this version of Railgauge reads {SCHEMA}"));
        }
        None => return Err("it is JSON, but has no `schema` as Railgauge's results do".into()),
    }
    let documents = serde_json::from_value::<Document>(value).map_err(|cause| cause.to_string())?.split();
    let is_whole = |document: &Document| document.placement.as_ref().is_none_or(|it| it.is_consistent());
    documents.iter().all(is_whole).then_some(documents).ok_or("its placement's lists do not agree".into())
}
