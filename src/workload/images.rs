//! The images of a request. Engines cache an image by its pixels, so in a cold run no two are alike.

use std::collections::HashSet;
use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{DynamicImage, GenericImage, ImageDecoder, ImageReader, ImageResult, RgbImage, Rgba};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::{PromptSource, Prompts, RequestKey};
use crate::dataset::Prompt;
use crate::model::plan::GeneratedImages;
use crate::model::record::Phase;
use crate::protocol::{Content, Image, Message, MessagePart, Role};

const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";
/// The side of a square of one colour. It makes the file about as large as a photograph's JPEG.
const TILE_PIXELS: usize = 8;
const RGB_BYTES: usize = 3;
/// Enough that millions of variations differ, even after JPEG has rounded them.
const VARIED_PIXELS: u32 = 8;
const JPEG_QUALITY: u8 = 90;
/// Each costs the server one more image before the run.
const MAX_SAMPLED_ROWS: usize = 3;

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
            && self.is_cold()
            && !self.is_first_use(key)
        {
            for part in messages.iter_mut().flat_map(|message| &mut message.parts) {
                if let MessagePart::Image(image) = part {
                    *image = varied(image, unique);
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

    /// Images like those of a few requests, which leave none of the measured ones in the server's cache.
    pub fn image_samples(&self) -> Vec<Vec<Image>> {
        let mut random = self.random("image samples");
        if let Some(asked) = self.plan.workload_options.images {
            return vec![generated(asked, &mut random)];
        }
        let PromptSource::Dataset(prompts) = &self.source else { return Vec::new() };
        let rows: Vec<&Prompt> = prompts.iter().filter(|prompt| prompt.images().next().is_some()).collect();
        let sampled = rows.iter().step_by(rows.len().div_ceil(MAX_SAMPLED_ROWS).max(1));
        sampled.map(|prompt| prompt.images().map(|image| varied(image, &mut random)).collect()).collect()
    }
}

fn generated(asked: GeneratedImages, random: &mut ChaCha8Rng) -> Vec<Image> {
    (0..asked.count).map(|_| random_tiles(asked.width, asked.height, random)).collect()
}

fn random_tiles(width: u32, height: u32, random: &mut ChaCha8Rng) -> Image {
    let row_bytes = width as usize * RGB_BYTES;
    let mut pixels = vec![0; row_bytes * height as usize];
    for band in pixels.chunks_mut(row_bytes * TILE_PIXELS) {
        let (first_row, later_rows) = band.split_at_mut(row_bytes);
        for tile in first_row.as_chunks_mut::<RGB_BYTES>().0.chunks_mut(TILE_PIXELS) {
            tile.fill(random.random());
        }
        later_rows.chunks_mut(row_bytes).for_each(|row| row.copy_from_slice(first_row));
    }
    let image = RgbImage::from_raw(width, height, pixels).expect("the buffer has that size");
    as_png(&image.into()).expect("the flags allow no empty image")
}

/// With a few other pixels in a corner. One that cannot be decoded stays as it is, for the server to refuse.
fn varied(original: &Image, random: &mut ChaCha8Rng) -> Image {
    let mut vary = || {
        let mut decoder =
            ImageReader::new(Cursor::new(&original.bytes)).with_guessed_format()?.into_decoder()?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        for x in 0..VARIED_PIXELS.min(image.width()) {
            let [red, green, blue] = random.random();
            image.put_pixel(x, 0, Rgba([red, green, blue, u8::MAX]));
        }
        if original.media_type == JPEG { as_jpeg(&image) } else { as_png(&image) }
    };
    vary().unwrap_or_else(|_| original.clone())
}

fn as_png(image: &DynamicImage) -> ImageResult<Image> {
    let mut bytes = Vec::new();
    image.write_with_encoder(PngEncoder::new_with_quality(
        &mut bytes,
        CompressionType::Fast,
        FilterType::Up,
    ))?;
    Ok(Image::new(PNG, bytes))
}

fn as_jpeg(image: &DynamicImage) -> ImageResult<Image> {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
    Ok(Image::new(JPEG, bytes))
}
