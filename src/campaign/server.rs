//! A continuous-batching server on a virtual clock. It shares no arithmetic with the analysis that it tests.

use std::collections::VecDeque;
use std::rc::Rc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// What a build of the server costs. Each step prefills the requests that it admits, and then gives every request of
/// the batch one token.
#[derive(Clone)]
pub(super) struct Server {
    pub slots: usize,
    /// A step admits prompts up to this many tokens, and always one.
    pub prefill_budget_tokens: u32,
    pub prefill_ms: f64,
    pub prefill_ms_per_token: f64,
    /// Each prefill takes up to this much longer, evenly spread.
    pub prefill_jitter_ms: f64,
    pub step_ms: f64,
    pub step_ms_per_request: f64,
    /// The standard deviation of a step's time, as a share.
    pub step_noise: f64,
    /// The same for the speed of one start of the server against another.
    pub start_noise: f64,
    /// From the seconds on the run's clock to how many times as long a step that begins then takes.
    pub slowdown: Rc<dyn Fn(f64) -> f64>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            slots: 8,
            prefill_budget_tokens: 512,
            prefill_ms: 10.0,
            prefill_ms_per_token: 0.05,
            prefill_jitter_ms: 4.0,
            step_ms: 8.0,
            step_ms_per_request: 0.5,
            step_noise: 0.03,
            start_noise: 0.0,
            slowdown: Rc::new(|_| 1.0),
        }
    }
}

impl Server {
    pub fn with_slowdown(self, slowdown: impl Fn(f64) -> f64 + 'static) -> Self {
        Self { slowdown: Rc::new(slowdown), ..self }
    }

    /// `seed` decides all of this start's noise, and nothing of the workload.
    pub fn start(&self, seed: u64) -> RunningServer {
        let mut random = SmallRng::seed_from_u64(seed);
        let start_factor = (self.start_noise * random.sample::<f64, _>(StandardNormal)).exp();
        RunningServer {
            costs: self.clone(),
            random,
            start_factor,
            queue: VecDeque::new(),
            batch: Vec::new(),
            step_end_us: None,
        }
    }
}

/// A request, as the server sees it.
pub(super) struct Job {
    pub id: u64,
    /// Those of the prompt that are not cached.
    pub prefill_tokens: u32,
    pub output_tokens: u32,
    /// When each token so far was made.
    pub token_times_us: Vec<u64>,
}

pub(super) struct RunningServer {
    costs: Server,
    random: SmallRng,
    start_factor: f64,
    queue: VecDeque<Job>,
    batch: Vec<Job>,
    /// Absent while it is idle.
    pub step_end_us: Option<u64>,
}

impl RunningServer {
    pub fn submit(&mut self, job: Job, now_us: u64) {
        self.queue.push_back(job);
        if self.step_end_us.is_none() {
            self.begin_step(now_us);
        }
    }

    /// Takes back a request that its client has dropped.
    pub fn abort(&mut self, id: u64) -> Job {
        if self.batch.len() + self.queue.len() == 1 {
            self.step_end_us = None;
        }
        if let Some(index) = self.batch.iter().position(|job| job.id == id) {
            return self.batch.remove(index);
        }
        let index = self.queue.iter().position(|job| job.id == id).unwrap();
        self.queue.remove(index).unwrap()
    }

    /// Gives the requests that the step finished, and begins the next step.
    pub fn end_step(&mut self) -> Vec<Job> {
        let now_us = self.step_end_us.take().unwrap();
        for job in &mut self.batch {
            job.token_times_us.push(now_us);
        }
        let is_finished = |job: &mut Job| job.token_times_us.len() >= job.output_tokens as usize;
        let finished = self.batch.extract_if(.., is_finished).collect();
        self.begin_step(now_us);
        finished
    }

    fn begin_step(&mut self, now_us: u64) {
        let prefill_ms = self.admit();
        if self.batch.is_empty() {
            return;
        }
        let decode_ms = self.costs.step_ms + self.costs.step_ms_per_request * self.batch.len() as f64;
        let noise = (self.costs.step_noise * self.random.sample::<f64, _>(StandardNormal)).exp();
        let slowdown = (self.costs.slowdown)(now_us as f64 / 1e6);
        let step_ms = (prefill_ms + decode_ms) * noise * self.start_factor * slowdown;
        self.step_end_us = Some(now_us + (step_ms * 1e3) as u64);
    }

    /// Moves requests from the queue to free slots, and gives the time that their prefills take.
    fn admit(&mut self) -> f64 {
        let mut tokens = 0;
        let mut prefill_ms = 0.0;
        while self.batch.len() < self.costs.slots
            && let Some(next) = self.queue.front()
        {
            if tokens > 0 && tokens + next.prefill_tokens > self.costs.prefill_budget_tokens {
                break;
            }
            tokens += next.prefill_tokens;
            prefill_ms += self.costs.prefill_ms;
            prefill_ms += self.costs.prefill_ms_per_token * f64::from(next.prefill_tokens);
            prefill_ms += self.costs.prefill_jitter_ms * self.random.random::<f64>();
            self.batch.extend(self.queue.pop_front());
        }
        prefill_ms
    }
}
