//! Turns a path or base64 into an image.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use image::ImageFormat;
use url::Url;

use super::folder::{ImageFolder, MISSING, OUTSIDE};
use crate::dataset::DatasetSource;
use crate::dataset::skipped::SkipReason;
use crate::protocol::{Image, Message, MessagePart};

/// Of one row's images together.
pub(super) const MAX_BYTES: usize = 32 << 20;
pub(super) const TOO_LARGE: SkipReason = "over 32 MiB of images; scale them down";
/// A small file may stand for gigabytes, and a cold run decodes it.
const MAX_PIXELS: u64 = 8192 * 8192;
pub(super) const TOO_MANY_PIXELS: SkipReason = "an image of over 67 million pixels; scale it down";
pub(super) const NO_IMAGE: SkipReason = "an image that is not PNG, JPEG, WebP, GIF or BMP; convert it";
pub(super) const NOT_BASE64: SkipReason = "an image's data that is not valid base64";
pub(super) const URL: SkipReason =
    "an image's URL, and this tool fetches no URL; download it into the dataset's folder and give its path";
pub(super) const NO_FOLDER: SkipReason =
    "an image's path, and a piped dataset has no folder; name the dataset's file, or use data URLs";
/// They decode to 18 bytes, which tell every format.
const SIGNATURE_LETTERS: usize = 24;

pub struct ImageReader {
    folder: Option<ImageFolder>,
    /// The questions about one image tend to follow one another.
    last_file: Option<(PathBuf, Image)>,
}

impl ImageReader {
    pub fn new(source: &DatasetSource) -> Self {
        Self { folder: ImageFolder::of(source), last_file: None }
    }

    /// `references` has one for each slot in `messages`.
    pub fn fill(&mut self, messages: &mut [Message], references: &[String]) -> Result<(), SkipReason> {
        let slots =
            messages.iter_mut().flat_map(|message| &mut message.parts).filter(|it| super::is_image(it));
        let mut room = MAX_BYTES;
        for (slot, reference) in slots.zip(references) {
            let image = self.read(reference)?;
            room = room.checked_sub(image.bytes.len()).ok_or(TOO_LARGE)?;
            *slot = MessagePart::Image(image);
        }
        Ok(())
    }

    fn read(&mut self, reference: &str) -> Result<Image, SkipReason> {
        if let Some(data) = inline_data(reference) {
            return image_of(decoded(data.as_bytes()).ok_or(NOT_BASE64)?);
        }
        let named = path_in(reference)?;
        let path = self.folder.as_ref().ok_or(NO_FOLDER)?.file(&named)?;
        if let Some((_, image)) = self.last_file.as_ref().filter(|(last, _)| *last == path) {
            return Ok(image.clone());
        }
        let image = image_of(file_bytes(&path)?)?;
        self.last_file = Some((path, image.clone()));
        Ok(image)
    }
}

/// What follows a data URL's comma, or an image in bare base64.
pub(super) fn inline_data(reference: &str) -> Option<&str> {
    if reference.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        return Some(reference.split_once(',').map_or("", |(_, data)| data));
    }
    let start = &reference.as_bytes()[..reference.len().min(SIGNATURE_LETTERS)];
    media_type(&decoded(start)?).map(|_| reference)
}

/// Writers differ in whether they pad it and break it into lines.
fn decoded(base64: &[u8]) -> Option<Vec<u8>> {
    let mut letters = base64.to_vec();
    letters.retain(|letter| !letter.is_ascii_whitespace() && *letter != b'=');
    BASE64_STANDARD_NO_PAD.decode(letters).ok()
}

fn path_in(reference: &str) -> Result<PathBuf, SkipReason> {
    match Url::parse(reference) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().map_err(|()| OUTSIDE),
        _ if reference.contains("://") => Err(URL),
        // As Windows writes it.
        _ => Ok(reference.replace('\\', "/").into()),
    }
}

fn file_bytes(path: &Path) -> Result<Vec<u8>, SkipReason> {
    let file = File::open(path).map_err(|_| MISSING)?;
    let length = file.metadata().map_err(|_| MISSING)?.len();
    if length > MAX_BYTES as u64 {
        return Err(TOO_LARGE);
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes).map_err(|_| MISSING)?;
    Ok(bytes)
}

fn image_of(bytes: Vec<u8>) -> Result<Image, SkipReason> {
    let image = Image::new(media_type(&bytes).ok_or(NO_IMAGE)?, bytes);
    if image.pixels() > Some(MAX_PIXELS) { Err(TOO_MANY_PIXELS) } else { Ok(image) }
}

/// `None` unless the bytes start as an image does that servers take.
pub fn media_type(bytes: &[u8]) -> Option<&'static str> {
    let format = image::guess_format(bytes).ok()?;
    let is_taken = match format {
        ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP | ImageFormat::Gif => true,
        // Text may start with `BM` too. These are the high bytes of a header's length.
        ImageFormat::Bmp => bytes.get(16..18) == Some(&[0, 0]),
        _ => false,
    };
    is_taken.then(|| format.to_mime_type())
}
