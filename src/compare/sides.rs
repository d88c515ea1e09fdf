//! Which runs make up each side of `compare`.

use super::{ComparedRun, inferred_workloads};
use crate::base::error::{Error, Result};
use crate::base::text::listed;

/// A longer file name, such as an archive's own, is too long to name a side in a sentence.
const MAX_PATH_NAME_BYTES: usize = 24;

/// What one path on the command line holds.
pub(crate) struct PathRuns {
    /// The last part of the path.
    pub name: String,
    pub is_folder: bool,
    pub runs: Vec<ComparedRun>,
}

pub(crate) struct ComparisonSide {
    pub letter: String,
    pub name: String,
    pub runs: Vec<ComparedRun>,
}

/// The runs of a side that has no name yet. There is at least one.
struct RunGroup {
    /// Present if the group takes runs only from this path.
    only_from: Option<GivenPath>,
    runs: Vec<ComparedRun>,
}

#[derive(Clone, PartialEq)]
struct GivenPath {
    /// Its place on the command line, since two paths may have one name.
    index: usize,
    name: String,
}

impl RunGroup {
    fn label(&self) -> &str {
        &self.runs[0].info.label
    }

    fn engine(&self) -> &str {
        &self.runs[0].info.server.engine
    }

    fn short_path_name(&self) -> Option<&str> {
        let name = self.only_from.as_ref()?.name.as_str();
        (name.len() <= MAX_PATH_NAME_BYTES).then_some(name)
    }

    fn has_a_point_of(&self, run: &ComparedRun) -> bool {
        let mut own_points = self.runs.iter().flat_map(|own| &own.points);
        own_points.any(|own| run.points.iter().any(|point| point.key == own.key))
    }
}

/// `names` is empty, or has a name for each side.
pub(crate) fn sides(
    mut paths: Vec<PathRuns>,
    names: &[String],
    note: &mut dyn FnMut(&str),
) -> Result<Vec<ComparisonSide>> {
    drop_duplicates(&mut paths, note);
    let mut groups = group_by_label(paths);
    if groups.len() == 1 {
        groups = group_by_repeated_points(groups.remove(0).runs);
    }
    check_count(&groups, names)?;
    let names = if names.is_empty() { default_names(&groups) } else { names.to_vec() };
    let mut sides = Vec::new();
    for ((group, name), letter) in groups.into_iter().zip(names).zip(letters()) {
        sides.push(ComparisonSide { letter, name, runs: group.runs });
    }
    inferred_workloads::align(&mut sides);
    Ok(sides)
}

/// A to Z, and then A2 to Z2, and so on.
fn letters() -> impl Iterator<Item = String> {
    let suffixes = std::iter::once(String::new()).chain((2..).map(|number: u32| number.to_string()));
    suffixes.flat_map(|suffix| ('A'..='Z').map(move |letter| format!("{letter}{suffix}")))
}

fn check_count(groups: &[RunGroup], names: &[String]) -> Result<()> {
    let count = groups.len();
    if count < 2 {
        let message = "these runs make only one side: name another archive, folder or result file";
        return Err(Error::Input(message.to_owned()));
    }
    if !names.is_empty() && names.len() != count {
        let labels = listed(groups.iter().map(|group| group.label().to_owned())).unwrap_or_default();
        return Err(Error::Input(format!(
            "there are {count} sides ({labels}): give each a --label, or none"
        )));
    }
    Ok(())
}

/// A run that is named by itself and also lies in a folder counts where it was named.
fn drop_duplicates(paths: &mut [PathRuns], note: &mut dyn FnMut(&str)) {
    let mut folders_last: Vec<&mut PathRuns> = paths.iter_mut().collect();
    folders_last.sort_by_key(|path| path.is_folder);
    let mut seen = Vec::new();
    for path in folders_last {
        for run in std::mem::take(&mut path.runs) {
            let identity = (run.info.clone(), run.points.len());
            // A result file says too little about its run to tell a copy from another run.
            if !run.is_result_file && seen.contains(&identity) {
                note(&format!("Leaving out {}: that run was named already.", run.path));
                continue;
            }
            seen.push(identity);
            path.runs.push(run);
        }
    }
}

/// Runs of one label and engine make a group. A folder's runs are never joined with those of another path,
/// and nor are the two paths of `compare A B`.
fn group_by_label(paths: Vec<PathRuns>) -> Vec<RunGroup> {
    let are_two_paths = paths.len() == 2;
    let mut groups: Vec<RunGroup> = Vec::new();
    for (index, PathRuns { name, is_folder, runs }) in paths.into_iter().enumerate() {
        let only_from = if is_folder || are_two_paths { Some(GivenPath { index, name }) } else { None };
        for run in runs {
            let matching = groups.iter_mut().find(|group| {
                group.only_from == only_from
                    && group.label() == run.info.label
                    && group.engine() == run.info.server.engine
            });
            match matching {
                Some(group) => group.runs.push(run),
                None => groups.push(RunGroup { only_from: only_from.clone(), runs: vec![run] }),
            }
        }
    }
    groups
}

/// For runs that all have one label: a run that measures a point again starts another group.
fn group_by_repeated_points(runs: Vec<ComparedRun>) -> Vec<RunGroup> {
    let mut groups: Vec<RunGroup> = Vec::new();
    for run in runs {
        match groups.iter_mut().find(|group| !group.has_a_point_of(&run)) {
            Some(group) => group.runs.push(run),
            None => groups.push(RunGroup { only_from: None, runs: vec![run] }),
        }
    }
    groups
}

/// The labels, engines or paths, whichever first tells all the groups apart. Failing that, letters.
fn default_names(groups: &[RunGroup]) -> Vec<String> {
    distinct_names(groups, |group| Some(group.label()))
        .or_else(|| distinct_names(groups, |group| Some(group.engine())))
        .or_else(|| distinct_names(groups, RunGroup::short_path_name))
        .unwrap_or_else(|| letters().take(groups.len()).collect())
}

/// Absent unless every group has a name, and no two have the same.
fn distinct_names(groups: &[RunGroup], name_of: fn(&RunGroup) -> Option<&str>) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for group in groups {
        let name = name_of(group)?.to_owned();
        if name.is_empty() || names.contains(&name) {
            return None;
        }
        names.push(name);
    }
    Some(names)
}
