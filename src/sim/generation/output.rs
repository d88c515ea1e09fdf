//! Passes generated tokens through the engine's parser, and writes their events and the reply's ending.

use tokio::time::Instant;

use super::Generation;
use crate::sim::Dialect;
use crate::sim::cache::BLOCK_TOKENS;
use crate::sim::events::FinalStats;
use crate::sim::parser::{OutputChannel, ParsedToken};
use crate::sim::reply::{PlannedEnding, PlannedFinishReason};
use crate::sim::truth::TruthOutcome;

impl Generation {
    /// Writes the tokens that are generated but not sent and, after the reply's last token, its ending.
    pub(super) fn write_unsent_tokens(&mut self, frame: &mut String) {
        self.count_output(u64::from(self.generated_tokens - self.sent.output));
        self.parse_unsent_tokens();
        let is_last = self.generated_tokens == self.reply.tokens;
        let recovered_text = if is_last { self.finish_parsing() } else { String::new() };

        let mut shows_text = self.write_all_but_last_event(frame);
        self.delta.add_to_answer(&recovered_text);
        let stats = if is_last { self.final_stats() } else { None };
        shows_text |= self.write_delta(frame, stats.as_ref());
        if is_last {
            self.write_ending(frame, stats);
        }

        let record = &mut self.in_flight.record;
        record.output_tokens = self.sent.output;
        record.harmony_error = self.reply.script.error_within(self.sent.output);
        if shows_text {
            let now_us = self.state.micros_at(Instant::now());
            record.first_token_us.get_or_insert(now_us);
            record.last_token_us = Some(now_us);
        }
    }

    fn count_output(&mut self, tokens: u64) {
        self.state.truth().update_totals(|totals| totals.output_tokens += tokens);
        if let Some(slot) = &mut self.slot {
            slot.kv_tokens.add(tokens);
        }
        // Iterations are logged without speculation too, because they also report the batch's load.
        if self.state.config.engine.logs_iterations() {
            self.state.iterations().record_step(self.deadline, &self.state.batch);
        }
    }

    fn parse_unsent_tokens(&mut self) {
        self.batch.clear();
        for position in self.sent.output..self.generated_tokens {
            let token = self.reply.script.token(position);
            let channel = self.parser.read(&token);
            self.batch.push(ParsedToken { token, channel });
        }
        if let Some(ending) = self.parser.end_batch(&mut self.batch) {
            self.reply.tokens = self.generated_tokens;
            self.reply.ending = ending;
        }
    }

    /// Returns the text that the parser adds to the answer. A stream that breaks never gets that far.
    fn finish_parsing(&mut self) -> String {
        let PlannedEnding::Finish(_) = self.reply.ending else { return String::new() };
        match self.parser.finish() {
            Ok(text) => text,
            Err(error) => {
                self.reply.ending = PlannedEnding::Error(error);
                String::new()
            }
        }
    }

    /// Leaves the batch's last event in `delta`. Returns whether those before it show any text.
    fn write_all_but_last_event(&mut self, frame: &mut String) -> bool {
        let config = &self.state.config;
        let is_single_token = config.engine.sends_one_token_per_event() && config.stream_interval == 1;
        let bills_arguments_as_reasoning = config.engine == Dialect::Vllm && self.request.is_harmony;
        let mut shows_text = false;
        for index in 0..self.batch.len() {
            let is_full = is_single_token && self.delta.tokens() > 0;
            if is_full || !self.delta.accepts(&self.batch[index]) {
                shows_text |= self.write_delta(frame, None);
            }
            let parsed = &self.batch[index];
            self.delta.add(parsed);
            self.calls.add(parsed);
            self.sent.output += 1;
            if parsed.channel == Some(OutputChannel::Reasoning)
                || (bills_arguments_as_reasoning && parsed.channel == Some(OutputChannel::Arguments))
            {
                self.sent.reasoning += 1;
            }
        }
        shows_text
    }

    /// Empties `delta`, and returns whether its event shows any text.
    fn write_delta(&mut self, frame: &mut String, stats: Option<&FinalStats>) -> bool {
        self.delta.calls = self.calls.release(stats.map(|stats| stats.reason));
        let shows_text = self.events.shows_text(&self.delta);
        self.events.write_tokens(frame, &self.delta, self.sent, stats);
        self.delta.clear();
        shows_text
    }

    /// Present if the reply ends with a finish reason.
    fn final_stats(&self) -> Option<FinalStats> {
        let reason = match self.reply.ending {
            PlannedEnding::Finish(reason) => reason,
            PlannedEnding::StopThenCancelled => PlannedFinishReason::Stop,
            PlannedEnding::Error(_)
            | PlannedEnding::Malformed
            | PlannedEnding::Truncated
            | PlannedEnding::Stalled
            | PlannedEnding::Reset => return None,
        };
        let slot = self.slot.as_ref()?;
        let record = &self.in_flight.record;
        let cacheable_tokens = if self.state.config.prefix_cache {
            record.prompt_tokens.min(self.state.config.cache_tokens) / BLOCK_TOKENS * BLOCK_TOKENS
        } else {
            0
        };
        let reports_drafts = self.request.report_drafts && self.drafts.steps > 0;
        Some(FinalStats {
            reason,
            cached_tokens: record.cached_tokens,
            newly_cached_tokens: cacheable_tokens.saturating_sub(record.cached_tokens),
            tokens: self.sent,
            prefill: self.prefill_end - slot.acquired_at,
            decode: self.prefill_end.elapsed(),
            drafts: reports_drafts.then(|| self.drafts.clone()),
        })
    }

    /// Writes the events after the last token, frees the slot and records the outcome.
    fn write_ending(&mut self, frame: &mut String, stats: Option<FinalStats>) {
        let stats = || stats.expect("a reply with a finish reason has stats after its last token");
        let outcome = match &self.reply.ending {
            // A stalled request keeps its slot until the client disconnects.
            PlannedEnding::Stalled => return,
            PlannedEnding::Finish(reason) => {
                self.events.write_finish(frame, &stats());
                match reason {
                    PlannedFinishReason::Stop
                    | PlannedFinishReason::ToolCalls
                    | PlannedFinishReason::Length => TruthOutcome::Completed,
                    PlannedFinishReason::Abort | PlannedFinishReason::Cancelled => TruthOutcome::Failed,
                }
            }
            PlannedEnding::StopThenCancelled => {
                self.events.write_finish_then_cancelled(frame, stats());
                TruthOutcome::Completed
            }
            PlannedEnding::Error(error) => {
                self.events.write_error(frame, error);
                TruthOutcome::Failed
            }
            PlannedEnding::Malformed => {
                self.events.write_malformed(frame);
                TruthOutcome::Failed
            }
            PlannedEnding::Truncated | PlannedEnding::Reset => TruthOutcome::Failed,
        };
        self.slot = None;
        if !self.request.trtllm_harmony {
            self.state.truth().finished_drafts.add(&self.drafts);
        }
        self.in_flight.record.outcome = outcome;
    }
}
