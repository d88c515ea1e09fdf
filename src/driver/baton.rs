//! In an open loop one idle worker at a time takes the next request and waits until it is due.
//!
//! It is always the first of the idle ones, so that few workers are ever used and their connections stay open.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::base::runtime::lock;

#[derive(Default)]
pub(super) struct Baton(Mutex<State>);

#[derive(Default)]
struct State {
    is_held: bool,
    idle: BTreeMap<u32, oneshot::Sender<()>>,
}

/// Dropping it passes the baton on.
pub(super) struct Held<'a>(&'a Baton);

impl Baton {
    pub async fn take(&self, worker: u32) -> Held<'_> {
        let (pass, passed) = oneshot::channel();
        let must_wait = {
            let mut state = lock(&self.0);
            let must_wait = std::mem::replace(&mut state.is_held, true);
            state.idle.extend(must_wait.then_some((worker, pass)));
            must_wait
        };
        if must_wait {
            // The sender lives as long as the baton does.
            let _ = passed.await;
        }
        Held(self)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.is_held = std::iter::from_fn(|| state.idle.pop_first()).any(|(_, pass)| pass.send(()).is_ok());
    }
}
