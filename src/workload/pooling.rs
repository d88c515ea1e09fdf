//! Requests for embeddings and rerank: batches of a dataset's texts, or of synthetic ones.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::synthetic::SyntheticSource;
use super::{PromptSource, Prompts, RequestKey, RequestMeta, nth_repeating};
use crate::base::digest;
use crate::dataset::Prompt;
use crate::model::plan::Point;
use crate::model::record::{Phase, PoolingRecord};
use crate::protocol::{Content, PoolingInputs, Task};

/// Of a synthetic query. Those of MS MARCO have about as many.
pub(super) const QUERY_TOKENS: u32 = 8;
/// With its brackets.
const MARKER_TOKENS: u64 = super::words::MARKER_WORDS as u64 + 2;

/// A dataset's texts, as batches draw on them.
#[derive(Default)]
pub(super) struct TextPool {
    /// Each text's row, and its place among that row's documents. The row's own message has none. Never empty.
    places: Vec<(usize, Option<usize>)>,
    /// By row, where its texts end in `places`.
    row_ends: Vec<usize>,
    /// By its hash, the tokens of each text that was counted.
    pub counted_tokens: HashMap<[u8; 32], u64>,
}

impl TextPool {
    /// For rerank the texts are the documents, or in a file without any the rows' own.
    pub fn new(prompts: &[Prompt], task: Task) -> Self {
        let are_queries = task == Task::Rerank && prompts.iter().any(|prompt| !prompt.documents.is_empty());
        let mut pool = Self::default();
        for (row, prompt) in prompts.iter().enumerate() {
            if !are_queries {
                pool.places.push((row, None));
            }
            pool.places.extend((0..prompt.documents.len()).map(|place| (row, Some(place))));
            pool.row_ends.push(pool.places.len());
        }
        pool
    }

    /// The requests that one pass over it takes.
    pub fn requests(&self, point: &Point) -> usize {
        match point.workload.batch_size {
            Some(batch_size) => self.places.len().div_ceil(batch_size as usize),
            None => self.row_ends.len(),
        }
    }

    /// Past the end it starts again.
    fn texts(&self, prompts: &[Prompt], first: u64, count: usize) -> Vec<String> {
        let text = |position| match *nth_repeating(&self.places, position) {
            (row, Some(place)) => prompts[row].documents[place].clone(),
            (row, None) => message_text(&prompts[row]),
        };
        (first..).take(count).map(text).collect()
    }

    fn batch<'a>(
        &self,
        prompts: &'a [Prompt],
        key: RequestKey<'_>,
        repeats: bool,
    ) -> (&'a Prompt, PoolingInputs) {
        let batch_size = key.point.workload.batch_size.unwrap_or(1) as usize;
        let first = key.index * batch_size as u64;
        let left = self.places.len().saturating_sub(first as usize);
        let count = if repeats { batch_size } else { left.clamp(1, batch_size) };
        let (row, _) = *nth_repeating(&self.places, first);
        (&prompts[row], PoolingInputs { query: None, texts: self.texts(prompts, first, count) })
    }

    fn query<'a>(&self, prompts: &'a [Prompt], key: RequestKey<'_>) -> (&'a Prompt, PoolingInputs) {
        let row = (key.index % prompts.len() as u64) as usize;
        let own = prompts[row].documents.len();
        // A row with fewer than are asked for gets those of the next rows too.
        let count = key.point.workload.documents.map_or(own, |asked| asked as usize);
        let texts = self.texts(prompts, (self.row_ends[row] - own) as u64, count);
        (&prompts[row], PoolingInputs { query: Some(message_text(&prompts[row])), texts })
    }

    fn min_tokens(&self, text: &str) -> u64 {
        let counted =
            if self.counted_tokens.is_empty() { None } else { self.counted_tokens.get(&digest::raw(text)) };
        counted.copied().unwrap_or_else(|| text.split_ascii_whitespace().count() as u64)
    }

    fn describe(&self, inputs: &PoolingInputs, marker_tokens: u64) -> PoolingRecord {
        let mut record = lengths_record(inputs.texts.iter().map(|text| self.min_tokens(text)));
        record.min_query_tokens = inputs.query.as_ref().map_or(0, |query| self.min_tokens(query));
        record.min_tokens_of_longest += record.min_query_tokens + marker_tokens;
        record
    }
}

pub(super) fn message_text(prompt: &Prompt) -> String {
    prompt.messages.iter().map(|message| message.text()).collect::<Vec<_>>().join("\n\n")
}

fn lengths_record(lengths: impl Iterator<Item = u64>) -> PoolingRecord {
    let mut record = PoolingRecord::default();
    for tokens in lengths {
        record.inputs += 1;
        record.min_tokens += tokens;
        record.min_tokens_of_longest = record.min_tokens_of_longest.max(tokens);
    }
    record
}

