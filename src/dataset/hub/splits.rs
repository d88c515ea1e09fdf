//! Which of a repository's files make up a configuration and a split: as its card says, or else by their names.

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use super::listing::{ListedFile, Listing};
use super::name::HubName;
use crate::base::text::{printable, shortened};

/// Where a repository has several kinds, the first is taken.
const EXTENSIONS: [&[&str]; 4] = [&["parquet"], &["jsonl", "json", "ndjson"], &["csv", "tsv"], &["txt"]];
const NOT_DATA: [&str; 5] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json", "requirements.txt"];
/// The words by which the `datasets` library knows a split. Without a choice, the first that exists is taken.
const SPLIT_WORDS: [(&str, &[&str]); 3] = [
    ("test", &["test", "testing", "eval", "evaluation"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    (DEFAULT_SPLIT, &["train", "training"]),
];
const DEFAULT_SPLIT: &str = "train";
const DEFAULT_CONFIG: &str = "default";
const MAX_LIST_BYTES: usize = 600;

pub(super) struct Split {
    pub config: String,
    pub name: String,
    /// Never empty.
    pub files: Vec<ListedFile>,
}

pub(super) fn has_data(listing: &Listing) -> bool {
    listing.files.iter().any(|file| kind_of(&file.path).is_some())
}

/// The split that `name` asks for, or what is wrong and how to choose.
pub(super) fn choose(listing: &Listing, name: &HubName) -> Result<Split, String> {
    let mut splits = by_card(listing);
    if splits.is_empty() {
        splits = by_names(listing, "", None);
    }
    let config = match &name.config {
        Some(config) => config.clone(),
        None => default_config(listing, &splits, &name.id)?,
    };
    let config_names = names(splits.iter().map(|split| &split.config));
    splits.retain(|split| split.config == config);
    if splits.is_empty() {
        let file = listing.files.iter().find(|file| file.path == config || stem(&file.path) == Some(&config));
        let file = file.ok_or_else(|| {
            format!(
                "it has no configuration or file \"{}\"; its configurations are {config_names}",
                printable(&config)
            )
        })?;
        splits.push(Split { config, name: DEFAULT_SPLIT.to_owned(), files: vec![file.clone()] });
    }
    let split_names = names(splits.iter().map(|split| &split.name));
    let position = |wanted: &str| splits.iter().position(|split| split.name == wanted);
    let index = match &name.split {
        Some(wanted) => position(wanted).ok_or_else(|| {
            format!("it has no split \"{}\"; its splits are {split_names}", printable(wanted))
        })?,
        None if splits.len() == 1 => 0,
        None => SPLIT_WORDS
            .iter()
            .find_map(|(split, _)| position(split))
            .ok_or_else(|| format!("it has the splits {split_names}; add one to its name, as :SPLIT"))?,
    };
    let split = splits.swap_remove(index);
    let is_one_named_file = split.files[0].path.starts_with(&split.config) && split.config.contains("-of-");
    if let Some(parts) = part_count(&split.files[0].path)
        && listing.is_of_cache
        && split.files.len() < parts
        && !is_one_named_file
    {
        return Err(format!(
            "the cache has only {} of the split's {parts} files; let it reach the Hub, or name one file",
            split.files.len()
        ));
    }
    Ok(split)
}

/// 3 for `train-00000-of-00003.parquet`.
fn part_count(path: &str) -> Option<usize> {
    let (_, rest) = path.rsplit_once("-of-")?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn default_config(listing: &Listing, splits: &[Split], id: &str) -> Result<String, String> {
    let Some(first) = splits.first() else {
        let files = names(listing.files.iter().map(|file| &file.path).filter(|path| kind_of(path).is_some()));
        return Err(format!(
            "it does not say which files belong together; name one of {files}, as hf:{id}/FILE"
        ));
    };
    let marked = card_configs(listing).find(|config| config["default"] == true);
    if let Some(name) = marked.and_then(|config| config["config_name"].as_str()) {
        return Ok(name.to_owned());
    }
    if splits.iter().all(|split| split.config == first.config) {
        return Ok(first.config.clone());
    }
    if splits.iter().any(|split| split.config == DEFAULT_CONFIG) {
        return Ok(DEFAULT_CONFIG.to_owned());
    }
    let configs = names(splits.iter().map(|split| &split.config));
    Err(format!("it has the configurations {configs}; name one, as hf:{id}/{}", printable(&first.config)))
}

fn card_configs(listing: &Listing) -> impl Iterator<Item = &Value> {
    one_or_many(&listing.card["configs"]).iter().filter(|config| config.is_object())
}

fn by_card(listing: &Listing) -> Vec<Split> {
    let mut splits = Vec::new();
    for config in card_configs(listing) {
        let name = config["config_name"].as_str().unwrap_or(DEFAULT_CONFIG);
        let folder = match config["data_dir"].as_str().map(|folder| folder.trim_matches(['.', '/'])) {
            None | Some("") => String::new(),
            Some(folder) => format!("{folder}/"),
        };
        let entries = one_or_many(&config["data_files"]);
        if entries.is_empty() {
            splits.extend(by_names(listing, &folder, Some(name)));
        }
        for entry in entries {
            let split = entry["split"].as_str().unwrap_or(DEFAULT_SPLIT);
            for pattern in one_or_many(entry.get("path").unwrap_or(entry)).iter().filter_map(Value::as_str) {
                for file in matching(listing, &format!("{folder}{}", pattern.trim_start_matches("./"))) {
                    add(&mut splits, name, split, file);
                }
            }
        }
    }
    splits
}

fn matching<'a>(listing: &'a Listing, pattern: &str) -> impl Iterator<Item = &'a ListedFile> + use<'a> {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    // Cards also write `**` with more after it, as in `data/**.json`.
    let pattern = Pattern::new(pattern).or_else(|_| Pattern::new(&pattern.replace("**", "**/*"))).ok();
    let matches =
        move |path: &str| pattern.as_ref().is_some_and(|pattern| pattern.matches_with(path, options));
    listing.files.iter().filter(move |file| matches(&file.path) && kind_of(&file.path).is_some())
}

/// The splits below `folder`. Without a `config`, each folder at the top is one.
fn by_names(listing: &Listing, folder: &str, config: Option<&str>) -> Vec<Split> {
    let mut files: Vec<&ListedFile> =
        listing.files.iter().filter(|file| file.path.starts_with(folder)).collect();
    let Some(kind) = files.iter().filter_map(|file| kind_of(&file.path)).min() else { return Vec::new() };
    files.retain(|file| kind_of(&file.path) == Some(kind));
    let has_splits = files.iter().any(|file| split_in(&file.path[folder.len()..]).is_some());
    let mut splits = Vec::new();
    for file in files {
        let split = match split_in(&file.path[folder.len()..]) {
            Some(split) => split,
            None if has_splits => continue,
            None => DEFAULT_SPLIT,
        };
        add(&mut splits, config.unwrap_or_else(|| config_in(&file.path)), split, file);
    }
    // Files that differ in more than their numbers are as likely to be separate datasets as parts of one.
    if !has_splits && config.is_none() {
        let unnumbered = |file: &ListedFile| file.path.replace(|letter: char| letter.is_ascii_digit(), "");
        splits.retain(|split| split.files.iter().all(|file| unnumbered(file) == unnumbered(&split.files[0])));
    }
    splits
}

fn add(splits: &mut Vec<Split>, config: &str, name: &str, file: &ListedFile) {
    match splits.iter_mut().find(|split| split.config == config && split.name == name) {
        Some(split) if split.files.iter().any(|added| added.path == file.path) => {}
        Some(split) => split.files.push(file.clone()),
        None => {
            splits.push(Split { config: config.to_owned(), name: name.to_owned(), files: vec![file.clone()] })
        }
    }
}

fn split_in(path: &str) -> Option<&str> {
    let file_name = path.rsplit('/').next()?;
    // As in `train_sft-00000-of-00003.parquet`.
    if let Some((before, _)) = file_name.split_once("-of-")
        && let Some((split, number)) = before.rsplit_once('-')
        && number.parse::<u32>().is_ok()
    {
        return Some(split);
    }
    let mut words = path.rsplit(|letter: char| !letter.is_ascii_alphabetic());
    words.find_map(|word| Some(SPLIT_WORDS.iter().find(|(_, words)| words.contains(&word))?.0))
}

fn config_in(path: &str) -> &str {
    match path.split_once('/') {
        Some((folder, _)) if folder != "data" && split_in(folder).is_none() => folder,
        Some(_) | None => DEFAULT_CONFIG,
    }
}

/// The index in [`EXTENSIONS`], or `None` for a file that holds no rows.
fn kind_of(path: &str) -> Option<usize> {
    let is_hidden = path.split('/').any(|part| part.starts_with('.'));
    if is_hidden || NOT_DATA.contains(&path.rsplit('/').next()?) {
        return None;
    }
    let (_, extension) = path.trim_end_matches(".gz").rsplit_once('.')?;
    EXTENSIONS.iter().position(|kind| kind.contains(&extension))
}

fn stem(path: &str) -> Option<&str> {
    kind_of(path)?;
    Some(path.trim_end_matches(".gz").rsplit_once('.')?.0)
}

fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn names<'a>(all: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<&str> = all.map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    format!("[{}]", printable(&shortened(&names.join(", "), MAX_LIST_BYTES)))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;

    /// The paths of the chosen files, or the refusal. `rest` follows the dataset's id.
    fn chosen(paths: &str, card: &Value, rest: &str) -> String {
        let files: Vec<Value> = paths.split(' ').map(|path| json!({"rfilename": path})).collect();
        let listing =
            serde_json::from_value(json!({"sha": "", "siblings": files, "cardData": card})).unwrap();
        let name = HubName::of(Path::new(&format!("hf:a/b{rest}"))).unwrap().unwrap();
        match choose(&listing, &name) {
            Ok(split) => split.files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(" "),
            Err(problem) => problem,
        }
    }

    #[test]
    fn the_card_says_which_files_a_split_has() {
        let paths = "README.md main/test-0.parquet main/train-0.parquet main/train-1.parquet other/x.jsonl";
        let data_files =
            json!([{"split": "train", "path": "main/train-*"}, {"split": "test", "path": ["main/test-*"]}]);
        let mut card = json!({"configs": [
            {"config_name": "main", "data_files": data_files},
            {"config_name": "socratic", "data_files": "other/*.jsonl"},
            {"config_name": "folder", "data_dir": "main"},
        ]});
        for (rest, expected) in [
            ("/main", "main/test-0.parquet"),
            ("/main:train", "main/train-0.parquet main/train-1.parquet"),
            ("/socratic", "other/x.jsonl"),
            ("/folder:test", "main/test-0.parquet"),
            ("", "it has the configurations [folder, main, socratic]; name one, as hf:a/b/main"),
            ("/main:dev", "it has no split \"dev\"; its splits are [test, train]"),
        ] {
            assert_eq!(chosen(paths, &card, rest), expected, "{rest}");
        }
        card["configs"][1]["default"] = json!(true);
        assert_eq!(chosen(paths, &card, ""), "other/x.jsonl");
    }

    #[test]
    fn a_part_of_a_split_in_the_cache_does_not_pass_for_the_whole() {
        let files = vec![ListedFile::at("test-00001-of-00002.parquet".into())];
        let listing = Listing { commit: String::new(), files, card: Value::Null, is_of_cache: true };
        let choose = |name: &str| choose(&listing, &HubName::of(Path::new(name)).unwrap().unwrap());
        assert!(choose("hf:a/b").err().unwrap().contains("only 1 of the split's 2 files"));
        assert!(choose("hf:a/b/test-00001-of-00002.parquet").is_ok());
    }

    #[test]
    fn without_a_card_the_names_say() {
        let sft = "data/test_sft-00000-of-00001-f7df.parquet data/train_sft-00000-of-00001.parquet";
        for (paths, rest, expected) in [
            ("README.md dataset_infos.json question.jsonl", "", "question.jsonl"),
            ("part1.csv part2.csv", "", "part1.csv part2.csv"),
            ("dev.jsonl.gz extra.jsonl train.jsonl.gz", "", "dev.jsonl.gz"),
            ("de/test/0000.parquet en/test/0000.parquet", "/en", "en/test/0000.parquet"),
            ("test.json test.parquet", "", "test.parquet"),
            (sft, ":train_sft", "data/train_sft-00000-of-00001.parquet"),
            (sft, "", "it has the splits [test_sft, train_sft]; add one to its name, as :SPLIT"),
            ("java.json simple.json", "/simple", "simple.json"),
            (
                "java.json simple.json",
                "",
                "it does not say which files belong together; name one of [java.json, simple.json], as hf:a/b/FILE",
            ),
        ] {
            assert_eq!(chosen(paths, &Value::Null, rest), expected, "{paths} {rest}");
        }
    }
}
