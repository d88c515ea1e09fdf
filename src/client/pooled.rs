//! The reply to an embeddings or a rerank request. The receive path only collects it, and it is decoded later.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::failure::{self, FailureKind, RequestError};
use super::reply::OutputChunk;
use super::{Exchange, ExchangeOutcome, Reply, StreamProgress};
use crate::model::record::ChunkKind;
use crate::protocol::{DecodeError, PooledReply, Task};

/// Room for 2,048 vectors of 4,096 numbers as text.
const MAX_BODY_BYTES: usize = 256 << 20;
/// Far more than a record keeps, so that a key in that part is whole when it is redacted.
const MAX_QUOTED_BYTES: usize = 16 << 10;
const MAX_ERROR_BYTES: usize = 1 << 10;
const TEI_TOKENS_HEADER: &str = "x-compute-tokens";

impl Reply {
    /// The whole body is one chunk, at the time of its last bytes.
    pub(super) async fn read_pooled<S>(
        &mut self,
        headers: &HeaderMap,
        mut reads: S,
        progress: &StreamProgress,
    ) -> Result<(), RequestError>
    where
        S: Stream<Item = Result<(u64, Bytes), RequestError>> + Unpin,
    {
        let number_in = |name| headers.get(name)?.to_str().ok()?.trim().parse::<usize>().ok();
        let mut body = Vec::with_capacity(number_in("content-length").unwrap_or(0).min(MAX_BODY_BYTES));
        let mut last_read_us = None;
        while let Some(read) = reads.next().await {
            let (at_us, bytes) = read?;
            last_read_us = Some(at_us);
            body.extend_from_slice(&bytes);
            if body.len() > MAX_BODY_BYTES {
                let why = format!("the reply ran past the limit of {} MiB", MAX_BODY_BYTES >> 20);
                return Err(FailureKind::Malformed.error(why));
            }
        }
        let at_us = last_read_us.ok_or_else(|| FailureKind::Malformed.error("the reply has no body"))?;
        let body = Bytes::from(body);
        // An error with status 200 is short. The live counts and the watch for an outage need it now.
        if body.len() <= MAX_ERROR_BYTES {
            decode(self.protocol.task(), &body)?;
        }
        self.usage = number_in(TEI_TOKENS_HEADER)
            .and_then(|tokens| to_raw_value(&json!({"prompt_tokens": tokens})).ok());
        self.chunks.push(OutputChunk { at_us, bytes: body.len() as u32, kind: ChunkKind::Pooled });
        self.pooled_body = Some(body);
        self.done = true;
        progress.on_chunk(at_us, true);
        Ok(())
    }
}

impl Exchange {
    /// Also gives the reply its usage, or fails the request if the body holds no results. `None` without any.
    pub fn decode_pooled(&mut self) -> Option<PooledReply> {
        let body = self.reply.pooled_body.clone()?;
        match decode(self.reply.protocol.task(), &body) {
            Ok(mut pooled) => {
                self.reply.usage = pooled.usage.take().or(self.reply.usage.take());
                Some(pooled)
            }
            Err(error) => {
                self.outcome = ExchangeOutcome::Failed(error);
                self.reply = Reply::new(self.reply.protocol);
                None
            }
        }
    }
}

fn decode(task: Task, body: &Bytes) -> Result<PooledReply, RequestError> {
    PooledReply::decode(task, body).map_err(|error| {
        let start = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
        match error {
            DecodeError::Reported => failure::reported(None, &start),
            DecodeError::Malformed { why, is_cut_short } => {
                let kind = if is_cut_short { FailureKind::Truncated } else { FailureKind::Malformed };
                kind.error(format!("{why}: {}", start.trim()))
            }
        }
    })
}
