//! The images of a point's requests, and the prompt tokens that they added.

use serde::{Deserialize, Serialize};

use crate::analysis::stats::ratio;
use crate::model::record::{ImageTokens, Outcome, Record, RunInfo};

/// Over the `ok` requests that had images.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Images {
    pub requests: u64,
    /// One in a conversation's history counts with every turn.
    pub sent: u64,
    /// The mean size of one, as it was sent.
    pub bytes_per_image: f64,
    /// That over the size of the dataset's own files, which a cold run encodes again. Else 1.
    pub size_ratio: f64,
    /// The mean that an image added to its prompt. Absent if the server reports no usage, or if only pre-flight
    /// requests tell and those disagree.
    pub tokens_per_image: Option<f64>,
    /// Where they disagree: the least and the most.
    pub tokens_range: Option<[f64; 2]>,
    /// Whether every reply told its images' tokens. Otherwise they are those of the pre-flight requests.
    pub tokens_are_reported: bool,
}

#[derive(Default)]
pub(super) struct ImageTally {
    requests: u64,
    images: u64,
    sent_bytes: f64,
    original_bytes: f64,
    reporting_requests: u64,
    reported_tokens: f64,
}

impl ImageTally {
    pub fn add(&mut self, record: &Record) {
        if record.outcome != Outcome::Ok || record.images.is_empty() {
            return;
        }
        self.requests += 1;
        self.images += record.images.len() as u64;
        let bytes = record.image_bytes.unwrap_or_default();
        self.sent_bytes += bytes.sent as f64;
        self.original_bytes += bytes.original as f64;
        if let Some(tokens) = record.reported().image_tokens {
            self.reporting_requests += 1;
            self.reported_tokens += tokens as f64;
        }
    }

    pub fn summary(&self, run: &RunInfo) -> Option<Images> {
        let reported = ratio(self.reported_tokens, self.images as f64)?;
        let tokens_are_reported = self.reporting_requests == self.requests;
        let sampled = run.server.image_tokens;
        let tokens_per_image =
            if tokens_are_reported { Some(reported) } else { sampled.and_then(ImageTokens::of_any_image) };
        Some(Images {
            requests: self.requests,
            sent: self.images,
            bytes_per_image: self.sent_bytes / self.images as f64,
            size_ratio: ratio(self.sent_bytes, self.original_bytes).unwrap_or(1.0),
            tokens_per_image,
            tokens_range: sampled.map(|sampled| sampled.per_image).filter(|_| tokens_per_image.is_none()),
            tokens_are_reported,
        })
    }
}
