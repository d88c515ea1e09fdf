//! An image in a message, and how it is kept out of what is stored or shown.

use std::io::Cursor;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use image::ImageReader;
use regex::Regex;
use serde_json::Value;

use crate::base::digest;

const BASE64_MARK: &str = ";base64,";

/// What follows a data URL's comma, or a run that is longer than a hash. JSON may escape its slashes.
static BASE64: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r";base64,[A-Za-z0-9+/\\=.]+|[A-Za-z0-9+/\\]{72,}=*").expect("the pattern is valid")
});

/// An image file's bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Image {
    /// Like `image/png`.
    pub media_type: &'static str,
    pub bytes: Bytes,
    pub sha256: String,
    /// Its own size, or that of the file of which it is a varied copy.
    pub original_bytes: usize,
}

impl Image {
    pub fn new(media_type: &'static str, bytes: Vec<u8>) -> Self {
        Self {
            media_type,
            sha256: digest::of_bytes(&bytes),
            original_bytes: bytes.len(),
            bytes: bytes.into(),
        }
    }

    /// By its header. Absent if that is damaged.
    pub fn pixels(&self) -> Option<u64> {
        let mut reader = ImageReader::new(Cursor::new(&self.bytes)).with_guessed_format().ok()?;
        reader.no_limits();
        let (width, height) = reader.into_dimensions().ok()?;
        Some(u64::from(width) * u64::from(height))
    }

    pub(super) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    pub(super) fn data_url(&self) -> String {
        let mut url = format!("data:{}{BASE64_MARK}", self.media_type);
        BASE64_STANDARD.encode_string(&self.bytes, &mut url);
        url
    }
}

/// For a server's error, which may quote the request.
pub(crate) fn without_image_data(message: &str) -> String {
    BASE64.replace_all(message, "…").into_owned()
}

/// Puts `sha256:…` in the place of each image's data in a request's body.
pub(crate) fn replace_images_by_hashes(body: &mut Value) {
    match body {
        Value::Array(items) => items.iter_mut().for_each(replace_images_by_hashes),
        Value::Object(fields) => {
            let is_base64_source = fields.get("type").is_some_and(|kind| kind == "base64");
            for (name, field) in fields {
                let base64 = match (name.as_str(), field.as_str()) {
                    ("data", data) if is_base64_source => data,
                    ("url" | "image_url", Some(url)) => url.split_once(BASE64_MARK).map(|(_, data)| data),
                    _ => None,
                };
                match base64.and_then(|data| BASE64_STANDARD.decode(data).ok()) {
                    Some(bytes) => *field = format!("sha256:{}", digest::of_bytes(bytes)).into(),
                    None => replace_images_by_hashes(field),
                }
            }
        }
        _ => {}
    }
}
