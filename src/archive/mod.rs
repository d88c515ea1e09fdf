//! A run on disk: a folder that is only appended to, then a sealed `.tar.gz`.

mod budget;
mod container;
mod find;
mod folder;
mod journal;
mod limits;
mod manifest;
mod matrix;
mod plan_file;
mod read;
mod seal;
mod tar_reader;

pub(crate) use container::{Container, ContainerKind};
pub(crate) use find::{
    ARCHIVE_SUFFIXES, checksum_file, find, furthest, is_collection, listing, note_unfinished, open_all,
};
pub(crate) use folder::{RunFolder, working_folder};
pub(crate) use journal::{Journal, JournalPosition};
pub(crate) use manifest::{BadFile, Contents, Manifest};
pub(crate) use matrix::{ConfigurationFiles, LaunchProgress, MatrixFolder, matrix_at};
pub(crate) use plan_file::check_plan;
pub(crate) use read::StoredRun;
pub(crate) use seal::{HASH_DIGITS_IN_NAME, seal};

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const PLAN: &str = "plan.json";
pub(crate) const EVENTS: &str = "events.jsonl";
pub(crate) const REQUESTS: &str = "requests.jsonl";
pub(crate) const TELEMETRY: &str = "telemetry.jsonl";
pub(crate) const SUMMARY_JSON: &str = "summary.json";
pub(crate) const SUMMARY_CSV: &str = "summary.csv";
pub(crate) const REPORT: &str = "report.html";

/// The files that a run appends to.
const JOURNALS: [&str; 3] = [EVENTS, REQUESTS, TELEMETRY];
/// The files of an archive besides its manifest. The large ones come last, so that a streaming reader
/// finds the small ones at once.
const FILES: [&str; 7] = [PLAN, EVENTS, SUMMARY_JSON, SUMMARY_CSV, REPORT, TELEMETRY, REQUESTS];

/// For reading and writing the large files.
const BUFFER_BYTES: usize = 64 << 10;
/// Parsers quote what they could not parse, which may be of any length.
const MAX_PARSE_ERROR_BYTES: usize = 300;
