//! What launchers, terminals and log collectors put around a line.

/// Removes a terminal's colours, and the non-breaking spaces of text that was pasted from a web page.
pub fn plain(line: &str) -> String {
    console::strip_ansi_codes(line).replace('\u{a0}', " ")
}

/// The rank or host that the line is labelled with, or nothing; and the line itself.
pub fn split(line: &str) -> (&str, &str) {
    let (mut label, mut rest) = ("", line.trim());
    loop {
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        // Open MPI's tag runs into the line.
        let tag =
            ["<stdout>:", "<stderr>:"].iter().find_map(|end| Some(&word[..word.find(end)? + end.len()]));
        let word = tag.unwrap_or(word);
        let is_time =
            word.starts_with(|first: char| first.is_ascii_digit()) && word.matches(':').count() >= 2;
        let is_label = word.ends_with(':') || word.starts_with('[') && word.ends_with(']') && word != "[]";
        if word.starts_with('#') || word.contains(['"', '{']) || !(is_time || is_label) {
            return (label, rest);
        } else if !is_time && label.is_empty() {
            label = word.trim_end_matches(':');
        }
        rest = rest[word.len()..].trim_start();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_launchers_prefix_comes_off() {
        for (line, label) in [
            ("  8  1.5", ""),
            (" 3:   8  1.5", "3"),
            ("[1,0]<stdout>:8  1.5", "[1,0]<stdout>"),
            ("[prterun-a-7@1,0]<stdout>: 8  1.5", "[prterun-a-7@1,0]<stdout>"),
            ("[0] 8  1.5\r", "[0]"),
            ("2026-01-02T03:04:05.6Z node07: 0: 8  1.5", "node07"),
        ] {
            assert_eq!(super::split(line), (label, "8  1.5"));
        }
        for line in ["Mtu    : 4096[B]", "\"op\": \"write\",", "# [ pairs: 2 ]", "[1,2]],", "["] {
            assert_eq!(super::split(line), ("", line));
        }
    }
}
