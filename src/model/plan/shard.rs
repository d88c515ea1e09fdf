//! One process's share of a run that several make together.
//!
//! The shards deal out the workers of each point in turn, and the requests go with the workers, so
//! together they send just what one process would.

use serde::{Deserialize, Serialize};

use super::{Load, Plan, Point};

pub(crate) const MAX_SHARDS: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    /// From 0.
    pub index: u32,
    pub count: u32,
}

/// What a shard's plan adds. Its own points are its shares of these, under the same ids.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sharding {
    pub shard: Shard,
    /// Whether it had `--sync` or `--start-at`, and so the nonce of the run's other shards.
    pub synchronised: bool,
    pub whole_points: Vec<Point>,
}

/// A shard's part in one point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    index: u64,
    /// The shards that take part, which are fewer than all at a low concurrency.
    pub shards: u32,
    /// The workers of all of them. An open loop without a cap has one for each.
    workers: u64,
}

impl Shard {
    pub const ALONE: Self = Self { index: 0, count: 1 };

    pub fn is_valid(&self) -> bool {
        self.index < self.count && self.count <= MAX_SHARDS
    }

    pub fn share_of(self, whole: &Point) -> Share {
        let workers = whole.concurrency().unwrap_or(self.count).max(1);
        let with_work = whole.num_prompts.unwrap_or(u64::MAX).clamp(1, workers.into()) as u32;
        Share { index: self.index.into(), shards: self.count.min(with_work), workers: workers.into() }
    }
}

impl Share {
    pub fn takes_part(self) -> bool {
        self.index < self.shards.into()
    }

    /// How many of the whole point's first `workers` are this shard's.
    fn own_workers(self, workers: u64) -> u64 {
        workers.saturating_sub(self.index).div_ceil(self.shards.into())
    }

    /// How many of the whole point's first `requests` are this shard's.
    pub fn count(self, requests: u64) -> u64 {
        requests / self.workers * self.own_workers(self.workers) + self.own_workers(requests % self.workers)
    }

    /// The number in the whole point of this shard's worker, or of its request.
    pub fn in_whole(self, own: u64) -> u64 {
        let workers = self.own_workers(self.workers).max(1);
        own / workers * self.workers + self.index + own % workers * u64::from(self.shards)
    }

    pub fn owns(self, in_whole: u64) -> bool {
        in_whole % self.workers % u64::from(self.shards) == self.index
    }

    fn point(self, whole: &Point) -> Point {
        let workers = self.own_workers(self.workers);
        let load = match whole.load {
            Load::Closed(_) => Load::Closed(workers as u32),
            Load::Rate(rate) => Load::Rate(rate * workers as f64 / self.workers as f64),
            Load::Trace(speed) => Load::Trace(speed),
        };
        Point {
            load,
            max_in_flight: whole.max_in_flight.map(|_| workers as u32),
            num_prompts: whole.num_prompts.map(|count| self.count(count)),
            warmup: whole.warmup.map(|count| self.count(count)),
            ..whole.clone()
        }
    }
}

impl Plan {
    /// That shard's share of this plan, or all of it if the run is not sharded.
    pub fn of_shard(&self, shard: Option<Shard>) -> Self {
        let Some(shard) = shard else { return self.clone() };
        let own = |whole| {
            let share = shard.share_of(whole);
            share.takes_part().then(|| share.point(whole))
        };
        Self {
            points: self.points.iter().filter_map(own).collect(),
            shard: Some(Sharding { shard, synchronised: false, whole_points: self.points.clone() }),
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_together_have_each_worker_and_each_request_once() {
        for (count, cap, requests) in (1..6).flat_map(|count| {
            [None, Some(1), Some(3), Some(7), Some(8)]
                .into_iter()
                .flat_map(move |cap| [2, 13, 40].map(|n| (count, cap, n)))
        }) {
            let whole = Point {
                max_in_flight: cap,
                load: Load::Rate(6.0),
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
                assert!(!numbers.is_empty());
                assert!(numbers.iter().all(|&number| share.owns(number)));
                sent.extend(numbers);
                workers += own.concurrency().unwrap_or(0);
                rate += own.load.value();
            }
            sent.sort_unstable();
            assert_eq!((sent, workers), ((0..requests).collect(), cap.unwrap_or(0)), "{count} {cap:?}");
            assert!((rate - 6.0).abs() < 1e-9);
        }
    }
}
