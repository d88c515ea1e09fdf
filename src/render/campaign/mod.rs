//! What the page and the Markdown of some runs say: a section for each kind of run, and what spans them.
//!
//! All their text may come from an untrusted archive. Nothing here is escaped.

mod definitions;
pub(super) mod glance;
mod method;
mod names;
mod notes;
mod origin;
pub(super) mod repeat;
pub(super) mod rows;
pub(super) mod sections;
mod series;
pub(super) mod takeaways;
#[cfg(test)]
mod tests;

pub(super) use self::names::NamedCurve;
pub(super) use self::notes::notes_blocks;
pub(super) use self::series::{SeriesPoint, WorkloadSeries, count_points};
use super::document::{Block, Document, as_markdown};
use super::grid::Width;
use super::{phrases, pp_tg, provenance, words};
use crate::analysis::{Curve, Summary};
use crate::base::text::{distinct, listed, shortened};
use crate::model::plan::{LoadKind, RunKind};
use crate::model::record::RunInfo;
use crate::model::settings::{Settings, as_typed};

const MAX_TITLE_BYTES: usize = 300;
const MAX_NAMES_IN_TITLE: usize = 4;
const MAX_CAVEATS: usize = 8;

/// What was said of the page when it was asked for. It wins over what the runs stored.
#[derive(Clone, Default)]
pub(crate) struct PageOptions {
    pub title: Option<String>,
    pub notes: Option<String>,
    /// The flags of `report` without which the archives would give other numbers or verdicts.
    pub report_flags: Settings,
}

pub(super) struct Campaign<'a> {
    pub options: &'a PageOptions,
    pub sections: Vec<Section<'a>>,
    /// Whether it has rival configurations, which their names must tell apart.
    pub has_rivals: bool,
}

/// The runs of one kind, whose loads lie on one axis.
pub(super) struct Section<'a> {
    pub kind: RunKind,
    pub load_kind: LoadKind,
    pub curves: Vec<NamedCurve<'a>>,
    pub series: Vec<WorkloadSeries<'a>>,
}

/// Whether the names and addresses of machines are given. Markdown gets posted without a second look.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Machines {
    Named,
    Omitted,
}

impl<'a> Campaign<'a> {
    pub fn new(curves: &'a [Curve], options: &'a PageOptions) -> Self {
        let (mut named, has_rivals) = names::of(curves);
        // A closed loop is what most readers look for first.
        named.sort_by_key(|named| {
            (named.curve.kind(), named.load_kind() != LoadKind::Closed, named.load_kind())
        });
        let section = |curves: &[NamedCurve<'a>]| Section {
            kind: curves[0].curve.kind(),
            load_kind: curves[0].load_kind(),
            curves: curves.to_vec(),
            series: series::of_curves(curves),
        };
        let sections = named.chunk_by(NamedCurve::shares_section_with).map(section).collect();
        Self { options, sections, has_rivals }
    }

