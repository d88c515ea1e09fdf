//! The images in a conversation. Each enters the prompt as words that its bytes decide, a word for a token, so
//! that usage, prefill and the prefix cache treat it as they treat text.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::Cursor;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use image::ImageReader;
use serde_json::Value;

use super::{invalid, required_text, text_of};
use crate::sim::api_error::ApiError;
use crate::sim::{Dialect, hash};

/// A token covers a square of this side, as in Qwen2-VL.
const PATCH_PIXELS: u32 = 28;
/// One opens an image and one closes it.
const MARKER_TOKENS: u64 = 2;
/// For one request. A header of a few bytes can claim any size, and the words take memory.
const MAX_TOKENS: u64 = 1 << 22;

#[derive(Debug, Default)]
pub(in crate::sim) struct PromptImages {
    /// Of each image's bytes.
    pub(in crate::sim) hashes: Vec<u64>,
    pub(in crate::sim) tokens: u64,
}

impl PromptImages {
    /// The text of a string or of a list of parts, with each image's words in its place.
    pub(super) fn read<'a>(&mut self, engine: Dialect, content: &'a Value) -> Result<Cow<'a, str>, ApiError> {
        let Value::Array(parts) = content else { return Ok(text_of(content)) };
        let mut text = String::new();
        for part in parts {
            match base64_of(part)? {
                Some(encoded) => self.add(engine, encoded, &mut text)?,
                None => text.extend(part["text"].as_str()),
            }
        }
        Ok(text.into())
    }

    fn add(&mut self, engine: Dialect, encoded: &str, text: &mut String) -> Result<(), ApiError> {
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| corrupt(engine))?;
        let tokens = token_count(&bytes).ok_or_else(|| corrupt(engine))?;
        self.tokens += tokens;
        if self.tokens > MAX_TOKENS {
            return Err(invalid("The images have too many pixels."));
        }
        let image_hash = hash::of_bytes(&bytes);
        self.hashes.push(image_hash);
        for position in 0..tokens {
            // Eight bytes fill a token, so the text that follows cannot join it.
            let _ = write!(text, " {:08x}", hash::mix(image_hash, position) as u32);
        }
        Ok(())
    }
}

/// `None` if the part is not an image in any of the three protocols.
fn base64_of(part: &Value) -> Result<Option<&str>, ApiError> {
    let url = match part["type"].as_str() {
        Some("image") if part["source"]["type"] == "base64" => {
            return required_text(&part["source"], "data").map(Some);
        }
        Some("image") => required_text(&part["source"], "url")?,
        Some("image_url") => required_text(&part["image_url"], "url")?,
        Some("input_image") => required_text(part, "image_url")?,
        _ => return Ok(None),
    };
    match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((_media_type, encoded)) => Ok(Some(encoded)),
        None => Err(invalid("The simulator fetches no image: send it in base64.")),
    }
}

/// Reads the header alone.
fn token_count(bytes: &[u8]) -> Option<u64> {
    let (width, height) =
        ImageReader::new(Cursor::new(bytes)).with_guessed_format().ok()?.into_dimensions().ok()?;
    let patches = |pixels: u32| u64::from(pixels.div_ceil(PATCH_PIXELS));
    Some(patches(width) * patches(height) + MARKER_TOKENS)
}

fn corrupt(engine: Dialect) -> ApiError {
    invalid(match engine {
        Dialect::LlamaServer => "Failed to load image or audio file",
        _ => "Failed to load image: cannot identify image file <_io.BytesIO object>",
    })
}

#[cfg(test)]
mod tests {
    use image::{ImageFormat, RgbImage};
    use serde_json::json;

    use super::*;
    use crate::sim::test_client::*;

    fn encoded(width: u32, height: u32, shade: u8, format: ImageFormat) -> String {
        let mut file = Cursor::new(Vec::new());
        RgbImage::from_pixel(width, height, [shade; 3].into()).write_to(&mut file, format).unwrap();
        BASE64_STANDARD.encode(file.into_inner())
    }

    fn data_url(encoded: &str) -> String {
        format!("data:image/png;base64,{encoded}")
    }

    /// Without the image, its prompt has 16 tokens on every route.
    fn request_with(image: Value) -> Value {
        let messages = json!([{"role": "user", "content": [image, {"type": "text", "text": "Hello there"}]}]);
        chat(json!({"messages": messages, "input": messages, "max_tokens": 4}))
    }

    fn chat_with(url: &str) -> Value {
        request_with(json!({"type": "image_url", "image_url": {"url": url}}))
    }

    #[test]
    fn an_image_adds_its_patches_and_two_tokens_on_every_route() {
        for format in [ImageFormat::Png, ImageFormat::Jpeg] {
            let simulator = start(instant(Dialect::Vllm));
            let data = encoded(57, 56, 0, format);
            let usage = simulator.post(CHAT, &chat_with(&data_url(&data))).last("/usage");
            assert_eq!(usage["prompt_tokens_details"]["multimodal_tokens"], json!({"image": 3 * 2 + 2}));
            let part = json!({"type": "input_image", "image_url": data_url(&data)});
            simulator.post(RESPONSES, &request_with(part));
            let part = json!({"type": "image", "source": {"type": "base64", "data": data}});
            simulator.post(MESSAGES, &request_with(part));
            assert_eq!(simulator.truth()["prompt_tokens"], 3 * (16 + 8), "{format:?}");
        }
    }

    #[test]
    fn only_the_same_bytes_are_cached_and_count_as_the_same_image() {
        let simulator = start(instant(Dialect::Vllm));
        let cached_tokens = [1, 2, 1].map(|shade| {
            let request = chat_with(&data_url(&encoded(224, 224, shade, ImageFormat::Png)));
            simulator.post(CHAT, &request).last("/usage/prompt_tokens_details/cached_tokens")
        });
        assert_eq!(cached_tokens, [0, 0, 80]);
        let counts = || ["images", "distinct_images"].map(|key| integer(&simulator.truth(), key));
        assert_eq!(counts(), [3, 2]);
        simulator.reset_truth();
        assert_eq!(counts(), [0, 0]);
    }

    #[test]
    fn a_link_or_bad_base64_is_refused() {
        let simulator = start(instant(Dialect::Vllm));
        let link = format!("{}/image.png", simulator.url());
        let block = json!({"type": "image", "source": {"type": "url", "url": link}});
        for (path, request, words) in [
            (CHAT, chat_with(&link), "fetches no image"),
            (MESSAGES, request_with(block), "fetches no image"),
            (CHAT, chat_with(&data_url("?")), "Failed to load image"),
        ] {
            let response = simulator.post(path, &request);
            assert_eq!(response.status, 400);
            assert!(response.body.contains(words), "{response:?}");
        }
    }

    #[test]
    fn the_tokens_of_one_request_are_bounded() {
        let content =
            json!([{"type": "input_image", "image_url": data_url(&encoded(1, 1, 0, ImageFormat::Png))}]);
        let mut images = PromptImages { tokens: MAX_TOKENS - 3, ..PromptImages::default() };
        assert!(images.read(Dialect::Vllm, &content).is_ok());
        assert!(images.read(Dialect::Vllm, &content).is_err());
    }
}
