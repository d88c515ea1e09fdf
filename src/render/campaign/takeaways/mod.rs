//! The result in a few plain sentences. Repeats give a range, never a mean.

mod outcomes;
mod rivals;
mod scaling;
mod slos;
mod soak;

use super::{Campaign, Section, WorkloadSeries};
use crate::base::text::listed;
use crate::model::plan::RunKind;
use crate::render::document::Inline;
use crate::render::{verdict, words};

/// Of each section. A bad verdict is never left out.
const MAX_DESCRIBED_SERIES: usize = 4;
/// The section has all that a verdict rests on.
const MAX_VERDICT_SENTENCES: usize = 3;

#[derive(Default)]
pub(in crate::render) struct Takeaway {
    /// What it is about, where the page has several things.
    pub subject: Option<String>,
    /// The first is the one to keep if there is room for no more.
    pub sentences: Vec<String>,
    /// Takes the first sentence's place in a summary of a line.
    pub brief: Option<String>,
    /// Whether each sentence starts a line of a terminal, as the reasons for a verdict do.
    pub is_verdict: bool,
    /// The codes of the warnings on the points that it is about.
    pub warnings: Vec<String>,
    pub is_bad: bool,
}

impl Takeaway {
    pub fn text(&self) -> String {
        words::passage(&self.sentences.join(" "))
    }

    pub fn warnings_sentence(&self) -> Option<String> {
        listed(self.warnings.iter().map(|code| words::name(code))).map(|codes| format!("Warnings: {codes}."))
    }

    pub fn rich_text(&self) -> Vec<Inline> {
        let mut parts =
            Vec::from_iter(self.subject.as_ref().map(|subject| Inline::Strong(format!("{subject}."))));
        let space = if parts.is_empty() { "" } else { " " };
        parts.push(Inline::Plain(format!("{space}{}", self.text())));
        parts.extend(self.warnings_sentence().map(|warnings| Inline::Plain(format!(" {warnings}"))));
        parts
    }

    /// Its paragraphs in a terminal.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = if self.is_verdict { self.sentences.clone() } else { vec![self.sentences.join(" ")] };
        if let Some(first) = lines.first_mut() {
            *first = self.with_subject(first);
        }
        lines
    }

    pub fn brief_line(&self) -> String {
        self.with_subject(self.brief.as_ref().or(self.sentences.first()).map_or("", String::as_str))
    }

    fn with_subject(&self, text: &str) -> String {
        self.subject.as_ref().map_or_else(|| text.to_owned(), |subject| format!("{subject}: {text}"))
    }
}

/// Bad news comes first.
pub(in crate::render) fn for_page(campaign: &Campaign<'_>) -> Vec<Takeaway> {
    let mut all = Vec::new();
    let mut left_out = 0;
    for section in &campaign.sections {
        all.extend(rivals::of(section));
        for series in &section.series {
            let mut takeaway = of_series(campaign, section, series);
            if takeaway.is_verdict {
                takeaway.sentences = abridged(&takeaway.sentences);
            }
            takeaway.sentences.extend(soak::against_short_run(campaign, series));
            // The first section has them, and a phone's first screens have no room to say them again.
            if section.kind != RunKind::Accuracy && std::ptr::eq(section, &campaign.sections[0]) {
                takeaway.sentences.extend(scaling::remarks(series));
            }
            if series.index < MAX_DESCRIBED_SERIES || takeaway.is_bad {
                all.push(takeaway);
            } else {
                left_out += 1;
            }
        }
    }
    let mut closing = outcomes::of(campaign);
    if left_out > 0 {
        closing.sentences.push(format!("The tables below have {left_out} more series."));
    }
    if campaign.series().any(|series| series.has_repeats() && series.curve.curve.kind() != RunKind::Search) {
        closing.sentences.push("Repeats are given as a range, not as a mean.".to_owned());
    }
    all.push(closing);
    bad_first(all)
}

/// Its tables and findings say the rest.
pub(in crate::render) fn for_terminal(campaign: &Campaign<'_>) -> Vec<Takeaway> {
    let mut all = Vec::new();
    for section in &campaign.sections {
        all.extend(rivals::of(section));
        for series in &section.series {
            let mut takeaway = of_series(campaign, section, series);
            if campaign.sections.len() > 1 {
                takeaway.sentences.extend(soak::against_short_run(campaign, series));
            }
            all.push(takeaway);
        }
    }
    // A search is meant to overload the server, and a soak's verdict covers its failures.
    if campaign.sections.iter().any(|section| !matches!(section.kind, RunKind::Search | RunKind::Soak)) {
        all.extend(Some(outcomes::of(campaign)).filter(|outcomes| outcomes.is_bad));
    }
    bad_first(all)
}

/// The first sentences of a verdict, each without a last clause of advice that names a flag.
pub(super) fn abridged(verdict: &[String]) -> Vec<String> {
    let without_advice = |sentence: &String| match sentence.rsplit_once(": ") {
        Some((before, advice)) if before.contains(": ") && advice.contains(" --") => format!("{before}."),
        _ => sentence.clone(),
    };
    verdict.iter().take(MAX_VERDICT_SENTENCES).map(without_advice).collect()
}

fn bad_first(mut all: Vec<Takeaway>) -> Vec<Takeaway> {
    all.retain(|takeaway| !takeaway.sentences.is_empty());
    all.sort_by_key(|takeaway| !takeaway.is_bad);
    all
}

fn of_series(campaign: &Campaign<'_>, section: &Section<'_>, series: &WorkloadSeries<'_>) -> Takeaway {
    let subject = if campaign.sections.len() > 1 {
        let is_only_of_kind =
            campaign.sections.iter().filter(|other| other.kind == section.kind).count() == 1;
        let kind = if is_only_of_kind { section.kind.name().to_owned() } else { section.title() };
        Some(format!("{kind}, {}", series.full_name))
    } else {
        (section.series.len() > 1).then(|| series.name.clone())
    };
    let warnings = series.warnings();
    let runs = &series.curve.curve.runs;
    let verdicts: Vec<String> = {
        let mut worst_first: Vec<_> = runs.iter().collect();
        worst_first.sort_by_key(|run| verdict::has_passed(run));
        worst_first.into_iter().flat_map(verdict::sentences).collect()
    };
    if !verdicts.is_empty() {
        let is_bad = !runs.iter().all(verdict::has_passed);
        return Takeaway { subject, sentences: verdicts, brief: None, is_verdict: true, warnings, is_bad };
    }
    let mut sentences = if section.kind == RunKind::Accuracy {
        Vec::from_iter(scaling::accuracy(series))
    } else {
        scaling::sentences(series)
    };
    sentences.extend(slos::sentences(series));
    let brief = slos::brief(series).filter(|_| section.kind != RunKind::Accuracy);
    Takeaway { subject, sentences, brief, is_verdict: false, warnings, is_bad: false }
}
