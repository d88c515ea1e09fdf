//! Makes image files: of random tiles, or like a given one but for a few pixels.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Mutex;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{
    DynamicImage, GenericImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, RgbImage, Rgba,
};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::base::runtime::lock;
use crate::model::plan::GeneratedImages;
use crate::protocol::Image;

const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";
const WEBP: &str = "image/webp";
/// The side of a square of one colour. It makes the file about as large as a photograph's JPEG.
const TILE_PIXELS: usize = 8;
const RGB_BYTES: usize = 3;
const SMALL_SIDE: u32 = 64;
/// Enough that millions of variations differ, even after JPEG has rounded them.
const VARIED_PIXELS: u32 = 8;
/// Below the first, JPEG could round two variations to one.
const JPEG_QUALITIES: [u8; 4] = [50, 65, 80, 90];

pub(super) fn generated(asked: GeneratedImages, random: &mut ChaCha8Rng) -> Vec<Image> {
    let mut one = || as_png(&random_tiles(asked.width, asked.height, random));
    (0..asked.count).map(|_| one().expect("the flags allow no empty image")).collect()
}

pub(super) fn small_in_format(format: ImageFormat, random: &mut ChaCha8Rng) -> Image {
    let mut file = Cursor::new(Vec::new());
    let image = random_tiles(SMALL_SIDE, SMALL_SIDE, random);
    image.write_to(&mut file, format).expect("each format that is read can be written");
    Image::new(format.to_mime_type(), file.into_inner())
}

fn random_tiles(width: u32, height: u32, random: &mut ChaCha8Rng) -> DynamicImage {
    let row_bytes = width as usize * RGB_BYTES;
    let mut pixels = vec![0; row_bytes * height as usize];
    for band in pixels.chunks_mut(row_bytes * TILE_PIXELS) {
        let (first_row, later_rows) = band.split_at_mut(row_bytes);
        for tile in first_row.as_chunks_mut::<RGB_BYTES>().0.chunks_mut(TILE_PIXELS) {
            tile.fill(random.random());
        }
        later_rows.chunks_mut(row_bytes).for_each(|row| row.copy_from_slice(first_row));
    }
    RgbImage::from_raw(width, height, pixels).expect("the buffer has that size").into()
}

#[derive(Default)]
pub(super) struct ImageVarier {
    /// By an original's hash, the quality that keeps its size best. Finding it takes several encodings.
    jpeg_qualities: Mutex<HashMap<String, u8>>,
}

impl ImageVarier {
    /// With a few other pixels in a corner. One that cannot be decoded stays as it is, for the server to refuse.
    pub fn varied(&self, original: &Image, random: &mut ChaCha8Rng) -> Image {
        let mut vary = || {
            let mut image = upright(original)?;
            // A photograph would be ten times as large without loss, and WebP can be written only so.
            let is_photograph = [JPEG, WEBP].contains(&original.media_type) && !image.has_alpha();
            let quality = is_photograph.then(|| self.jpeg_quality(original, &image));
            for x in 0..VARIED_PIXELS.min(image.width()) {
                let [red, green, blue] = random.random();
                image.put_pixel(x, 0, Rgba([red, green, blue, u8::MAX]));
            }
            quality.map_or_else(|| as_png(&image), |quality| as_jpeg(&image, quality))
        };
        Image { original_bytes: original.bytes.len(), ..vary().unwrap_or_else(|_| original.clone()) }
    }

    /// The highest that is no larger than the original, or else the lowest.
    fn jpeg_quality(&self, original: &Image, image: &DynamicImage) -> u8 {
        let fits =
            |&quality: &u8| as_jpeg(image, quality).is_ok_and(|it| it.bytes.len() <= original.bytes.len());
        let find = || JPEG_QUALITIES[JPEG_QUALITIES[1..].partition_point(fits)];
        *lock(&self.jpeg_qualities).entry(original.sha256.clone()).or_insert_with(find)
    }
}

fn upright(file: &Image) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(Cursor::new(&file.bytes)).with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    // Servers read eight bits a channel, and some clip deeper values, which would undo the variation.
    let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
    Ok(if is_deep { image.into_rgba8().into() } else { image })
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

fn as_jpeg(image: &DynamicImage, quality: u8) -> ImageResult<Image> {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, quality))?;
    Ok(Image::new(JPEG, bytes))
}
