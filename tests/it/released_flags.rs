//! Every flag and listed value in the `--help` of release 0.1.0 is still accepted by its command.
//!
//! Each is typed before `--help`. The parser checks arguments in order and stops at `--help`, so a bad one
//! exits with 2, a good one exits with 0, and no command ever runs.

use crate::common::*;

/// A flag or a positional argument, as a help page describes it.
struct HelpEntry {
    /// Like `-h` and `--help`. Empty for a positional argument.
    flags: Vec<String>,
    /// Like `TIME`. Absent for a switch.
    value_name: Option<String>,
    is_value_optional: bool,
    possible_values: Vec<String>,
}

impl HelpEntry {
    /// `text` starts with a heading such as `--simulate [<PRESET>]`, and goes on with the description.
    fn parse(text: &str) -> Self {
        let heading = text.trim_start().lines().next().unwrap().split("  ").next().unwrap();
        let flags = heading.split([',', ' ']).filter(|word| word.starts_with('-'));
        let value_name = heading.split_once('<').map(|(_, rest)| rest.split('>').next().unwrap().to_owned());
        Self {
            flags: flags.map(str::to_owned).collect(),
            value_name,
            is_value_optional: heading.contains("[<"),
            possible_values: possible_values(text),
        }
    }

    /// Each way of typing it that has to stay valid.
    fn spellings(&self) -> Vec<String> {
        if self.flags.is_empty() {
            return self.possible_values.clone();
        }
        let Some(value_name) = &self.value_name else {
            return self.flags.clone();
        };
        let mut values = self.possible_values.clone();
        if values.is_empty() {
            values.push(sample_value(value_name).to_owned());
        }
        let mut spellings = Vec::new();
        for flag in &self.flags {
            spellings.extend(values.iter().map(|value| format!("{flag}={value}")));
            if self.is_value_optional {
                spellings.push(flag.clone());
            }
        }
        spellings
    }
}

/// A help page lists them inline, or one a line if they have descriptions.
fn possible_values(entry: &str) -> Vec<String> {
    let unwrapped = entry.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((_, rest)) = unwrapped.split_once("[possible values: ") {
        return rest.split(']').next().unwrap().split(", ").map(str::to_owned).collect();
    }
    let items = entry.lines().filter_map(|line| line.trim_start().strip_prefix("- "));
    items.map(|item| item.split(':').next().unwrap().to_owned()).collect()
}

fn sample_value(value_name: &str) -> &'static str {
    match value_name {
        "'K: V'" => "X-Team:red",
        "HASH" => "0123456789ab",
        "HOST" => "127.0.0.1",
        "I/N|auto" => "0/2",
        "JSON" => "{}",
        "K=V" => "tp=2",
        "KIND=SHARE" => "reset=0.1",
        "LOW..HIGH" => "1..8",
        "SCORE" => "90.3",
        "SHARE" | "[FIGURE=]SHARE" => "5%",
        "SHARE@FROM..TO" => "0.2@10..12",
        "SHARES" => "0.9,0.8",
        "TARGET" => "ttft_p95<=2s",
        "URL" => "http://127.0.0.1:8000",
        "WHEN" => "2030-01-31T09:00:00Z",
        // Valid as a count, a list, a time, a name and a path.
        _ => "2",
    }
}

fn help_entries(page: &str) -> Vec<HelpEntry> {
    let mut texts: Vec<String> = Vec::new();
    for line in page.lines() {
        // A heading is indented by two spaces, or by six if the flag has no short form. Descriptions lie
        // deeper.
        let is_heading = ["  -", "      --", "  <", "  ["].iter().any(|start| line.starts_with(start));
        if is_heading {
            texts.push(String::new());
        }
        if let Some(text) = texts.last_mut() {
            *text += &format!("{line}\n");
        }
    }
    texts.iter().map(|text| HelpEntry::parse(text)).collect()
}

/// Each page of the listing, with the arguments before the `--help` that printed it.
fn released_pages() -> Vec<(String, String)> {
    let listing = std::fs::read_to_string(kept("0.1.0/help.txt")).unwrap();
    let pages = listing.split("$ bench-serving ").skip(1).map(|page| page.split_once("--help\n").unwrap());
    pages.map(|(command, page)| (command.to_owned(), page.to_owned())).collect()
}

#[test]
fn every_released_flag_and_value_is_still_accepted() {
    let _cpu = cpu::heavy();
    let mut tried = 0;
    for (command, page) in released_pages() {
        for spelling in help_entries(&page).iter().flat_map(HelpEntry::spellings) {
            let output = binary(&format!("{command} {spelling} --help")).output().unwrap();
            assert!(
                output.status.success(),
                "{command}{spelling}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            tried += 1;
        }
    }
    // The listing never changes, so another number means that it was misread.
    assert_eq!(tried, 516);
}

/// The commands that send load parse each other's flags, hide them from `--help` and refuse them later. So
/// parsing alone would miss a flag that was taken from one of them.
#[test]
fn every_released_flag_is_still_listed_by_its_command() {
    let flags_in =
        |page: &str| help_entries(page).into_iter().flat_map(|entry| entry.flags).collect::<Vec<_>>();
    for (command, page) in released_pages() {
        let listed = flags_in(&execute(&format!("{command} --help")).exits(0).stdout);
        for flag in flags_in(&page) {
            assert!(listed.contains(&flag), "{command}--help does not list {flag}");
        }
    }
}

#[test]
fn a_bad_flag_or_value_before_help_is_refused() {
    for (command, _) in released_pages() {
        execute(&format!("{command} --no-such-flag --help")).exits(2).stderr_has("unexpected argument");
    }
    for arguments in ["run --format=none", "soak --window=none", "sim none", "--concurrency=none"] {
        execute(&format!("{arguments} --help")).exits(2).stderr_has("invalid value");
    }
}
