//! Images on chat, Responses and Messages.

use std::collections::HashSet;
use std::fs;
use std::io::Cursor;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use image::{ImageFormat, RgbImage};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::mock::Mock;
use crate::common::*;

fn image_file(format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_pixel(40, 30, [200, 10, 10].into()).write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A folder with these files, and `rows.jsonl` with a row for each.
fn folder_of(files: &[Vec<u8>]) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut rows = String::new();
    for (index, file) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.img")), file).unwrap();
        rows += &format!("{}\n", json!({"prompt": "What is it?", "image": format!("{index}.img")}));
    }
    fs::write(folder.path().join("rows.jsonl"), rows).unwrap();
    let flag = format!("--dataset {}", folder.path().join("rows.jsonl").display());
    (folder, flag)
}

/// With detail in every pixel, as a photograph has.
fn noisy_file(side: u32, format: ImageFormat) -> Vec<u8> {
    let pixel = |x: u32, y: u32| [(x * 37 + y * y) as u8, (x * y) as u8, (x * x + y * 11) as u8].into();
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_fn(side, side, pixel).write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Bills 100 tokens for each of a request's first `max_images`, and 10 for its text.
fn billing(max_images: usize) -> Mock {
    Mock::start(move |request, responder| {
        if !request.is_post() {
            return responder.respond_normally(request);
        }
        let images = request.body.to_string().matches(";base64,").count().min(max_images);
        let usage = json!({"prompt_tokens": 10 + 100 * images, "completion_tokens": 1});
        let event =
            json!({"choices": [{"delta": {"content": "So"}, "finish_reason": "stop"}], "usage": usage});
        responder.begin_stream()?;
        responder.chunk(&format!("data: {event}\n\ndata: [DONE]\n\n"))?;
        responder.end_stream()
    })
}

fn same_work(baseline: &Run, candidate: &Run) -> Value {
    let command = format!("gate --format json --baseline {}", baseline.archive().display());
    let gate = execute_on(&command, &candidate.archive()).json();
    array(&gate["checks"]).iter().find(|check| check["name"] == "same_work").unwrap()["verdict"].clone()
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
        let images =
            ["requests", "sent", "tokens_per_image", "tokens_are_reported"].map(|key| &point["images"][key]);
        assert_eq!(json!(images), json!([3, 6, 8.0, endpoint == "chat"]));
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
    run(&refusing.url, "--images 1").exits(3).stderr_has("take such images");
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

#[test]
fn a_field_whose_image_cannot_be_read_is_named_with_the_reason_and_its_text_is_sent() {
    for (image, reason) in [("https://images.invalid/a.png", "fetches no URL"), ("ubuntu", "missing")] {
        let (mock, file) = (Mock::healthy(), rows_file([json!({"prompt": "Fix it", "image": image})]));
        let run =
            run(&mock.url, &format!("--dataset {} --num-prompts 1 --cache keep", file.path().display()));
        assert_contains(string(&finding(&run.exits(0).json(), "unused_fields")["message"]), reason);
        assert_eq!(mock.measured()[0].prompt(), "Fix it");
    }
}

#[test]
fn no_images_leaves_out_a_rows_own_and_opens_none() {
    let file = rows_file([json!({"prompt": "<image>What?", "image": "gone.png"})]);
    let mock = Mock::healthy();
    let flags = format!("--dataset {} --num-prompts 1 --cache keep --images 0", file.path().display());
    assert_finding(&run(&mock.url, &flags).exits(0).json(), "note", "unused_fields");
    assert_eq!(mock.measured()[0].prompt(), "What?");
}

#[test]
fn a_varied_image_keeps_about_its_size_or_the_run_says_so() {
    let second_point = |format| {
        let (_folder, dataset) = folder_of(&[noisy_file(200, format)]);
        run(&billing(1).url, &format!("{dataset} --num-prompts 1 --repeats 2")).exits(0).points().remove(1)
    };
    let photograph = second_point(ImageFormat::Jpeg);
    assert_within(number(&photograph["images"]["size_ratio"]), 0.7..1.1);
    assert_no_finding(&photograph, "warning", "images_heavier");
    // A GIF has a byte for each pixel, and its copy three.
    assert_finding(&second_point(ImageFormat::Gif), "warning", "images_heavier");
}

#[test]
fn images_of_unlike_sizes_get_a_range_of_tokens_unless_the_replies_tell_them() {
    let (_folder, dataset) = folder_of(&[56, 280, 56, 56].map(|side| noisy_file(side, ImageFormat::Png)));
    let sim = Sim::start("instant");
    let tokens = |endpoint: &str| {
        let flags = format!("{dataset} --endpoint {endpoint} --num-prompts 4 --max-tokens 2");
        let images = run(&sim.url, &flags).exits(0).first_point()["images"].take();
        json!([images["tokens_per_image"], images["tokens_range"]])
    };
    assert_eq!(tokens("chat"), json!([30.0, null]));
    assert_eq!(tokens("messages"), json!([null, [6.0, 102.0]]));
}

#[test]
fn a_server_that_drops_images_or_gets_other_ones_does_not_do_the_same_work() {
    let flags = "--images 3 --image-size 8x8 --num-prompts 2";
    let [all, first_only] = [3, 1].map(|max_images| run(&billing(max_images).url, flags).exits(0));
    assert_no_finding(&all.json(), "warning", "images_ignored");
    assert_contains(string(&finding(&first_only.json(), "images_ignored")["message"]), "than with one");
    let compared = execute_on(&format!("compare {}", all.archive().display()), &first_only.archive());
    compared.exits(4).stdout_has("images that the server counted");
    let export = temp_file(execute_on("report --format vllm-json", &first_only.archive()).stdout);
    let compared = execute_on(&format!("compare {}", all.archive().display()), export.path());
    compared.exits(4).stdout_has("images that the server counted");

    let of_side = |side, prompts| {
        let (_folder, dataset) = folder_of(&vec![noisy_file(side, ImageFormat::Png); 3]);
        run(&billing(1).url, &format!("{dataset} --num-prompts {prompts}")).exits(0)
    };
    let baseline = of_side(64, 3);
    assert_eq!(same_work(&baseline, &of_side(64, 2)), "pass");
    assert_eq!(same_work(&baseline, &of_side(8, 3)), "no_verdict");
    assert_eq!(same_work(&baseline, &of_side(8, 2)), "no_verdict");
}

#[test]
fn a_format_that_the_server_refuses_is_found_before_the_load() {
    let mock = Mock::start(|request, responder| {
        if request.body.to_string().contains("image/webp") {
            return responder.respond(400, r#"{"error":"Failed to load image"}"#);
        }
        responder.respond_normally(request)
    });
    let (_folder, dataset) = folder_of(&[image_file(ImageFormat::WebP)]);
    run(&mock.url, &dataset).exits(3).stderr_has("an image/webp");
}

#[test]
fn an_error_that_quotes_an_image_is_stored_without_it() {
    let mock = Mock::measuring(|_, request, responder| {
        responder.respond(400, &json!({"error": request.body["messages"].to_string()}).to_string())
    });
    let run = run(&mock.url, "--images 1 --image-size 8x8 --num-prompts 1");
    assert_eq!(run.first_point()["failures"], json!({"http_4xx": 1}));
    assert!(run.files().iter().all(|(_, contents)| !contents.contains("iVBORw0KGgo")));
}

#[test]
fn an_open_loop_that_waits_for_its_images_does_not_blame_the_server() {
    let _busy = cpu::heavy();
    let flags = "--images 1 --image-size 1500x1500 --rate 5000 --max-seconds 2 --max-tokens 1";
    let point = run(&billing(1).url, flags).exits(0).first_point();
    assert_contains(string(&finding(&point, "client_lag")["advice"]), "encodes the images");
    assert_lacks(&point["findings"].to_string(), "The server did not keep up");
}

#[test]
fn too_many_pixels_are_refused() {
    execute("run --simulate --images 256 --image-size 8192x8192").exits(2).stderr_has("fewer or smaller");
}

#[test]
fn the_method_says_that_images_were_varied_only_where_they_were() {
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(image_file(ImageFormat::Png)));
    let file = rows_file([json!({"question": "How many?", "answer": "1", "image": url})]);
    for (command, is_varied) in [("run --max-tokens 2", true), ("accuracy", false)] {
        let flags = format!(
            "--simulate instant --format markdown --num-prompts 1 --dataset {}",
            file.path().display()
        );
        let shown = execute(&format!("{command} {flags}")).stdout_has("Images: The rows' own.").stdout;
        assert_eq!(shown.contains("One that came again"), is_varied, "{command}");
    }
}
