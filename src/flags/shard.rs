//! The flags of a run from several machines.

use std::str::FromStr;

use super::RunOptions;
use crate::base::error::{Error, Result};
use crate::model::plan::{MAX_SHARDS, Plan, Shard};

/// The variables that hold a task's index, and those that may hold the number of tasks.
/// Kubernetes gives a pod only its index, so the manifest has to set the other.
const SCHEDULERS: [(&str, &[&str]); 2] = [
    ("JOB_COMPLETION_INDEX", &["JOB_COMPLETIONS"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
];

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "auto" {
            return Self::of_scheduler(&|name| std::env::var(name).ok());
        }
        let (index, count) = text.split_once('/').unwrap_or_default();
        Self::of(index, count).ok_or(format!(
            "write it like 0/4, with the first number from 0 and below the second (at most {MAX_SHARDS}); or auto"
        ))
    }
}

impl Shard {
    fn of(index: &str, count: &str) -> Option<Self> {
        Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
            .filter(Self::is_valid)
    }

    fn of_scheduler(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let found = SCHEDULERS.iter().find_map(|(name, counts)| Some((name, variable(name)?, counts)));
        let (name, index, counts) = found
            .ok_or("neither SLURM_PROCID nor JOB_COMPLETION_INDEX is set: start it with srun or in an Indexed Job, or write it like 0/4")?;
        let count = counts.iter().find_map(|name| variable(name));
        let count = count.ok_or(format!(
            "{name} is set, but not the number of shards: set {}",
            counts[counts.len() - 1]
        ))?;
        Self::of(&index, &count).ok_or(format!("{name} is {index}, which is no index among {count} shards"))
    }
}

/// Every shard comes to the same answer, so none is left waiting for one that was refused.
pub(super) fn check(options: &RunOptions, plan: &Plan) -> Result<()> {
    let (timed, synced) = (options.start_at.is_some(), options.sync.is_some());
    let Some(shard) = options.shard else {
        let is_idle = timed || synced || options.shard_wait.is_some();
        return if is_idle {
            Err(Error::Input("--sync, --start-at and --shard-wait need --shard".to_owned()))
        } else {
            Ok(())
        };
    };
    let mistakes = [
        (
            options.simulate.is_some(),
            "each shard would start a simulator of its own: start one with `bench-serving sim`, and give its --base-url",
        ),
        (
            options.resume.is_some(),
            "shards cannot be resumed: run the remaining points with the same --label, and `report` joins the two",
        ),
        (
            options.shard_wait.is_some() && !synced,
            "--shard-wait needs --sync: only a folder shows whether the others live",
        ),
        (options.rounds.is_some(), "shards do not wait for each other's --rounds: use --repeats"),
        (
            options.stop_on_miss,
            "a shard sees only its own share, so it cannot --stop-on-miss: leave that out",
        ),
        (
            plan.points.iter().all(|point| shard.share_of(point).shards < shard.count),
            "some shards would have nothing to send: use fewer, or a --concurrency and --num-prompts of at least their number",
        ),
        (
            timed && plan.points.len() > 1 && plan.max_seconds.is_none(),
            "--start-at needs --max-seconds to know when later points start; or use --sync",
        ),
        (
            !timed
                && !synced
                && options.nonce.is_none()
                && (plan.workload_options.shared_prefix.is_some() || plan.workload_options.trace.is_some()),
            "the shards have to agree on the shared prefixes: give --sync, --start-at or one --nonce to all",
        ),
    ];
    mistakes
        .into_iter()
        .find(|(is_made, _)| *is_made)
        .map_or(Ok(()), |(_, why)| Err(Error::Input(why.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheduler_names_the_shard_or_the_error_names_what_is_missing() {
        let under = |set: &[(&str, &str)]| {
            Shard::of_scheduler(&|name| {
                set.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
            })
        };
        let third = Ok(Shard { index: 2, count: 4 });
        assert_eq!(
            under(&[("SLURM_PROCID", "2"), ("SLURM_NTASKS", "8"), ("SLURM_STEP_NUM_TASKS", "4")]),
            third
        );
        assert_eq!(under(&[("JOB_COMPLETION_INDEX", "2"), ("JOB_COMPLETIONS", "4")]), third);
        assert!(under(&[("JOB_COMPLETION_INDEX", "2")]).unwrap_err().contains("set JOB_COMPLETIONS"));
        assert!(
            under(&[]).unwrap_err().contains("srun")
                && "4/4".parse::<Shard>().unwrap_err().contains("from 0")
        );
    }
}
