//! The folder of a matrix: its plan, and for each configuration a folder of archives, logs and failures.
//!
//! Each file is whole or absent, and together they say what is done, so a matrix can be killed at any moment.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::find::unfinished_in;
use super::folder::{hidden_path, try_lock, write_and_rename};
use super::{ARCHIVE_SUFFIXES, RunFolder, StoredRun, checksum_file, listing};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::model::record::{
    Event, FORMAT_VERSION, FailedLaunch, LaunchStatus, MatrixPlan, PlannedConfiguration,
};

const MATRIX_PLAN: &str = "matrix.json";
const FAILURE_SUFFIX: &str = ".failed";
/// Takes the launches that were cut off and are made again. It is hidden, so that no command counts them.
const INTERRUPTED: &str = ".interrupted";
const LOCK: &str = ".lock";
const SERVER_LOCK: &str = ".server-lock";

pub(crate) struct MatrixFolder {
    pub path: PathBuf,
    pub plan: MatrixPlan,
    /// Held by the process that is running it.
    _lock: Option<File>,
}

#[derive(Default)]
pub(crate) struct ConfigurationFiles {
    /// The launches that ran to their end, or until their server died.
    pub runs: Vec<StoredRun>,
    pub failures: Vec<FailedLaunch>,
    /// Archives and unfinished folders of launches that a signal or a time limit ended.
    pub interrupted: Vec<PathBuf>,
}

/// Of one configuration, or of one of its loads if each has launches of its own.
#[derive(Clone, Copy)]
pub(crate) struct LaunchProgress {
    pub started: u32,
    pub failed_to_start: u32,
}

impl LaunchProgress {
    /// One that has never started is not tried again, since each try may take the whole of `--wait-ready`.
    pub fn is_given_up(self) -> bool {
        self.started == 0 && self.failed_to_start > 0
    }

    pub fn missing(self, planned: u32) -> u32 {
        if self.is_given_up() { 0 } else { planned.saturating_sub(self.started + self.failed_to_start) }
    }
}

impl ConfigurationFiles {
    pub fn progress_at(&self, concurrency: Option<u32>) -> LaunchProgress {
        let is_for_load = |stored: &&StoredRun| {
            concurrency
                .is_none_or(|load| stored.run.settings.get("concurrency") == Some(&serde_json::json!([load])))
        };
        let failed_starts =
            self.failures.iter().filter(|failure| failure.status == LaunchStatus::FailedToStart);
        LaunchProgress {
            started: self.runs.iter().filter(is_for_load).count() as u32,
            failed_to_start: failed_starts.filter(|failure| failure.concurrency == concurrency).count()
                as u32,
        }
    }
}

