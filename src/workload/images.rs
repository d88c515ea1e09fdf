//! The images of a request. Engines cache an image by its pixels, so in a cold run no two are alike.

use std::collections::HashSet;

use image::ImageFormat;
use rand::rngs::ChaCha8Rng;

use super::image_files::{generated, small_in_format};
use super::{PromptSource, Prompts, RequestKey};
use crate::base::text::distinct;
use crate::dataset::Prompt;
use crate::model::plan::GeneratedImages;
use crate::model::record::Phase;
use crate::protocol::{Content, Image, Message, MessagePart, Role};
use crate::server::ImageSamples;

/// By row, whether no image of it stands in an earlier row, or twice in this one.
pub(super) fn first_uses(prompts: &[Prompt]) -> Vec<bool> {
    let mut seen = HashSet::new();
    prompts
        .iter()
        .map(|prompt| prompt.images().filter(|image| !seen.insert(&image.sha256)).count() == 0)
        .collect()
}

impl Prompts {
    /// Varies a row's own images where they come again, and adds those of `--images`.
    pub(super) fn with_images(
        &self,
        mut content: Content,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> Content {
        if let Content::Messages(messages) = &mut content
            && self.plan.varies_row_images()
            && !self.is_first_use(key)
        {
            for part in messages.iter_mut().flat_map(|message| &mut message.parts) {
                if let MessagePart::Image(image) = part {
                    *image = self.image_varier.varied(image, unique);
                }
            }
        }
        let Some(asked) = self.plan.workload_options.images.filter(|_| !key.is_short_warmup()) else {
            return content;
        };
        let mut repeating = self.random(&format!("images {:?} {}", key.phase, key.index));
        let random = if self.is_cold() { unique } else { &mut repeating };
        let mut messages = content.messages().into_owned();
        // A transcript may end in a tool's result, which takes no image.
        if messages.last().is_none_or(|last| last.role != Role::User) {
            messages.push(Message::user(String::new()));
        }
        messages.last_mut().expect("there is one").add_images(generated(asked, random));
        Content::Messages(messages)
    }

    fn is_first_use(&self, key: RequestKey<'_>) -> bool {
        // A search plans a template, and none of its probes is known to be the first.
        let is_first_point = key.point.id == self.plan.points[0].id && !self.plan.goal.chooses_points();
        let is_first_pass = is_first_point && key.attempt == 1 && key.phase == Phase::Measured;
        is_first_pass && self.first_image_uses.get(key.index as usize) == Some(&true)
    }

    /// They leave none of the measured images in the server's cache.
    pub fn image_samples(&self) -> ImageSamples {
        let mut random = self.random("image samples");
        if let Some(asked) = self.plan.workload_options.images {
            let one = GeneratedImages { count: 1, ..asked };
            return ImageSamples {
                typical: vec![("images".to_owned(), generated(asked, &mut random))],
                alone: (asked.count > 1).then(|| generated(one, &mut random).remove(0)),
                other_formats: Vec::new(),
            };
        }
        let PromptSource::Dataset(prompts) = &self.source else { return ImageSamples::default() };
        let mut varied = |prompt: &Prompt| -> Vec<Image> {
            prompt.images().map(|image| self.image_varier.varied(image, &mut random)).collect()
        };
        let sample = |prompt: &Prompt| (format!("the images of row {}", prompt.id), varied(prompt));
        let typical: Vec<_> = smallest_median_and_largest(prompts).into_iter().map(sample).collect();
        let mut formats = distinct(prompts.iter().flat_map(Prompt::images).map(|image| image.media_type));
        formats.retain(|&format| typical.iter().flat_map(|(_, all)| all).all(|it| it.media_type != format));
        let formats = formats.into_iter().filter_map(ImageFormat::from_mime_type);
        let other_formats = formats.map(|format| small_in_format(format, &mut random)).collect();
        ImageSamples { typical, alone: None, other_formats }
    }
}

/// Among the rows with images, by their mean pixels. Each size costs the server one more request before the run.
fn smallest_median_and_largest(prompts: &[Prompt]) -> Vec<&Prompt> {
    let mean_pixels = |prompt: &Prompt| {
        let pixels: u64 = prompt.images().filter_map(Image::pixels).sum();
        pixels.checked_div(prompt.images().count() as u64)
    };
    let mut rows: Vec<_> = prompts.iter().filter_map(|prompt| Some((mean_pixels(prompt)?, prompt))).collect();
    rows.sort_by_key(|(pixels, _)| *pixels);
    let Some(last) = rows.len().checked_sub(1) else { return Vec::new() };
    let mut chosen = vec![rows[0], rows[last / 2], rows[last]];
    chosen.dedup_by_key(|(pixels, _)| *pixels);
    chosen.into_iter().map(|(_, prompt)| prompt).collect()
}
