//! Barriers for shards that share a folder. Each shard keeps its own file up to date, and reads the others'.
//!
//! Files are only opened by name and rewritten in place, since a network file system may show a listing
//! or a renamed file late. A shard is alive as long as its file keeps changing, which needs no common clock.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Barrier, POLL_INTERVAL};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::runtime::{self, lock};
use crate::base::text::listed;
use crate::base::units::duration;
use crate::model::plan::{Plan, Point, Shard};

const DEFAULT_WAIT_S: f64 = 120.0;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A wait that is longer than this gets a note.
const MAX_SILENT_WAIT: Duration = Duration::from_secs(10);
/// From the last shard's arrival to the start of a measurement: time for all shards to see that arrival.
const START_DELAY: SignedDuration = SignedDuration::from_millis(500);
/// A shard's file is padded to this length, so that each write replaces all of the previous one.
const FILE_BYTES: usize = 256;

const NONCE_FILE: &str = "nonce";
const WORKLOAD_FILE: &str = "work";

/// The barriers of a run are numbered in order: the rendezvous, and then those of each point.
const RENDEZVOUS_NUMBER: usize = 1;
const BARRIERS_PER_POINT: usize = 4;

/// The contents of a shard's file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct ShardStatus {
    /// The number of the latest barrier that it has reached, or 0.
    #[serde(rename = "reached")]
    barrier_number: usize,
    /// When it reached that barrier, in Unix time by its own clock.
    #[serde(rename = "at_ms")]
    arrived_ms: i64,
    #[serde(rename = "beats")]
    heartbeats: u64,
    has_left: bool,
}

/// This shard's own file.
struct StatusFile {
    file: File,
    status: ShardStatus,
}

/// A shard that has not been seen at the barrier yet.
struct AwaitedShard {
    index: u32,
    status: ShardStatus,
    /// When its status was last seen to change.
    changed: Instant,
}

#[derive(Clone, Copy)]
struct SyncedPoint {
    /// Its index in the whole run's plan.
    index: usize,
    /// How many shards take part in it. They are the first ones.
    shards: u32,
}

pub(crate) struct SyncFolder {
    path: PathBuf,
    own_file: Arc<Mutex<StatusFile>>,
    points: HashMap<String, SyncedPoint>,
    shard_count: u32,
    /// How long another shard's file may stay unchanged.
    timeout: Duration,
}

