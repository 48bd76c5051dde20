//! docs/findings.md lists exactly the codes that the sources use.

use std::collections::BTreeSet;

use crate::structure::sources;

const CONSTRUCTORS: [&str; 4] = ["Finding::new(", "Finding::error(", "Finding::warning(", "Finding::info("];

fn leading_literal(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix('"')?.split('"').next()
}

/// A code is a constructor's first argument, the value of a field `code`, or any literal of `let code = match`.
fn codes_in(text: &str) -> Vec<&str> {
    let mut codes = Vec::new();
    for rest in CONSTRUCTORS.iter().flat_map(|constructor| text.split(constructor).skip(1)) {
        let code = leading_literal(rest);
        assert!(code.is_some() || rest.trim_start().starts_with("code,"), "a code is hidden in {rest:.80}");
        codes.extend(code);
    }
    codes.extend(text.split(" code: ").skip(1).filter_map(leading_literal));
    for rest in text.split("let code = match").skip(1) {
        codes.extend(rest.split(';').next().unwrap().split('"').skip(1).step_by(2));
    }
    codes
}

#[test]
fn the_docs_list_each_code_once_and_no_other() {
    let sources = sources("src");
    let used = BTreeSet::from_iter(sources.iter().flat_map(|(_, text)| codes_in(text)));
    let page = include_str!("../../docs/findings.md");
    let listed = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()));
    let documented = BTreeSet::from_iter(listed.iter().copied());

    assert_eq!(listed.len(), documented.len(), "a code is listed twice");
    let differing = Vec::from_iter(used.symmetric_difference(&documented));
    assert!(differing.is_empty(), "these are in only one of src and docs/findings.md: {differing:?}");
    for code in used {
        assert!(code.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')), "{code}");
    }
}
