//! The flags of a run from several machines.

use super::RunOptions;
use super::checks::refuse;
use crate::base::error::Result;
use crate::model::plan::{MAX_SHARDS, Plan, Shard};

/// The merged plan says when each shard began each point, and has to stay within an archive's limits.
const MAX_SHARD_POINTS: usize = 200_000;

/// The environment variables in which a scheduler numbers its tasks.
struct SchedulerVariables {
    index: &'static str,
    /// The number of tasks in this step of the job, which wins over `count` if it is set.
    step_count: Option<&'static str>,
    count: &'static str,
}

const SCHEDULERS: [SchedulerVariables; 2] = [
    // Kubernetes gives a pod only its index, so the manifest has to set the count.
    SchedulerVariables { index: "JOB_COMPLETION_INDEX", step_count: None, count: "JOB_COMPLETIONS" },
    SchedulerVariables {
        index: "SLURM_PROCID",
        step_count: Some("SLURM_STEP_NUM_TASKS"),
        count: "SLURM_NTASKS",
    },
];

/// The value of `--shard`.
pub(super) fn parse(text: &str) -> Result<Shard, String> {
    if text == "auto" {
        return from_scheduler(&|name| std::env::var(name).ok());
    }
    let (index, count) = text.split_once('/').unwrap_or_default();
    valid_shard(index, count).ok_or(format!(
        "write it like 0/4, with the first number from 0 and below the second (at most {MAX_SHARDS}); or auto"
    ))
}

fn valid_shard(index: &str, count: &str) -> Option<Shard> {
    let shard = Shard { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? };
    shard.is_valid().then_some(shard)
}

fn from_scheduler(variable: &dyn Fn(&str) -> Option<String>) -> Result<Shard, String> {
    for scheduler in SCHEDULERS {
        let name = scheduler.index;
        let Some(index) = variable(name) else { continue };
        let Some(count) = scheduler.step_count.and_then(variable).or_else(|| variable(scheduler.count))
        else {
            return Err(format!("{name} is set, but not the number of shards: set {}", scheduler.count));
        };
        return valid_shard(&index, &count)
            .ok_or(format!("{name} is {index}, which is no index among {count} shards"));
    }
    Err("neither SLURM_PROCID nor JOB_COMPLETION_INDEX is set: start it with srun or in an Indexed Job, or write it like 0/4".to_owned())
}

/// Every shard comes to the same answer, so none is left waiting for one that was refused.
pub(super) fn check(options: &RunOptions, plan: &Plan) -> Result<()> {
    let has_start_time = options.start_at.is_some();
    let has_sync_folder = options.sync.is_some();
    let Some(shard) = options.shard else {
        if has_start_time || has_sync_folder || options.shard_wait.is_some() {
            return refuse("--sync, --start-at and --shard-wait need --shard");
        }
        return Ok(());
    };
    if options.simulate.is_some() {
        return refuse(
            "each shard would start a simulator of its own: start one with `bench-serving sim`, and give its --base-url",
        );
    }
    if options.resume.is_some() {
        return refuse(
            "shards cannot be resumed: run the remaining points with the same --label, and `report` joins the two",
        );
    }
    if options.shard_wait.is_some() && !has_sync_folder {
        return refuse("--shard-wait needs --sync: only a folder shows whether the others live");
    }
    if options.rounds.is_some() {
        return refuse("shards do not wait for each other's --rounds: use --repeats");
    }
    if options.stop_on_miss {
        return refuse("a shard sees only its own share, so it cannot --stop-on-miss: leave that out");
    }
    if plan.points.iter().all(|point| shard.share_of(point).shards < shard.count) {
        return refuse(
            "some shards would have nothing to send: use fewer, or a --concurrency and --num-prompts of at least their number",
        );
    }
    if shard.count as usize * plan.points.len() > MAX_SHARD_POINTS {
        return refuse(format!(
            "shards times points is past the limit of {MAX_SHARD_POINTS}, so they could not be merged: split the sweep"
        ));
    }
    if has_start_time && plan.points.len() > 1 && plan.max_seconds.is_none() {
        return refuse("--start-at needs --max-seconds to know when later points start; or use --sync");
    }
    let shares_nonce = has_start_time || has_sync_folder || options.nonce.is_some();
    let has_prefixes = plan.workload_options.shared_prefix.is_some() || plan.workload_options.trace.is_some();
    if has_prefixes && !shares_nonce {
        return refuse(
            "the shards have to agree on the shared prefixes: give --sync, --start-at or one --nonce to all",
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_variables(variables: &[(&str, &str)]) -> Result<Shard, String> {
        from_scheduler(&|wanted| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn a_scheduler_names_the_shard_or_the_error_names_what_is_missing() {
        let third = Ok(Shard { index: 2, count: 4 });
        let slurm = [("SLURM_PROCID", "2"), ("SLURM_NTASKS", "8"), ("SLURM_STEP_NUM_TASKS", "4")];
        assert_eq!(with_variables(&slurm), third);
        assert_eq!(with_variables(&[("JOB_COMPLETION_INDEX", "2"), ("JOB_COMPLETIONS", "4")]), third);
        assert!(
            with_variables(&[("JOB_COMPLETION_INDEX", "2")]).unwrap_err().contains("set JOB_COMPLETIONS")
        );
        assert!(with_variables(&[]).unwrap_err().contains("srun"));
        assert!(parse("4/4").unwrap_err().contains("from 0"));
    }
}
