//! Finding each row's partner in the other file.

use std::collections::HashMap;

use crate::results::{Document, View};

type Settings = Vec<(&'static str, String)>;

/// Tools differ in the other settings by their nature.
const SHARED_BY_TOOLS: [&str; 11] =
    ["test", "op", "bytes", "direction", "variant", "qp_type", "qps", "pairs", "mem", "ranks", "reduce"];

/// The rows of one file that have the same settings.
pub struct Subject {
    pub settings: Settings,
    pub repeats: Vec<View>,
}

impl Subject {
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| &setting.1[..])
    }

    pub fn has_wrong_data(&self) -> bool {
        self.repeats.iter().any(|row| row.get("verified").is_some_and(|verified| verified == false))
    }

    /// Another tool's log states fewer settings, so those that both state have to do.
    fn resembles(&self, other: &Self) -> bool {
        let agree = |name: &&str| match [self, other].map(|it| it.setting(name)) {
            [Some(one), Some(other)] => one == other,
            // What is not stated is the usual.
            [Some(one), None] | [None, Some(one)] => match *name {
                "variant" => false,
                "mem" => one.split(',').all(|mem| mem == "host"),
                "qps" | "pairs" => one == "1",
                _ => true,
            },
            [None, None] => true,
        };
        self.setting("tool") != other.setting("tool") && SHARED_BY_TOOLS.iter().all(agree)
    }
}

/// A scan's single pairs are too brief to be held to a few percent, so its endpoints' medians stand for them.
pub fn subjects(documents: &[Document]) -> Vec<Subject> {
    let (mut subjects, mut places) = (Vec::<Subject>::new(), HashMap::new());
    for view in documents.iter().flat_map(Document::views) {
        let settings = Settings::from_iter(view.settings());
        let place = *places.entry(settings.clone()).or_insert_with(|| {
            subjects.push(Subject { settings, repeats: Vec::new() });
            subjects.len() - 1
        });
        subjects[place].repeats.push(view);
    }
    subjects
}

/// Old and new, in the order of the new. Those that only the old file has come last.
pub fn pair<'a>(old: &'a [Subject], new: &'a [Subject]) -> Vec<[Option<&'a Subject>; 2]> {
    let kind = |subject: &'a Subject| ["test", "op", "bytes"].map(|name| subject.setting(name));
    let exact = HashMap::<_, _>::from_iter(old.iter().enumerate().map(|(index, it)| (&it.settings, index)));
    let mut of_kinds = HashMap::<_, HashMap<_, Vec<usize>>>::new();
    for (index, subject) in old.iter().enumerate() {
        of_kinds.entry(kind(subject)).or_default().entry(subject.setting("tool")).or_default().push(index);
    }
    let only_lookalike = |subject: &'a Subject| {
        let others =
            of_kinds.get(&kind(subject))?.iter().filter(|(tool, _)| **tool != subject.setting("tool"));
        let mut lookalikes =
            others.flat_map(|(_, indices)| indices).filter(|&&it| old[it].resembles(subject));
        lookalikes.next().copied().filter(|_| lookalikes.next().is_none())
    };
    let mut is_paired = vec![false; old.len()];
    let mut pairs = Vec::from_iter(new.iter().map(|subject| {
        let partner = exact.get(&subject.settings).copied().or_else(|| only_lookalike(subject));
        partner.into_iter().for_each(|index| is_paired[index] = true);
        [partner.map(|index| &old[index]), Some(subject)]
    }));
    pairs.extend(
        old.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired).map(|(it, _)| [Some(it), None]),
    );
    pairs
}
