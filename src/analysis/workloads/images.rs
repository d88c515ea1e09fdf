//! The images of a point's requests, and the prompt tokens that they added.

use serde::{Deserialize, Serialize};

use crate::model::record::{ImageTokens, Outcome, Record, RunInfo};

/// Over the `ok` requests that had images.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Images {
    pub requests: u64,
    /// One in a conversation's history counts with every turn.
    pub sent: u64,
    /// The mean that an image added to its prompt. Absent if the server reports no usage.
    pub tokens_per_image: Option<f64>,
    /// Whether every reply told its images' tokens. Otherwise the mean is that of the pre-flight requests.
    pub tokens_are_reported: bool,
}

#[derive(Default)]
pub(super) struct ImageTally {
    requests: u64,
    images: u64,
    reporting_requests: u64,
    reported_tokens: u64,
}

impl ImageTally {
    pub fn add(&mut self, record: &Record) {
        if record.outcome != Outcome::Ok || record.images.is_empty() {
            return;
        }
        self.requests += 1;
        self.images += record.images.len() as u64;
        if let Some(tokens) = record.reported().image_tokens {
            self.reporting_requests += 1;
            self.reported_tokens += tokens;
        }
    }

    pub fn summary(&self, run: &RunInfo) -> Option<Images> {
        let tokens_are_reported = self.reporting_requests == self.requests;
        let reported = ImageTokens { images: self.images, tokens: self.reported_tokens };
        let counted = if tokens_are_reported { Some(reported) } else { run.server.image_tokens };
        (self.requests > 0).then(|| Images {
            requests: self.requests,
            sent: self.images,
            tokens_per_image: counted.map(ImageTokens::per_image),
            tokens_are_reported,
        })
    }
}
