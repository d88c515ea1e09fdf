//! Images on chat, Responses and Messages.

use std::collections::HashSet;
use std::fs;
use std::io::Cursor;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use image::{ImageFormat, RgbImage};
use serde_json::json;

use crate::common::mock::Mock;
use crate::common::*;

fn image_file(format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_pixel(40, 30, [200, 10, 10].into()).write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// The files in the measured requests, in order.
fn sent_images(mock: &Mock) -> Vec<Vec<u8>> {
    let parts = mock
        .measured()
        .into_iter()
        .flat_map(|request| array(&request.body["messages"][0]["content"]).to_vec());
    let data = |url: &str| BASE64_STANDARD.decode(url.split_once(";base64,").unwrap().1).unwrap();
    parts.filter_map(|part| part["image_url"]["url"].as_str().map(data)).collect()
}

fn distinct_pixels(files: &[Vec<u8>]) -> usize {
    files.iter().map(|file| image::load_from_memory(file).unwrap().into_bytes()).collect::<HashSet<_>>().len()
}

#[test]
fn images_add_their_tokens_to_a_prompt_of_exact_length_on_each_protocol() {
    let sim = Sim::start("instant");
    for endpoint in ["chat", "responses", "messages"] {
        let flags =
            "--images 2 --image-size 84x56 --input-tokens 50 --max-tokens 4 --num-prompts 3 --save-text all";
        let run = run(&sim.url, &format!("--endpoint {endpoint} {flags}")).exits(0);
        let point = run.first_point();
        // The simulator counts 3 by 2 patches, and two tokens around them.
        let expected = json!({"requests": 3, "sent": 6, "tokens_per_image": 8.0, "tokens_are_reported": endpoint == "chat"});
        assert_eq!(point["images"], expected);
        assert_eq!(point["input_tokens"], 3 * (50 + 2 * 8));
        assert_no_finding(&point, "warning", "input_mismatch");
        // Every PNG starts so in base64.
        assert!(run.files().iter().all(|(_, contents)| !contents.contains("iVBORw0KGgo")), "{endpoint}");
        assert_contains(
            &run.file("plan.json"),
            &format!("sha256:{}", string(&run.records("measured")[0]["images"][0])),
        );
    }
}

#[test]
fn generated_images_all_differ_when_cold_and_repeat_at_each_point_when_the_cache_is_kept() {
    for (cache, distinct) in [("cold", 12), ("keep", 6)] {
        let mock = Mock::healthy();
        let run = run(
            &mock.url,
            &format!("--images 2 --image-size 33x17 --num-prompts 3 --repeats 2 --cache {cache}"),
        )
        .exits(0);
        let files = sent_images(&mock);
        assert_eq!((files.len(), distinct_pixels(&files)), (12, distinct));
        assert_eq!(image::load_from_memory(&files[0]).unwrap().to_rgb8().dimensions(), (33, 17));
        assert_eq!(run.records("measured")[0]["images"][0], packing::sha256(&files[0]));
    }
}

#[test]
fn a_rows_image_is_sent_as_it_is_and_in_a_cold_run_varied_when_it_comes_again() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("red"), image_file(format)).unwrap();
        let row = json!({"prompt": "What colour?", "image": "red"});
        let rows = folder.path().join("rows.jsonl");
        fs::write(&rows, format!("{row}\n{row}\n")).unwrap();
        for (cache, distinct) in [("cold", 8), ("keep", 1)] {
            let mock = Mock::healthy();
            run(
                &mock.url,
                &format!("--dataset {} --num-prompts 4 --repeats 2 --cache {cache}", rows.display()),
            )
            .exits(0);
            let files = sent_images(&mock);
            assert_eq!(files[0], image_file(format));
            assert_eq!((files.len(), distinct_pixels(&files)), (8, distinct), "{format:?}");
        }
    }
}

#[test]
fn an_image_that_is_not_sent_is_named() {
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(image_file(ImageFormat::Png)));
    let file = rows_file([json!({"prompt": "What colour?", "image": url})]);
    let sim = Sim::start("instant");
    let run =
        run(&sim.url, &format!("--dataset {} --endpoint completions --num-prompts 1", file.path().display()))
            .exits(0);
    assert_finding(&run.json(), "warning", "unused_fields");
    assert!(run.first_point()["images"].is_null());
}

#[test]
fn a_server_that_refuses_images_or_counts_none_is_told() {
    let refusing = Mock::start(|request, responder| {
        if request.body["messages"][0]["content"].is_array() {
            return responder.respond(400, r#"{"error":"not a multimodal model"}"#);
        }
        responder.respond_normally(request)
    });
    run(&refusing.url, "--images 1").exits(3).stderr_has("take images");
    assert_finding(
        &run(&Mock::healthy().url, "--images 1 --num-prompts 1").json(),
        "warning",
        "images_ignored",
    );
}

#[test]
fn images_that_leave_no_room_in_the_context_are_refused_before_the_load() {
    let sim = Sim::start("instant --context 512");
    run(&sim.url, "--images 1 --input-tokens 100 --max-tokens 100")
        .exits(2)
        .stderr_has("images of 363 tokens");
}
