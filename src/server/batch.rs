//! Shows that the server takes the run's largest batch of inputs, and how it counts a rerank query.

use super::Server;
use super::probe::{PROMPT, refusal};
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::client::FailureKind;
use crate::protocol::{Content, PoolingInputs, Task};

/// The pre-flight query has more with any tokenizer.
const MIN_QUERY_TOKENS: u64 = 3;

impl Server {
    /// Servers limit the inputs of a request, and a sweep would find that out only at its last points.
    pub fn try_batch(&mut self, count: u32, notes: &mut dyn Notes) -> Result<()> {
        let texts = vec![PROMPT.to_owned(); count as usize];
        let content = Content::Inputs(PoolingInputs { query: None, texts });
        let exchange = self.generate(&self.shape, &content, 0, notes)?;
        if let Some(error) = refusal(&exchange).filter(|error| error.kind == FailureKind::Http4xx) {
            return Err(self.batch_error(error, count));
        }
        if self.access().protocol.task() == Task::Rerank
            && let Some(of_all) = exchange.reply.reported_usage().input_tokens
            && let Some(of_one) = self.info.preflight_input_tokens
        {
            let of_each_further = of_all.saturating_sub(of_one) / u64::from(count - 1);
            self.info.counts_query_once = of_each_further > 0 && of_each_further + MIN_QUERY_TOKENS <= of_one;
        }
        Ok(())
    }
}
