//! Shards that share a folder. Each keeps one file in it up to date, and reads the others'.
//!
//! Files are only opened by name and rewritten in place, since a network file system may show a listing
//! or a renamed file late. Whether a shard lives is told by its file's changing, so that takes no common clock.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Barrier, LOOK_EVERY};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::runtime::{self, lock};
use crate::base::text::listed;
use crate::base::units::duration;
use crate::model::plan::{Plan, Point, Shard};

const DEFAULT_WAIT_S: f64 = 120.0;
const BEAT_EVERY: Duration = Duration::from_millis(250);
const TELL_AFTER: Duration = Duration::from_secs(10);
/// From the last shard's being ready to the start: time for all to see it.
const LEAD: SignedDuration = SignedDuration::from_millis(500);
/// A file is padded to this, so that each write replaces all of the last.
const FILE_BYTES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct State {
    /// The meetings of the whole run up to the one that it has come to.
    reached: usize,
    /// When it came to that one, by its own clock.
    at_ms: i64,
    beats: u64,
    has_left: bool,
}

pub(crate) struct Folder {
    path: PathBuf,
    own: Arc<Mutex<(File, State)>>,
    /// By point: its place in the whole run, and the shards that take part in it.
    points: HashMap<String, (usize, u32)>,
    count: u32,
    patience: Duration,
}

fn file_of(folder: &Path, shard: u32) -> PathBuf {
    folder.join(format!("shard-{shard}.json"))
}

fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(FILE_BYTES as u64))
}

/// A network file system shows a write to others only once it is synced.
fn update(own: &Mutex<(File, State)>, change: impl FnOnce(&mut State)) -> io::Result<()> {
    let (file, state) = &mut *lock(own);
    change(state);
    file.write_all_at(format!("{:FILE_BYTES$}", serde_json::to_string(state)?).as_bytes(), 0)?;
    file.sync_data()
}

impl Folder {
    pub(super) fn join(path: &Path, shard: Shard, plan: &Plan, wait_s: Option<f64>) -> Result<Self> {
        fs::create_dir_all(path).map_err(|error| unusable(path, error))?;
        let file = File::create_new(file_of(path, shard.index)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::Input(format!(
                "{} already has a shard {}: give each run a new --sync folder, and each process its own --shard",
                path.display(),
                shard.index
            )),
            _ => unusable(path, error),
        })?;
        let own = Arc::new(Mutex::new((file, State::default())));
        let beating = Arc::downgrade(&own);
        runtime::background_thread("heartbeat", move || {
            // A write that fails looks like silence to the others, and this shard's next meeting reports it.
            while beating.upgrade().map(|own| update(&own, |state| state.beats += 1)).is_some() {
                std::thread::sleep(BEAT_EVERY);
            }
        })?;
        let place =
            |(place, point): (usize, &Point)| (point.id.clone(), (place, shard.share_of(point).shards));
        Ok(Self {
            path: path.to_owned(),
            own,
            points: plan.points.iter().enumerate().map(place).collect(),
            count: shard.count,
            patience: Duration::from_secs_f64(wait_s.unwrap_or(DEFAULT_WAIT_S)),
        })
    }

    /// What the first shard to ask proposed.
    pub(super) fn agreed(&self, name: &str, proposal: &str) -> Result<String> {
        let (path, asked) = (self.path.join(name), Instant::now());
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|file| file.write_all_at(format!("{proposal:.200}\n").as_bytes(), 0)),
        }
        .map_err(|error| unusable(&self.path, error))?;
        loop {
            match read(&path).map_err(|error| unusable(&self.path, error))?.strip_suffix('\n') {
                Some(whole) => return Ok(whole.to_owned()),
                None if asked.elapsed() > self.patience => {
                    return Err(unusable(&self.path, ErrorKind::UnexpectedEof.into()));
                }
                None => std::thread::sleep(LOOK_EVERY),
            }
        }
    }

    /// Waits for all shards, even those that sit the first point out: their checks of the server must not fall into it.
    pub(super) fn gather(
        &self,
        work: &str,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        let message = "another shard in the --sync folder has another plan, model or dataset: give all the same flags and files";
        if self.agreed("work", work)? != work {
            return Err(Error::Input(message.to_owned()));
        }
        let gathered = self.wait_for(self.count, 1, must_stop, notes);
        gathered.map(drop).map_err(|why| Error::System(format!("the shards could not start: {why}")))
    }

    /// Gives the time to go on at, if that is not now.
    pub(super) fn meet(
        &self,
        point: &Point,
        meeting: Barrier,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<Option<Timestamp>, String> {
        let (place, shards) = self.points[&point.id];
        let last = self.wait_for(shards, 2 + 4 * place + meeting as usize, must_stop, notes)?;
        Ok(last.filter(|_| meeting == Barrier::Ready).map(|last| last + LEAD))
    }

    /// Until the first `shards` have all `reached` that meeting. Gives the time at which the last one did.
    fn wait_for(
        &self,
        shards: u32,
        reached: usize,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<Option<Timestamp>, String> {
        let arrived = Instant::now();
        update(&self.own, |state| {
            (state.reached, state.at_ms) = (reached, Timestamp::now().as_millisecond())
        })
        .map_err(|error| unusable(&self.path, error).to_string())?;

        // Each with what its file last said, and since when.
        let mut awaited: Vec<(u32, State, Instant)> =
            (0..shards).map(|shard| (shard, State::default(), arrived)).collect();
        let (mut last_ms, mut has_told) = (0, false);
        while !must_stop() {
            for (shard, known, since) in &mut awaited {
                let state =
                    read(&file_of(&self.path, *shard)).ok().and_then(|text| serde_json::from_str(&text).ok());
                if let Some(state) = state.filter(|state| state != known) {
                    (*known, *since) = (state, Instant::now());
                }
            }
            let there = awaited.extract_if(.., |(_, known, _)| known.reached >= reached);
            last_ms = there.map(|(_, known, _)| known.at_ms).fold(last_ms, i64::max);
            let named = |is_it: &dyn Fn(State, Instant) -> bool| {
                listed(
                    awaited
                        .iter()
                        .filter(|(_, known, since)| is_it(*known, *since))
                        .map(|(shard, ..)| format!("shard {shard}")),
                )
            };
            if let Some(gone) = named(&|known, _| known.has_left) {
                return Err(format!("{gone} left the run; see its own messages"));
            } else if let Some(silent) = named(&|_, since| since.elapsed() > self.patience) {
                let waited = duration(self.patience.as_secs_f64());
                return Err(format!(
                    "{silent} gave no sign of life in {} for {waited}, the --shard-wait",
                    self.path.display()
                ));
            }
            let Some(late) = named(&|_, _| true) else {
                // A clock that is far ahead must not hold the others up.
                return Ok(Some(
                    Timestamp::from_millisecond(last_ms).unwrap_or_default().min(Timestamp::now()),
                ));
            };
            if arrived.elapsed() > TELL_AFTER && !std::mem::replace(&mut has_told, true) {
                notes.note(&format!("Waiting for {late}."));
            }
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(None)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Without it the others only wait longer.
        let _ = update(&self.own, |state| state.has_left = true);
    }
}

fn unusable(folder: &Path, error: io::Error) -> Error {
    Error::Input(format!(
        "cannot use --sync {}: {error}. Name a folder that every shard can write to",
        folder.display()
    ))
}
