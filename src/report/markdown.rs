//! The tables as Markdown.

use tabled::builder::Builder;
use tabled::settings::{Alignment, Style};

use super::{grid, table};
use crate::results::{Document, spelled};

pub fn render(document: &Document) -> String {
    let environment = &document.environment;
    let mut text = format!(
        "# Railgauge {}, {}\n\nCommand: {}\n\n",
        environment.version,
        environment.started,
        literal(&environment.command)
    );
    for (rank, record) in environment.ranks.iter().enumerate() {
        text += &format!("- Rank {rank}: {}\n", literal(&table::describe_rank(record)));
    }
    if !document.findings.is_empty() {
        text += "\n## Findings\n\n";
    }
    for finding in &document.findings {
        let remedy = finding.remedy.as_ref().map(|remedy| format!(". Try: {}", literal(remedy)));
        text += &format!(
            "- **{}**: {}{}\n",
            spelled(finding.severity),
            literal(&finding.message),
            remedy.unwrap_or_default()
        );
    }
    for rows in document.shown().chunk_by(table::share_a_table) {
        let builder = grid::matrix(rows).unwrap_or_else(|| {
            let mut builder = Builder::new();
            builder.push_record(rows[0].cells().into_iter().map(|cell| cell.title));
            rows.iter().for_each(|row| builder.push_record(row.cells().into_iter().map(|cell| cell.text)));
            builder
        });
        text += &format!(
            "\n## {}\n\n{}\n",
            rows[0].heading(),
            builder.build().with(Style::markdown()).with(Alignment::right())
        );
    }
    text
}

/// Host names, paths and commands are text, whatever they contain.
pub fn literal(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => format!("\\{character}"),
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_in_users_text_is_escaped() {
        assert_eq!(super::literal("<b>[a](x)\n# `y`|"), r"\<b\>\[a\](x) # \`y\`\|");
    }
}
