//! Shows that the server takes the run's images, and how many tokens they add to a prompt.

use super::probe::{PROMPT, refusal};
use super::{Server, preflight};
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::model::plan::Plan;
use crate::model::record::ImageTokens;
use crate::protocol::{Content, Image, Message};

impl Server {
    /// `samples` has the images of a few requests. The count stays absent if the server reports no usage.
    pub fn try_images(&mut self, samples: Vec<Vec<Image>>, plan: &Plan, notes: &mut dyn Notes) -> Result<()> {
        if samples.is_empty() {
            return Ok(());
        }
        notes.note("Counting the tokens that images add to a prompt.");
        for images in samples {
            let count = images.len() as u64;
            let mut message = Message::user(PROMPT.to_owned());
            message.add_images(images);
            let exchange = self.probe(&self.shape, &Content::Messages(vec![message]), 1, notes)?;
            if let Some(error) = refusal(&exchange) {
                return Err(self.image_error(error, exchange.status));
            }
            let counted = exchange.reply.reported_usage().input_tokens;
            if let Some((with_images, without)) = counted.zip(self.info.preflight_input_tokens) {
                let total = self.info.image_tokens.get_or_insert(ImageTokens { images: 0, tokens: 0 });
                total.images += count;
                total.tokens += with_images.saturating_sub(without);
            }
        }
        preflight::check_context(plan, self.engine, &self.info)
    }
}
