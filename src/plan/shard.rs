//! One process's share of a run that several make together.
//!
//! The shards deal out the workers of each point in turn, and the requests go with the workers, so
//! together they send just what one process would.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Plan, Point, RunOptions};
use crate::error::{Error, Result};

const MOST_SHARDS: u32 = 4096;
/// The variables that hold a task's index, and those that may hold the number of tasks.
/// Kubernetes gives a pod only its index, so the manifest has to set the other.
const SCHEDULERS: [(&str, &[&str]); 2] = [
    ("JOB_COMPLETION_INDEX", &["JOB_COMPLETIONS"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    /// From 0.
    pub index: u32,
    pub count: u32,
}

/// What a shard's plan adds. Its own points are its shares of these, under the same ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sharding {
    #[serde(flatten)]
    pub shard: Shard,
    /// Whether it had `--sync` or `--start-at`, and so the nonce of the run's other shards.
    pub in_step: bool,
    pub whole_points: Vec<Point>,
}

/// A shard's part in one point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    index: u64,
    /// The shards that take part, which are fewer than all at a load of few users.
    pub shards: u32,
    /// The workers of all of them. An open loop without a cap has one for each.
    seats: u64,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "auto" {
            return Self::of_scheduler(&|name| std::env::var(name).ok());
        }
        let (index, count) = text.split_once('/').unwrap_or_default();
        Self::of(index, count).ok_or(format!(
            "write it like 0/4, with the first number from 0 and below the second (at most {MOST_SHARDS}); or auto"
        ))
    }
}

impl Shard {
    pub const ALONE: Self = Self { index: 0, count: 1 };

    fn of(index: &str, count: &str) -> Option<Self> {
        Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
            .filter(Self::is_valid)
    }

    pub fn is_valid(&self) -> bool {
        self.index < self.count && self.count <= MOST_SHARDS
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

    pub fn share_of(self, whole: &Point) -> Share {
        let seats = whole.concurrency.unwrap_or(self.count).max(1);
        let most = whole.num_prompts.unwrap_or(u64::MAX).clamp(1, seats.into()) as u32;
        Share { index: self.index.into(), shards: self.count.min(most), seats: seats.into() }
    }
}

impl Share {
    pub fn takes_part(self) -> bool {
        self.index < self.shards.into()
    }

    fn of_seats(self, seats: u64) -> u64 {
        seats.saturating_sub(self.index).div_ceil(self.shards.into())
    }

    /// How many of the whole point's first `requests` are this shard's.
    pub fn count(self, requests: u64) -> u64 {
        requests / self.seats * self.of_seats(self.seats) + self.of_seats(requests % self.seats)
    }

    /// The number in the whole point of this shard's worker, or of its request.
    pub fn in_whole(self, own: u64) -> u64 {
        let seats = self.of_seats(self.seats).max(1);
        own / seats * self.seats + self.index + own % seats * u64::from(self.shards)
    }

    pub fn owns(self, in_whole: u64) -> bool {
        in_whole % self.seats % u64::from(self.shards) == self.index
    }

    fn point(self, whole: &Point) -> Point {
        let seats = self.of_seats(self.seats);
        Point {
            concurrency: whole.concurrency.map(|_| seats as u32),
            rate: whole.rate.map(|rate| rate * seats as f64 / self.seats as f64),
            num_prompts: whole.num_prompts.map(|count| self.count(count)),
            warmup: whole.warmup.map(|count| self.count(count)),
            ..whole.clone()
        }
    }
}

impl Plan {
    /// The plan of that shard; or this one, without any.
    pub fn of_shard(&self, shard: Option<Shard>) -> Self {
        let Some(shard) = shard else { return self.clone() };
        let own = |whole| {
            Some(shard.share_of(whole)).filter(|share| share.takes_part()).map(|share| share.point(whole))
        };
        Self {
            points: self.points.iter().filter_map(own).collect(),
            shard: Some(Sharding { shard, in_step: false, whole_points: self.points.clone() }),
            ..self.clone()
        }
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
                && (plan.shaping.shared_prefix.is_some() || plan.shaping.trace.is_some()),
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
    fn the_shards_together_have_each_worker_and_each_request_once() {
        for (count, users, requests) in (1..6).flat_map(|count| {
            [None, Some(1), Some(3), Some(7), Some(8)]
                .into_iter()
                .flat_map(move |users| [2, 13, 40].map(|n| (count, users, n)))
        }) {
            let whole = Point {
                concurrency: users,
                rate: Some(6.0),
                num_prompts: Some(requests),
                ..Point::default()
            };
            let shares = (0..count)
                .map(|index| Shard { index, count }.share_of(&whole))
                .filter(|share| share.takes_part());
            let (mut sent, mut workers, mut rate) = (Vec::new(), 0, 0.0);
            for share in shares {
                let own = share.point(&whole);
                let numbers: Vec<u64> =
                    (0..own.num_prompts.unwrap()).map(|own| share.in_whole(own)).collect();
                assert!(!numbers.is_empty() && numbers.iter().all(|&number| share.owns(number)));
                sent.extend(numbers);
                (workers, rate) = (workers + own.concurrency.unwrap_or(0), rate + own.rate.unwrap());
            }
            sent.sort_unstable();
            assert_eq!((sent, workers), ((0..requests).collect(), users.unwrap_or(0)), "{count} {users:?}");
            assert!((rate - 6.0).abs() < 1e-9);
        }
    }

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
