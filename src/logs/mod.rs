//! Reading a file of results, ours or another tool's, into documents.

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
use railgauge_transfer::{Error, ErrorKind, Result};

use crate::results::{Document, Finding, SCHEMA, Severity, UNFINISHED, human_size};
use crate::scan::{self, Tolerance};

/// The format is told from so much of the start, since a launcher may say a lot first.
const HEAD: u64 = 16 << 20;
const LONGEST_DOCUMENT: u64 = 256 << 20;

/// `-` is standard input. A file holds several documents if `report` joined them.
pub fn read(path: &Path, tolerance: Tolerance) -> Result<Vec<Document>> {
    let name = path.to_string_lossy();
    let documents = open(path).map_err(|cause| cause.to_string()).and_then(|it| parse(it, &name, tolerance));
    let mut documents = documents
        .map_err(|cause| Error::new(ErrorKind::InvalidInput, format!("could not read {name}: {cause}")))?;
    documents.iter_mut().for_each(|document| _ = document.environment.file.get_or_insert(name.to_string()));
    Ok(documents)
}

fn open(path: &Path) -> std::io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) })
}

fn parse(source: impl Read, name: &str, tolerance: Tolerance) -> Result<Vec<Document>, String> {
    let (mut rest, mut head) = (DecodeReaderBytesBuilder::new().strip_bom(true).build(source), Vec::new());
    rest.by_ref().take(HEAD).read_to_end(&mut head).map_err(|cause| cause.to_string())?;
    let start = String::from_utf8_lossy(&head).into_owned();
    let whole = Cursor::new(head).chain(rest);
    if start.trim().is_empty() {
        Err("it is empty".into())
    } else if start.contains("\"schema\"") && start.contains("\"results\"")
        || start.trim_start().starts_with('{')
    {
        saved(whole)
    } else if text::is_log(&start) {
        text::read(BufReader::new(whole), name).map(|document| vec![document])
    } else if start.starts_with("test,op,")
        || start.trim_start_matches("# ").to_lowercase().starts_with("railgauge ")
    {
        Err("of Railgauge's formats only JSON holds the whole result: save it with --out FILE.json".into())
    } else {
        let mut document = scan::read_all_pairs(whole, tolerance).map_err(|cause| {
            format!("it is not Railgauge's JSON or a log of perftest, OSU or nccl-tests; as all-pairs CSV, {cause}")
        })?;
        if start.lines().next().is_some_and(|title| title.contains(UNFINISHED)) {
            document.partial = true;
            document.findings.push(Finding::new(Severity::Error, UNFINISHED));
        }
        Ok(vec![document])
    }
}

/// A launcher's words before and after the document, and its prefixes, are passed over.
fn saved(source: impl Read) -> Result<Vec<Document>, String> {
    let mut bytes = Vec::new();
    source.take(LONGEST_DOCUMENT + 1).read_to_end(&mut bytes).map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > LONGEST_DOCUMENT {
        return Err(format!("a document is at most {}", human_size(LONGEST_DOCUMENT)));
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
    let mut documents = serde_json::from_value::<Document>(value).map_err(|cause| cause.to_string())?.split();
    documents.iter_mut().for_each(warn_of_defects);
    let is_whole = |document: &Document| document.placement.as_ref().is_none_or(|it| it.is_consistent());
    if documents.iter().all(is_whole) {
        Ok(documents)
    } else {
        Err("its placement's lists do not agree".into())
    }
}

fn warn_of_defects(document: &mut Document) {
    let mut defects =
        document.results.iter().enumerate().filter_map(|(index, row)| Some((index, row.defect()?)));
    let Some((index, cause)) = defects.next() else { return };
    let message = format!(
        "rows that do not fit their `test` are shown with the fields that they have: {}, such as row {} ({cause})",
        1 + defects.count(),
        index + 1
    );
    let finding = Finding::new(Severity::Warning, message);
    if !document.findings.contains(&finding) {
        document.findings.push(finding);
    }
}
