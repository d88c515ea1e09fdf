//! Shows that the server takes the run's images, and how many tokens they add to a prompt.

use super::probe::{PROMPT, refusal};
use super::{Server, preflight};
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::model::plan::Plan;
use crate::model::record::ImageTokens;
use crate::protocol::{Content, Image, Message};

/// Images like those of the run, each list for one request.
#[derive(Default)]
pub(crate) struct ImageSamples {
    /// Each with the words that name it in an error.
    pub typical: Vec<(String, Vec<Image>)>,
    /// Where a request has several generated images, one more.
    pub alone: Option<Image>,
    /// A small one in each of the dataset's formats that the typical ones do not have.
    pub other_formats: Vec<Image>,
}

impl Server {
    /// The count stays absent if the server reports no usage.
    pub fn try_images(&mut self, samples: ImageSamples, plan: &Plan, notes: &mut dyn Notes) -> Result<()> {
        if samples.typical.is_empty() {
            return Ok(());
        }
        notes.note("Counting the tokens that images add to a prompt.");
        let mut counts = Vec::new();
        for (name, images) in samples.typical {
            counts.extend(self.tokens_per_image(&name, images, notes)?);
        }
        let alone = samples.alone.map(|image| self.tokens_per_image("one image", vec![image], notes));
        let alone = alone.transpose()?.flatten();
        for image in samples.other_formats {
            let name = format!("an {}, of which the dataset has some,", image.media_type);
            self.tokens_per_image(&name, vec![image], notes)?;
        }
        counts.sort_by(f64::total_cmp);
        let range = counts.first().zip(counts.last());
        self.info.image_tokens = range.map(|(&least, &most)| ImageTokens { per_image: [least, most], alone });
        preflight::check_context(plan, self.engine, &self.info)
    }

    fn tokens_per_image(&self, name: &str, images: Vec<Image>, notes: &mut dyn Notes) -> Result<Option<f64>> {
        let count = images.len() as f64;
        let mut message = Message::user(PROMPT.to_owned());
        message.add_images(images);
        let exchange = self.probe(&self.shape, &Content::Messages(vec![message]), 1, notes)?;
        if let Some(error) = refusal(&exchange) {
            return Err(self.image_error(name, error, exchange.status));
        }
        let both = exchange.reply.reported_usage().input_tokens.zip(self.info.preflight_input_tokens);
        Ok(both.map(|(with_images, without)| with_images.saturating_sub(without) as f64 / count))
    }
}