    pub fn curves(&self) -> impl Iterator<Item = &NamedCurve<'a>> {
        self.sections.iter().flat_map(|section| &section.curves)
    }

    /// In the order of the sections, by which the page numbers their archives.
    pub fn runs(&self) -> impl Iterator<Item = &'a Summary> {
        self.curves().flat_map(|named| &named.curve.runs)
    }

    pub fn series(&self) -> impl Iterator<Item = &WorkloadSeries<'a>> {
        self.sections.iter().flat_map(|section| &section.series)
    }

    /// That of the latest run which has one. Among rivals, one run's words are no title for all.
    fn stored(&self, value: impl Fn(&RunInfo) -> Option<String>) -> Option<String> {
        let values = self.runs().filter_map(|summary| Some((&summary.run.started, value(&summary.run)?)));
        let (_, latest) = values.max()?;
        let is_shared = self.runs().all(|summary| value(&summary.run).as_ref() == Some(&latest));
        (is_shared || !self.has_rivals).then_some(latest)
    }

    pub fn title(&self) -> String {
        let own =
            self.options.title.clone().or_else(|| self.stored(|run| run.settings.get("title").map(as_typed)));
        let own = own.filter(|title| !title.trim().is_empty());
        own.map_or_else(
            || shortened(&self.default_title(), MAX_TITLE_BYTES),
            |title| words::passage(title.trim()),
        )
    }

    fn default_title(&self) -> String {
        let Some(first) = self.runs().next() else { return "No runs".to_owned() };
        if self.has_rivals {
            let names = distinct(self.curves().map(|named| named.configuration.clone()));
            if names.len() > MAX_NAMES_IN_TITLE {
                return format!("{} configurations compared", names.len());
            }
            return names.join(" vs ");
        }
        if self.runs().all(|other| other.run.label == first.run.label) {
            return phrases::headline(&first.run);
        }
        format!("{} on {}", first.run.server.model, phrases::engine(&first.run))
    }

    pub fn facts(&self) -> Vec<(String, String)> {
        facts(&self.runs().map(|summary| &summary.run).collect::<Vec<_>>())
    }

    pub fn notes(&self) -> Vec<Block> {
        let notes = self.options.notes.clone().or_else(|| self.stored(|run| run.notes.clone()));
        notes_blocks(&notes.unwrap_or_default())
    }

    /// What a reader must know before any number. One that holds for every run is said once.
    pub fn caveats(&self) -> Vec<String> {
        let by_curve: Vec<Vec<String>> =
            self.curves().map(|named| phrases::caveats(&named.curve.joined)).collect();
        let subjects = self.sections.iter().flat_map(|section| {
            section.curves.iter().map(|named| match &named.shown_name {
                Some(name) => format!("{}, {name}", section.title()),
                None => section.title(),
            })
        });
        let mut lines = Vec::new();
        for (subject, caveats) in subjects.zip(&by_curve) {
            for caveat in caveats {
                let is_common = by_curve.iter().all(|others| others.contains(caveat));
                let prefix = if is_common { String::new() } else { format!("{subject}: ") };
                lines.push(words::passage(&(prefix + caveat)));
            }
        }
        let mut lines = distinct(lines.into_iter());
        if lines.len() > MAX_CAVEATS {
            let more = lines.split_off(MAX_CAVEATS).len();
            lines.push(format!("{more} more runs are simulated or partial."));
        }
        lines
    }
}

impl Section<'_> {
    pub fn title(&self) -> String {
        words::capitalised(self.noun().to_owned())
    }

    pub fn noun(&self) -> &'static str {
        match (self.kind, self.load_kind) {
            (RunKind::Sweep, LoadKind::Closed) => "concurrency sweep",
            (RunKind::Sweep, LoadKind::Rate) => "request-rate sweep",
            (RunKind::Sweep, LoadKind::Trace) => "trace replay",
            (RunKind::Rounds, LoadKind::Closed) => "fixed rounds",
            (RunKind::Rounds, LoadKind::Rate | LoadKind::Trace) => "fixed rounds in an open loop",
            (RunKind::Search, LoadKind::Closed) => "capacity search",
            (RunKind::Search, LoadKind::Rate | LoadKind::Trace) => "capacity search by request rate",
            (RunKind::Soak, LoadKind::Closed) => "soak",
            (RunKind::Soak, LoadKind::Rate) => "soak at a request rate",
            (RunKind::Soak, LoadKind::Trace) => "soak on a trace",
            (RunKind::Accuracy, _) => "accuracy",
        }
    }
}

