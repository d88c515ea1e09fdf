//! A terminal is read from its bottom, so its last 24 lines must hold the answer and the warnings.

use super::{Block, Document, Inline, finding_sentence, for_terminal};
use crate::analysis::{Finding, Severity};
use crate::base::text::{distinct, shortened};
use crate::render::phrases;

/// Of 24, less the next command that is suggested, and the prompt.
const SCREEN_LINES: usize = 21;
/// More would be a wall of text, which nobody reads.
const MAX_FINDINGS_IN_FULL: usize = 5;
const MAX_BRIEF_BYTES: usize = 800;
const MAX_LINE_BYTES: usize = 80;
/// As notes, these come on most short runs and call for nothing. Each is a warning where a verdict rests on it.
const ROUTINE_NOTES: [&str; 6] =
    ["few_samples", "lockstep", "unequal_prompts", "single_wave", "harmony_not_expected", "no_metrics"];

/// How a result ends.
pub(in crate::render) struct Ending<'a> {
    /// Said at the top, and again here if the top has scrolled away.
    pub caveats: Vec<String>,
    pub findings: &'a [Finding],
    /// Whether the document has them already, each under its own run.
    pub are_findings_shown: bool,
    pub answer: Vec<String>,
    /// For where the whole answer is longer than a screen.
    pub brief_answer: Vec<String>,
    /// Lines that stand last, unwrapped.
    pub footer: Vec<String>,
}

impl Ending<'_> {
    pub fn after(self, mut document: Document) -> Document {
        let footer = || Block::Preformatted(self.footer.clone());
        let footer_lines = self.footer.len() + 1;
        let findings = || findings_block(if self.are_findings_shown { &[] } else { self.findings });
        let answer = || Block::plain_bullets(&self.answer);
        let ending_lines = line_count(&[findings(), answer()]) + footer_lines;
        if line_count(&document) + 1 + ending_lines <= SCREEN_LINES {
            document.extend([findings(), answer(), footer()]);
            return document;
        }
        document.push(findings());
        let with_caveats = |sentences: &[String]| [&self.caveats, sentences].concat();
        let whole = with_caveats(&self.answer);
        if !self.are_findings_shown
            && ending_lines + line_count(&[Block::plain_bullets(&self.caveats)]) <= SCREEN_LINES
        {
            document.push(Block::plain_bullets(&whole));
        } else if line_count(&[recap(&whole, self.findings)]) + footer_lines <= SCREEN_LINES {
            document.push(recap(&whole, self.findings));
        } else {
            document.push(answer());
            document.push(brief_recap(&with_caveats(&self.brief_answer), self.findings, footer_lines));
        }
        document.push(footer());
        document
    }
}

/// For a document that opens with its answer: says that again if it has scrolled away.
pub(in crate::render) fn with_recap(
    mut document: Document,
    answer: &[String],
    findings: &[Finding],
) -> Document {
    if line_count(&document) > SCREEN_LINES {
        document.push(brief_recap(answer, findings, 0));
    }
    document
}

fn line_count(blocks: &[Block]) -> usize {
    for_terminal(blocks).lines().count()
}

fn recap(sentences: &[String], findings: &[Finding]) -> Block {
    let mut lines = sentences.to_vec();
    let warnings = distinct_codes(findings.iter().filter(|finding| finding.severity == Severity::Warning));
    if !warnings.is_empty() {
        lines.push(format!("Warnings, explained above: {}.", warnings.join(", ")));
    }
    Block::plain_bullets(&lines)
}

/// As many of the sentences as fit above `lines_after`.
fn brief_recap(sentences: &[String], findings: &[Finding], lines_after: usize) -> Block {
    let mut kept = vec!["In short:".to_owned()];
    for (index, sentence) in sentences.iter().enumerate() {
        kept.push(shortened(sentence, MAX_BRIEF_BYTES));
        if line_count(&[recap(&kept, findings)]) + lines_after >= SCREEN_LINES {
            kept.pop();
            kept.push(format!("There are {} more above.", sentences.len() - index));
            break;
        }
    }
    recap(&kept, findings)
}

fn distinct_codes<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<&'a str> {
    distinct(findings.map(|finding| finding.code.as_str()))
}

/// The first few in full, the codes of the others, and one line for the routine notes.
pub(in crate::render) fn findings_block(all: &[Finding]) -> Block {
    let is_routine = |finding: &&Finding| {
        finding.severity == Severity::Note && ROUTINE_NOTES.contains(&finding.code.as_str())
    };
    let (routine, notable): (Vec<&Finding>, Vec<&Finding>) = all.iter().partition(is_routine);
    let (first, others) = notable.split_at(notable.len().min(MAX_FINDINGS_IN_FULL));
    let mut items: Vec<Vec<Inline>> = first.iter().map(|finding| finding_sentence(finding)).collect();
    if !others.is_empty() {
        let code = |finding: &&Finding| {
            format!("{} ({})", finding.code, phrases::severity(finding.severity).to_lowercase())
        };
        let codes = others.iter().map(code).collect::<Vec<_>>().join(", ");
        items.push(vec![Inline::Plain(format!("Also: {codes}. --format markdown has them in full."))]);
    }
    if !routine.is_empty() {
        let line = format!("Notes: {}", distinct_codes(routine.into_iter()).join(", "));
        let with_hint = format!("{line} (see --format markdown).");
        items.push(vec![Inline::Plain(if with_hint.len() <= MAX_LINE_BYTES { with_hint } else { line })]);
    }
    Block::Bullets(items)
}