/// The matrix's folder, if the path is one or its plan.
pub(crate) fn matrix_at(path: &Path) -> Option<&Path> {
    let folder = if path.ends_with(MATRIX_PLAN) { path.parent()? } else { path };
    // Another file may have that name, such as a matrix's own output.
    let file = folder.join(MATRIX_PLAN);
    let is_plan = file.is_file()
        && text::read_file(&file)
            .is_ok_and(|json| json.contains(r#""nonce""#) && json.contains(r#""configurations""#));
    is_plan.then_some(folder)
}

impl MatrixFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let Some(path) = matrix_at(path) else {
            return Err(Error::Input(format!(
                "{} has no plan in {MATRIX_PLAN}: name the folder of a matrix",
                path.display()
            )));
        };
        let file = path.join(MATRIX_PLAN);
        let plan: MatrixPlan = read_json(&file)?;
        if plan.format_version > FORMAT_VERSION {
            return Err(Error::Input(format!("{} is from a later version: upgrade", file.display())));
        }
        let is_inside = |one: &PlannedConfiguration| {
            matches!(Path::new(&one.folder).components().collect::<Vec<_>>()[..], [Component::Normal(_)])
        };
        if !plan.configurations.iter().all(is_inside) {
            return Err(Error::Damaged(format!("{} names a folder outside its own", file.display())));
        }
        let distinct = |key: fn(&PlannedConfiguration) -> &String| {
            plan.configurations.iter().map(key).collect::<HashSet<_>>().len()
        };
        let count = plan.configurations.len();
        if count > MatrixPlan::MAX_CONFIGURATIONS
            || distinct(|one| &one.folder) < count
            || distinct(|one| &one.name) < count
        {
            return Err(Error::Damaged(format!(
                "{} has too many configurations, or one twice",
                file.display()
            )));
        }
        Ok(Self { path: path.to_owned(), plan, _lock: None })
    }

    /// Refuses a folder in which earlier results would pass for this matrix's.
    pub fn create(path: &Path, plan: MatrixPlan) -> Result<Self> {
        // A plan that launched nothing, as when its port was taken, may be replaced.
        let earlier = Self::open(path).ok().map(|earlier| earlier.plan.configurations);
        let other_file = Some(path.join(MATRIX_PLAN)).filter(|file| earlier.is_none() && file.exists());
        let mut folders =
            earlier.iter().flatten().chain(&plan.configurations).map(|one| path.join(&one.folder));
        let has_files =
            |folder: &PathBuf| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        if let Some(existing) = other_file.or_else(|| folders.find(has_files)) {
            return Err(Error::Input(format!(
                "{} exists already: go on with that matrix by --resume, or name another folder with --out",
                existing.display()
            )));
        }
        Self::take_over(path, plan)
    }

    /// Stores the plan, and keeps any other process from running it.
    pub fn take_over(path: &Path, plan: MatrixPlan) -> Result<Self> {
        RunFolder::check_parent(path)?;
        let Some(lock) = try_lock(&path.join(LOCK))? else {
            let path = path.display();
            return Err(Error::Input(format!(
                "the matrix in {path} is still going. `bench-serving compare` shows it so far"
            )));
        };
        write_json(path, MATRIX_PLAN, &plan)?;
        Ok(Self { path: path.to_owned(), plan, _lock: Some(lock) })
    }

    /// Locked for as long as a server of this matrix is running or being stopped.
    pub fn server_lock(&self) -> PathBuf {
        self.path.join(SERVER_LOCK)
    }

    pub fn folder_of(&self, configuration: &PlannedConfiguration) -> PathBuf {
        self.path.join(&configuration.folder)
    }

    pub fn files_of(&self, configuration: &PlannedConfiguration) -> Result<ConfigurationFiles> {
        let folder = self.folder_of(configuration);
        let mut files = ConfigurationFiles { interrupted: unfinished_in(&folder), ..Default::default() };
        if !folder.exists() {
            return Ok(files);
        }
        for path in listing(&folder, &[FAILURE_SUFFIX])? {
            files.failures.push(read_json(&path)?);
        }
        for path in listing(&folder, &ARCHIVE_SUFFIXES)? {
            let stored = StoredRun::open(&path)?;
            let has_died = files
                .failures
                .iter()
                .filter_map(|failure| failure.archive.as_ref())
                .any(|name| path.ends_with(name));
            if !has_died && !matches!(stored.events.last(), Some(Event::RunEnded { cut_short: None, .. })) {
                files.interrupted.push(path);
            } else if files.runs.iter().all(|other| other.run != stored.run) {
                // A copy is no second launch.
                files.runs.push(stored);
            }
        }
        Ok(files)
    }

    pub fn add_failure(&self, configuration: &PlannedConfiguration, failure: &FailedLaunch) -> Result<()> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        write_json(&self.folder_of(configuration), &format!("{time}{FAILURE_SUFFIX}"), failure)
    }

    pub fn set_aside(&self, interrupted: &Path) -> Result<()> {
        let folder = self.path.join(INTERRUPTED);
        fs::create_dir_all(&folder).map_err(|error| Error::cannot_write(&folder, error))?;
        for path in
            [checksum_file(interrupted), interrupted.to_owned()].into_iter().filter(|path| path.exists())
        {
            let target = folder.join(path.file_name().unwrap_or_default());
            fs::rename(&path, &target).map_err(|error| Error::cannot_write(&target, error))?;
        }
        Ok(())
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let damaged = |why: String| Error::Damaged(format!("cannot read {}: {why}", path.display()));
    let text = text::read_file(path).map_err(|error| damaged(error.to_string()))?;
    serde_json::from_str(&text)
        .map_err(|error| damaged(text::shortened(&error.to_string(), super::MAX_PARSE_ERROR_BYTES)))
}

fn write_json(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec_pretty(value).expect("maps with string keys always serialise");
    let path = folder.join(name);
    let written = fs::create_dir_all(folder)
        .and_then(|()| write_and_rename(&mut json.as_slice(), &hidden_path(folder, "draft"), &path));
    written.map_err(|error| Error::cannot_write(&path, error))
}