/// The model, the engine, the hardware and the date.
pub(super) fn facts(runs: &[&RunInfo]) -> Vec<(String, String)> {
    let values = |value: fn(&RunInfo) -> String| {
        distinct(runs.iter().map(|run| words::passage(&value(run))).filter(|value| !value.is_empty()))
    };
    let mut days = values(|run| run.started.chars().take_while(|&letter| letter != 'T').collect());
    days.sort();
    let date = match days.as_slice() {
        [first, .., last] => Some(format!("{first} to {last}")),
        _ => days.pop(),
    };
    let facts = [
        ("Model", listed(values(|run| words::name(&run.server.model)).into_iter())),
        ("Engine", listed(values(phrases::engine).into_iter())),
        ("Hardware", hardware(runs)),
        ("Measured", date),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// With the labels of the runs that had it, unless all had the same or their labels do not tell them apart.
fn hardware(runs: &[&RunInfo]) -> Option<String> {
    let kinds = distinct(runs.iter().map(|run| provenance::hardware(run)));
    let named = distinct(
        runs.iter().map(|run| format!("{}: {}", words::name(&run.label), provenance::hardware(run))),
    );
    let labels = distinct(runs.iter().map(|run| run.label.clone()));
    let mut all = if kinds.len() > 1 && named.len() == labels.len() { named } else { kinds };
    let more = all.split_off(all.len().min(MAX_NAMES_IN_TITLE));
    all.extend((!more.is_empty()).then(|| format!("{} more", more.len())));
    (!all.is_empty()).then(|| words::passage(&all.join("; ")))
}

/// The page without its charts and its samples of text.
pub(crate) fn markdown(curves: &[Curve], options: &PageOptions) -> String {
    let campaign = Campaign::new(curves, options);
    let facts = words::as_sentences(&campaign.facts());
    let mut document = vec![Block::Title(campaign.title()), Block::Text(facts.join(" "))];
    document.extend(campaign.caveats().into_iter().map(Block::Strong));
    document.extend(campaign.notes());
    document.push(Block::Bullets(
        takeaways::for_page(&campaign).iter().map(takeaways::Takeaway::rich_text).collect(),
    ));
    let mut parts = vec![("At a glance".to_owned(), glance::tables(&campaign))];
    for section in &campaign.sections {
        let blocks = [sections::settings(section), sections::tables(section), sections::caveats(section)];
        parts.push((section.title(), blocks.into_iter().flatten().collect()));
    }
    let later = results(&campaign).into_iter().chain(appendices(&campaign, Machines::Omitted));
    parts.extend(later.map(|part| (part.title.to_owned(), part.blocks)));
    for (title, blocks) in parts.into_iter().filter(|(_, blocks)| !blocks.is_empty()) {
        document.push(Block::Heading(title));
        document.extend(blocks);
    }
    as_markdown(&document)
}

/// The table of pp and tg alone, with what has to travel with it.
pub(crate) fn pp_tg_markdown(curves: &[Curve]) -> String {
    let mut document = Vec::new();
    for curve in curves {
        let Summary { run, findings, .. } = &curve.joined;
        document.extend([Block::Heading(phrases::headline(run)), Block::Text(phrases::setting(run))]);
        document.extend(phrases::caveats(&curve.joined).into_iter().map(Block::Strong));
        document.extend(pp_tg::grid(&curve.joined, Width::Wide).map(Block::Grid));
        document.push(Block::Findings(findings.clone()));
        document.extend(origin::for_a_post(curve));
    }
    as_markdown(&document)
}

/// A part of the page that spans its sections. It is left out if it has no blocks.
pub(super) struct Part {
    pub id: &'static str,
    pub title: &'static str,
    pub blocks: Document,
}

pub(super) fn results(campaign: &Campaign<'_>) -> [Part; 4] {
    [
        Part { id: "cost", title: "Cost and efficiency", blocks: rows::cost(campaign) },
        Part { id: "resources", title: "Memory and energy", blocks: rows::resources(campaign) },
        Part { id: "points", title: "Every measurement", blocks: rows::every_point(campaign) },
        Part { id: "archives", title: "Archives", blocks: origin::archives(campaign) },
    ]
}

pub(super) fn appendices(campaign: &Campaign<'_>, machines: Machines) -> [Part; 3] {
    [
        Part { id: "method", title: "Method", blocks: origin::method(campaign) },
        Part { id: "provenance", title: "Provenance", blocks: origin::provenance(campaign, machines) },
        Part {
            id: "commands",
            title: "For whoever repeats this",
            blocks: repeat::blocks(campaign, machines),
        },
    ]
}
