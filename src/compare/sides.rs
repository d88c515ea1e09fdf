//! Which runs make up each side of `compare`.

use super::Run;
use super::likeness::are_like_lengths;
use super::run::Measurement;
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::model::plan::Workload;

const LETTERS: std::ops::RangeInclusive<char> = 'A'..='Z';

/// What one path on the command line holds.
pub(crate) struct Argument {
    pub name: String,
    pub is_folder: bool,
    pub runs: Vec<Run>,
}

pub(crate) struct Side {
    pub letter: char,
    pub name: String,
    pub runs: Vec<Run>,
}

/// The runs of one label and engine.
struct Group {
    /// The index and name of the argument that it is kept to, if it is.
    argument: Option<(usize, String)>,
    runs: Vec<Run>,
}

/// `names` are none, or one for each side.
pub(crate) fn sides(
    mut arguments: Vec<Argument>,
    names: &[String],
    note: &mut dyn FnMut(&str),
) -> Result<Vec<Side>> {
    drop_repeated(&mut arguments, note);
    let mut groups = by_label(arguments);
    if groups.len() == 1 {
        groups = by_repeated_points(groups.remove(0).runs);
    }
    let (count, given) = (groups.len(), names.len());
    let refuse = |message: String| Err(Error::Input(message));
    if count < 2 {
        return refuse(
            "these runs make only one side: name another archive, folder or result file".to_owned(),
        );
    } else if count > LETTERS.count() {
        return refuse(format!(
            "these runs make {count} sides: put each side's runs in a folder, and name those"
        ));
    } else if given > 0 && given != count {
        let labels = listed(groups.iter().map(|group| group.runs[0].info.label.clone())).unwrap_or_default();
        return refuse(format!("there are {count} sides ({labels}): give each a --label, or none"));
    }
    let names = if names.is_empty() { telling_names(&groups) } else { names.to_vec() };
    let side = |((group, name), letter): ((Group, String), char)| Side { letter, name, runs: group.runs };
    let mut sides: Vec<Side> = groups.into_iter().zip(names).zip(LETTERS).map(side).collect();
    match_workloads(&mut sides);
    Ok(sides)
}

/// A run that is named by itself and also lies in a folder counts where it was named.
fn drop_repeated(arguments: &mut [Argument], note: &mut dyn FnMut(&str)) {
    let mut order: Vec<&mut Argument> = arguments.iter_mut().collect();
    order.sort_by_key(|argument| argument.is_folder);
    let mut seen = Vec::new();
    for argument in order {
        argument.runs.retain(|run| {
            let is_new = run.is_result_file || !seen.contains(&(run.info.clone(), run.points.len()));
            if is_new {
                seen.push((run.info.clone(), run.points.len()));
            } else {
                note(&format!("Leaving out {}: that run was named already.", run.path));
            }
            is_new
        });
    }
}

/// Folders are never joined with anything else, and nor are the two paths of `compare A B`.
fn by_label(arguments: Vec<Argument>) -> Vec<Group> {
    let are_two = arguments.len() == 2;
    let mut groups: Vec<Group> = Vec::new();
    for (index, Argument { name, is_folder, runs }) in arguments.into_iter().enumerate() {
        let argument = (is_folder || are_two).then_some((index, name));
        for run in runs {
            let identity = |run: &Run| (run.info.label.clone(), run.info.server.engine.clone());
            let is_its =
                |group: &&mut Group| group.argument == argument && identity(&group.runs[0]) == identity(&run);
            match groups.iter_mut().find(is_its) {
                Some(group) => group.runs.push(run),
                None => groups.push(Group { argument: argument.clone(), runs: vec![run] }),
            }
        }
    }
    groups
}

/// Where labels tell nothing apart, a run that measures a point again starts another side.
fn by_repeated_points(runs: Vec<Run>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for run in runs {
        let has = |point: &Measurement| run.points.iter().any(|own| own.key == point.key);
        match groups.iter_mut().find(|group| !group.runs.iter().flat_map(|run| &run.points).any(has)) {
            Some(group) => group.runs.push(run),
            None => groups.push(Group { argument: None, runs: vec![run] }),
        }
    }
    groups
}

/// The first kind of name that differs for all sides.
fn telling_names(groups: &[Group]) -> Vec<String> {
    let kinds: [fn(&Group) -> Option<String>; 3] = [
        |group| Some(group.runs[0].info.label.clone()),
        |group| Some(group.runs[0].info.server.engine.clone()),
        // An archive's own name is too long for a sentence.
        |group| group.argument.clone().map(|(_, name)| name).filter(|name| name.len() <= 24),
    ];
    let telling =
        kinds.iter().filter_map(|kind| groups.iter().map(kind).collect::<Option<Vec<_>>>()).find(|names| {
            names.iter().enumerate().all(|(index, name)| !name.is_empty() && !names[..index].contains(name))
        });
    telling.unwrap_or_else(|| LETTERS.take(groups.len()).map(String::from).collect())
}

/// vLLM's files do not say what lengths were asked for. Each result takes the workload that delivered
/// the nearest lengths, if they are alike.
fn match_workloads(sides: &mut [Side]) {
    let mut points: Vec<&mut Measurement> =
        sides.iter_mut().flat_map(|side| &mut side.runs).flat_map(|run| &mut run.points).collect();
    points.sort_by_key(|point| point.workload_is_inferred);
    let mut known: Vec<(Workload, [f64; 2])> = Vec::new();
    for point in points {
        let Some(lengths) = point.delivered.mean_lengths() else { continue };
        if point.workload_is_inferred {
            let is_alike =
                |other: &[f64; 2]| (0..2).all(|part| are_like_lengths(part, [lengths[part], other[part]]));
            let distance = |other: &[f64; 2]| (lengths[0] - other[0]).abs() + (lengths[1] - other[1]).abs();
            let alike = known.iter().filter(|(_, other)| is_alike(other));
            if let Some((workload, _)) = alike.min_by(|a, b| distance(&a.1).total_cmp(&distance(&b.1))) {
                point.key.workload = *workload;
                continue;
            }
        }
        known.push((point.key.workload, lengths));
    }
    pair_lone_workloads(sides);
}

/// With one workload a side there is no doubt what is meant to pair, and the check of lengths can speak.
fn pair_lone_workloads(sides: &mut [Side]) {
    let points = |side: &'_ Side| -> Vec<(bool, Workload)> {
        side.runs
            .iter()
            .flat_map(|run| &run.points)
            .map(|one| (one.workload_is_inferred, one.key.workload))
            .collect()
    };
    let each: Vec<Vec<(bool, Workload)>> = sides.iter().map(points).collect();
    let are_lone = each.iter().all(|points| points.windows(2).all(|pair| pair[0].1 == pair[1].1));
    if let Some(&(_, workload)) =
        each.iter().flatten().min_by_key(|(is_inferred, _)| *is_inferred).filter(|_| are_lone)
    {
        let all = sides.iter_mut().flat_map(|side| &mut side.runs).flat_map(|run| &mut run.points);
        all.filter(|point| point.workload_is_inferred).for_each(|point| point.key.workload = workload);
    }
}