impl SyncFolder {
    pub(super) fn join(path: &Path, shard: Shard, plan: &Plan, wait_s: Option<f64>) -> Result<Self> {
        fs::create_dir_all(path).map_err(|error| unusable(path, error))?;
        let file = match File::create_new(status_path(path, shard.index)) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::Input(format!(
                    "{} already has a shard {}: give each run a new --sync folder, and each process its own --shard",
                    path.display(),
                    shard.index
                )));
            }
            Err(error) => return Err(unusable(path, error)),
        };
        let own_file = Arc::new(Mutex::new(StatusFile { file, status: ShardStatus::default() }));
        let weak_file = Arc::downgrade(&own_file);
        runtime::background_thread("heartbeat", move || send_heartbeats(&weak_file))?;

        let mut points = HashMap::new();
        for (index, point) in plan.points.iter().enumerate() {
            points.insert(point.id.clone(), SyncedPoint { index, shards: shard.share_of(point).shards });
        }
        let timeout = Duration::from_secs_f64(wait_s.unwrap_or(DEFAULT_WAIT_S));
        Ok(Self { path: path.to_owned(), own_file, points, shard_count: shard.count, timeout })
    }

    pub(super) fn rename_points(&mut self, before: &[Point], after: &[Point]) {
        super::rename_keys(&mut self.points, before, after);
    }

    pub(super) fn agree_on_nonce(&self, proposal: &str) -> Result<String> {
        self.first_proposal(NONCE_FILE, proposal)
    }

    /// Waits even for the shards that take no part in the first point, so that their checks of the server
    /// do not fall into it.
    pub(super) fn rendezvous(
        &self,
        workload_hash: &str,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        if self.first_proposal(WORKLOAD_FILE, workload_hash)? != workload_hash {
            let message = "another shard in the --sync folder has another plan, model or dataset: \
                           give all the same flags and files";
            return Err(Error::Input(message.to_owned()));
        }
        self.wait_for_shards(self.shard_count, RENDEZVOUS_NUMBER, must_stop, notes)
            .map_err(|why| Error::System(format!("the shards could not start: {why}")))?;
        Ok(())
    }

    /// Waits for the point's other shards. Gives the time at which all go on, if that is not at once.
    pub(super) fn wait_at(
        &self,
        point: &Point,
        barrier: Barrier,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<Option<Timestamp>, String> {
        let SyncedPoint { index, shards } = self.points[&point.id];
        let last_arrival = self.wait_for_shards(shards, barrier_number(index, barrier), must_stop, notes)?;
        match barrier {
            Barrier::Ready => Ok(last_arrival.map(|time| time + START_DELAY)),
            Barrier::Begin | Barrier::Warm | Barrier::Done => Ok(None),
        }
    }

    /// Gives the value that all shards use: that of the first one to propose any under this file name.
    fn first_proposal(&self, file_name: &str, proposal: &str) -> Result<String> {
        let path = self.path.join(file_name);
        let cannot_use = |error| unusable(&self.path, error);
        let started = Instant::now();
        match File::create_new(&path) {
            // Cut to fit into what `read_small` reads.
            Ok(file) => file.write_all_at(format!("{proposal:.200}\n").as_bytes(), 0).map_err(cannot_use)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(cannot_use(error)),
        }
        loop {
            // The newline shows that the other shard's write is whole.
            if let Some(value) = read_small(&path).map_err(cannot_use)?.strip_suffix('\n') {
                return Ok(value.to_owned());
            }
            if started.elapsed() > self.timeout {
                return Err(cannot_use(ErrorKind::UnexpectedEof.into()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until the first `shards` have all reached a barrier, and gives the time at which the last
    /// one did. That is absent if `must_stop` ended the wait.
    fn wait_for_shards(
        &self,
        shards: u32,
        barrier_number: usize,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<Option<Timestamp>, String> {
        let started = Instant::now();
        self.announce_arrival(barrier_number).map_err(|error| unusable(&self.path, error).to_string())?;

        let unseen = |index| AwaitedShard { index, status: ShardStatus::default(), changed: started };
        let mut awaited: Vec<AwaitedShard> = (0..shards).map(unseen).collect();
        let mut last_arrival_ms = 0;
        let mut has_noted_wait = false;
        while !must_stop() {
            for shard in &mut awaited {
                shard.refresh(&self.path);
            }
            for arrived in awaited.extract_if(.., |shard| shard.status.barrier_number >= barrier_number) {
                last_arrival_ms = last_arrival_ms.max(arrived.status.arrived_ms);
            }
            self.check_alive(&awaited)?;
            let Some(late) = shard_names(awaited.iter()) else {
                // A clock that is far ahead must not hold the others up.
                let last_arrival = Timestamp::from_millisecond(last_arrival_ms).unwrap_or_default();
                return Ok(Some(last_arrival.min(Timestamp::now())));
            };
            if !has_noted_wait && started.elapsed() > MAX_SILENT_WAIT {
                has_noted_wait = true;
                notes.note(&format!("Waiting for {late}."));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(None)
    }

    fn announce_arrival(&self, barrier_number: usize) -> io::Result<()> {
        lock(&self.own_file).update(|status| {
            status.barrier_number = barrier_number;
            status.arrived_ms = Timestamp::now().as_millisecond();
        })
    }

    fn check_alive(&self, awaited: &[AwaitedShard]) -> Result<(), String> {
        if let Some(gone) = shard_names(awaited.iter().filter(|shard| shard.status.has_left)) {
            return Err(format!("{gone} left the run; see its own messages"));
        }
        let timed_out = awaited.iter().filter(|shard| shard.changed.elapsed() > self.timeout);
        if let Some(silent) = shard_names(timed_out) {
            return Err(format!(
                "{silent} gave no sign of life in {} for {}, the --shard-wait",
                self.path.display(),
                duration(self.timeout.as_secs_f64())
            ));
        }
        Ok(())
    }
}

impl Drop for SyncFolder {
    fn drop(&mut self) {
        // If this fails, the other shards only wait longer.
        let _ = lock(&self.own_file).update(|status| status.has_left = true);
    }
}

impl StatusFile {
    fn update(&mut self, change: impl FnOnce(&mut ShardStatus)) -> io::Result<()> {
        change(&mut self.status);
        let padded = format!("{:FILE_BYTES$}", serde_json::to_string(&self.status)?);
        self.file.write_all_at(padded.as_bytes(), 0)?;
        // A network file system shows a write to others only once it is synced.
        self.file.sync_data()
    }
}

impl AwaitedShard {
    /// A file that is missing or half written counts as unchanged.
    fn refresh(&mut self, folder: &Path) {
        if let Ok(text) = read_small(&status_path(folder, self.index))
            && let Ok(status) = serde_json::from_str::<ShardStatus>(&text)
            && status != self.status
        {
            self.status = status;
            self.changed = Instant::now();
        }
    }
}

/// Returns once the `SyncFolder` has been dropped.
fn send_heartbeats(own_file: &Weak<Mutex<StatusFile>>) {
    while let Some(file) = own_file.upgrade() {
        // A failed write looks like silence to the others, and this shard's next barrier reports the error.
        let _ = lock(&file).update(|status| status.heartbeats += 1);
        // Held through the sleep, it would keep the file open after the run.
        drop(file);
        std::thread::sleep(HEARTBEAT_INTERVAL);
    }
}

fn barrier_number(point_index: usize, barrier: Barrier) -> usize {
    let within_point = match barrier {
        Barrier::Begin => 1,
        Barrier::Warm => 2,
        Barrier::Ready => 3,
        Barrier::Done => 4,
    };
    RENDEZVOUS_NUMBER + BARRIERS_PER_POINT * point_index + within_point
}

/// Absent if there are no shards.
fn shard_names<'a>(shards: impl Iterator<Item = &'a AwaitedShard>) -> Option<String> {
    listed(shards.map(|shard| format!("shard {}", shard.index)))
}

fn status_path(folder: &Path, shard_index: u32) -> PathBuf {
    folder.join(format!("shard-{shard_index}.json"))
}

fn read_small(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(FILE_BYTES as u64))
}

fn unusable(folder: &Path, error: io::Error) -> Error {
    Error::Input(format!(
        "cannot use --sync {}: {error}. Name a folder that every shard can write to",
        folder.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shards of different builds may share a folder.
    #[test]
    fn a_status_keeps_its_released_keys_and_barrier_numbers() {
        let status = ShardStatus {
            barrier_number: barrier_number(1, Barrier::Ready),
            arrived_ms: 5,
            heartbeats: 7,
            has_left: false,
        };
        let expected = r#"{"reached":8,"at_ms":5,"beats":7,"has_left":false}"#;
        assert_eq!(serde_json::to_string(&status).unwrap(), expected);
    }
}
