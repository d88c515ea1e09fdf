//! The end of the page, for those who have the command line: the findings' advice, and how to verify and repeat.

use super::origin::{MAX_RUNS, run_name};
use super::{Campaign, Machines, sections};
use crate::analysis::Summary;
use crate::base::text::shell_quoted;
use crate::model::settings::{self, as_flags};
use crate::render::document::Block;
use crate::render::{anonymous, json, provenance, words};

const MAX_ADVICE: usize = 60;

pub(super) fn blocks(campaign: &Campaign<'_>, machines: Machines) -> Vec<Block> {
    let mut blocks = advice(campaign);
    for (index, summary) in campaign.runs().take(MAX_RUNS).enumerate() {
        blocks.push(Block::Subheading(run_name(index, summary)));
        blocks.extend(verify(summary));
        blocks.extend(repeat(campaign, summary, machines));
        let request = &summary.run.example_request;
        if machines == Machines::Named && !request.is_null() {
            let body = Block::Preformatted(json(request).lines().map(str::to_owned).collect());
            blocks.push(Block::Folded("The first request's body".to_owned(), vec![body]));
        }
    }
    blocks.extend(words::left_out(MAX_RUNS, campaign.runs().count(), "runs").map(Block::Text));
    let flags = &campaign.options.report_flags;
    if !flags.is_empty() {
        blocks.push(Block::Subheading("This page".to_owned()));
        blocks.push(Block::Text(
            "These flags were given when it was made, in place of what the archives hold:".to_owned(),
        ));
        blocks.push(Block::Preformatted(vec![format!("bench-serving report ARCHIVES {}", as_flags(flags))]));
    }
    blocks
}

fn advice(campaign: &Campaign<'_>) -> Vec<Block> {
    let mut advice: Vec<(String, String)> = Vec::new();
    for finding in campaign.sections.iter().flat_map(sections::findings) {
        let item = (finding.code, finding.advice);
        if !item.1.is_empty() && !advice.contains(&item) && advice.len() < MAX_ADVICE {
            advice.push(item);
        }
    }
    if advice.is_empty() {
        return Vec::new();
    }
    vec![Block::Subheading("Advice on the warnings and notes".to_owned()), Block::Facts(advice)]
}

fn verify(summary: &Summary) -> [Block; 2] {
    let arguments = match provenance::archive(summary) {
        Some((name, sha256)) => format!("{} --sha256 {sha256}", file_argument(&name)),
        None => "ARCHIVE".to_owned(),
    };
    [
        Block::Text("To verify its hashes, and recompute every metric from its records:".to_owned()),
        Block::Preformatted(vec![format!("bench-serving verify {arguments}")]),
    ]
}

/// A command line that makes such a run, without its credentials.
fn repeat(campaign: &Campaign<'_>, summary: &Summary, machines: Machines) -> Vec<Block> {
    let run = &summary.run;
    if run.settings.is_empty() {
        return Vec::new();
    }
    let mut flags = match machines {
        Machines::Named => run.settings.clone(),
        Machines::Omitted => anonymous::without_urls(&run.settings),
    };
    let mut remarks = Vec::new();
    // That process has ended, and its id may have gone to another.
    if flags.shift_remove("server-pid").is_some() {
        remarks.push("To measure memory too, also give the id of the server's process.".to_owned());
    }
    if let Some(baseline) = run.plan.goal.soak().and_then(|soak| soak.baseline.as_ref()) {
        let is_baseline = |(_, sha256): &(String, &str)| baseline.sha256.as_deref() == Some(sha256);
        let name = campaign.runs().filter_map(provenance::archive).find(is_baseline).map(|(name, _)| name);
        if name.is_none() {
            let hash = baseline.sha256.as_ref().map(|sha256| format!(", with the SHA-256 {sha256}"));
            remarks.push(format!(
                "BASELINE is the archive of {}{}.",
                baseline.name,
                hash.unwrap_or_default()
            ));
        }
        flags.insert("baseline".to_owned(), name.unwrap_or_else(|| "BASELINE".to_owned()).into());
    }
    let command = settings::command_line(run.plan.goal.kind().command(), &flags);
    let mut blocks = vec![Block::Text("To repeat it:".to_owned()), Block::Preformatted(vec![command])];
    blocks.extend(remarks.into_iter().map(Block::Text));
    blocks
}

/// A file's name as one word of a command, which cannot be taken for a flag.
fn file_argument(name: &str) -> String {
    let prefix = if name.starts_with('-') { "./" } else { "" };
    shell_quoted(&format!("{prefix}{name}"))
}