impl Prompts {
    /// The most inputs that a request will have. Absent for generation.
    pub fn largest_batch(&self) -> Option<u32> {
        let inputs = |point: &Point| match &self.source {
            PromptSource::Dataset(rows) if point.workload.own_documents => {
                rows.iter().map(|row| row.documents.len() as u32).max()
            }
            _ => point.workload.inputs_per_request(),
        };
        self.plan.points.iter().filter_map(inputs).max()
    }

    pub(super) fn pooling_content(
        &self,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let (inputs, mut meta) = match &self.source {
            _ if key.is_short_warmup() => self.warmup_inputs(&[0], key, unique),
            PromptSource::Dataset(prompts) => self.dataset_inputs(prompts, key, unique),
            PromptSource::Synthetic(source)
            | PromptSource::Trace(source, _)
            | PromptSource::Sessions(source, _) => self.synthetic_inputs(source, key, unique),
        };
        if self.plan.protocol.task() == Task::Embed {
            meta.embedded_texts.clone_from(&inputs.texts);
        } else {
            meta.has_distinct_inputs = inputs.has_distinct_texts();
        }
        (Content::Inputs(inputs), meta)
    }

    fn dataset_inputs(
        &self,
        prompts: &[Prompt],
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (PoolingInputs, RequestMeta) {
        let (prompt, mut inputs) = match self.plan.protocol.task() {
            Task::Rerank => self.text_pool.query(prompts, key),
            Task::Embed | Task::Generate => self.text_pool.batch(prompts, key, self.plan.reuse_prompts),
        };
        if key.phase == Phase::Warmup {
            return self.warmup_inputs(
                &inputs.texts.iter().map(String::len).collect::<Vec<_>>(),
                key,
                unique,
            );
        }
        let meta = RequestMeta {
            prompt_id: prompt.id.clone(),
            category: prompt.category.clone(),
            pooling: Some(
                self.text_pool.describe(&inputs, if self.has_marker() { MARKER_TOKENS } else { 0 }),
            ),
            text: inputs.all_texts().collect::<Vec<_>>().join("\n\n"),
            ..RequestMeta::default()
        };
        if self.has_marker() {
            // The model reads the query before each document.
            let starts = match &mut inputs.query {
                Some(query) => std::slice::from_mut(query),
                None => inputs.texts.as_mut_slice(),
            };
            for text in starts {
                text.insert_str(0, &self.marker(unique));
            }
        }
        (inputs, meta)
    }

    /// With a text of about each of these sizes.
    fn warmup_inputs(
        &self,
        bytes: &[usize],
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (PoolingInputs, RequestMeta) {
        let texts = bytes.iter().map(|&bytes| self.warmup_prose(bytes, 0, key, unique).0.text().into_owned());
        let inputs = PoolingInputs { query: None, texts: texts.collect() };
        let meta = RequestMeta {
            prompt_id: format!("warmup-{}", key.index),
            pooling: Some(self.text_pool.describe(&inputs, 0)),
            ..RequestMeta::default()
        };
        (inputs, meta)
    }

    fn synthetic_inputs(
        &self,
        source: &SyntheticSource,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (PoolingInputs, RequestMeta) {
        let RequestKey { point, phase, index, .. } = key;
        let count = u64::from(point.workload.inputs_per_request().unwrap_or(1));
        let length = point.workload.input_tokens.unwrap_or(1);
        let lengths: Vec<u32> =
            (0..count).map(|place| self.jittered(length, "input", index * count + place)).collect();
        let mut repeating = self.random(&format!("inputs {phase:?} {length} {index}"));
        let mut body = ChaCha8Rng::from_rng(&mut repeating);
        // With --cache keep the opening words belong to the input, and so repeat with it.
        let opening = if self.is_cold() { unique } else { &mut repeating };
        let query = point.workload.documents.map(|_| source.composer.text(QUERY_TOKENS, opening));
        let mut texts = Vec::new();
        let mut unmarked = Vec::new();
        for &length in &lengths {
            let composed = source.composer.compose(source.own_tokens(length), Vec::new(), opening, &mut body);
            texts.push(composed.content.into_text());
            unmarked.push(composed.unmarked);
        }
        let meta = RequestMeta {
            prompt_id: format!("{}-{index}", super::synthetic::id_prefix(phase)),
            asked_input_tokens: Some(lengths.iter().copied().fold(0, u32::saturating_add)),
            pooling: Some(lengths_record(lengths.iter().map(|&length| source.own_tokens(length) as u64))),
            text: unmarked.join("\n\n"),
            ..RequestMeta::default()
        };
        (PoolingInputs { query, texts }, meta)
    }
}
