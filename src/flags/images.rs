//! `--images` and `--image-size`.

use std::fmt;
use std::str::FromStr;

use super::RunOptions;
use super::checks::refuse;
use crate::base::error::Result;
use crate::model::plan::GeneratedImages;
use crate::protocol::Protocol;

const DEFAULT_SIZE: ImageSize = ImageSize { width: 512, height: 512 };
const MAX_SIDE: u32 = 8192;
/// Of one request: 256 images of 1024x1024.
const MAX_PIXELS: u64 = 1 << 28;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ImageSize {
    width: u32,
    height: u32,
}

impl FromStr for ImageSize {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
        let sides =
            typed.split_once(['x', 'X', '×']).and_then(|(width, height)| side(width).zip(side(height)));
        let (width, height) =
            sides.ok_or_else(|| format!("write a width and a height from 1 to {MAX_SIDE}, like 1280x720"))?;
        Ok(Self { width, height })
    }
}

impl fmt::Display for ImageSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.width, self.height)
    }
}

/// A size alone asks for one image, and `--images 0` for none.
pub(super) fn resolve(options: &RunOptions) -> Option<GeneratedImages> {
    let count = options.images.or(options.image_size.map(|_| 1)).filter(|&count| count > 0)?;
    let ImageSize { width, height } = options.image_size.unwrap_or(DEFAULT_SIZE);
    Some(GeneratedImages { count, width, height })
}

pub(super) fn check(options: &RunOptions, protocol: Protocol) -> Result<()> {
    let Some(GeneratedImages { count, width, height }) = resolve(options) else { return Ok(()) };
    if u64::from(count) * u64::from(width) * u64::from(height) > MAX_PIXELS {
        return refuse(format!(
            "--images and --image-size give a request over {MAX_PIXELS} pixels: ask for fewer or smaller images"
        ));
    }
    if !protocol.capabilities().takes_messages {
        return refuse("--images and --image-size need --endpoint chat, responses or messages");
    }
    if options.trace.is_some() {
        return refuse("a trace has its own lengths: leave out --images and --image-size");
    }
    if !options.depth.is_empty() {
        return refuse("--depth gives the speeds of text alone: leave out --images and --image-size");
    }
    Ok(())
}
