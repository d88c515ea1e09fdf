use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tempfile::TempDir;

use super::folder::{MISSING, NOT_A_FILE, OUTSIDE};
use super::reader::{MAX_BYTES, NO_FOLDER, NO_IMAGE, NOT_BASE64, TOO_LARGE, TOO_MANY_PIXELS, URL};
use super::*;
use crate::base::digest;
use crate::base::error::Result;
use crate::dataset::test_support::{
    ALL, SHUFFLED, assert_refused, count_words, ids, parquet_fixture, unused, with_template,
};
use crate::dataset::{Dataset, DatasetSource, RowOptions, Selection, accuracy, load};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
const TURNS: Selection = Selection { turns: Some(3), ..ALL };

/// Only its signature is an image's. The name that follows tells it from others.
fn png(name: &str) -> Vec<u8> {
    [PNG, name.as_bytes()].concat()
}

/// A dataset's folder `data` with `a.png` and `sub/b.png`, and `secret.png` in the folder `data2` beside it.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.write("data/a.png", png("a"));
        files.write("data/sub/b.png", png("b"));
        files.write("data2/secret.png", png("secret"));
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> DatasetSource {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        DatasetSource::File(path.into())
    }

    fn select(&self, rows: impl ToString, selection: &Selection) -> Result<Dataset> {
        load(&self.write("data/rows", rows.to_string()), selection, &mut count_words)
    }

    #[track_caller]
    fn read(&self, rows: impl ToString) -> Dataset {
        self.select(rows, &ALL).unwrap()
    }
}

/// Each prompt's parts, as in `[a]|What?`.
fn shown(dataset: &Dataset) -> Vec<String> {
    let part = |part: &MessagePart| match part {
        MessagePart::Image(image) => format!("[{}]", String::from_utf8_lossy(&image.bytes[PNG.len()..])),
        MessagePart::Text(text) => text.clone(),
        other => panic!("{other:?}"),
    };
    let parts = |messages: &[Message]| messages.iter().flat_map(|it| &it.parts).map(part).collect::<Vec<_>>();
    dataset.prompts.iter().map(|prompt| parts(&prompt.messages).join("|")).collect()
}

fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

fn llava(turns: &[&str], images: Value) -> Value {
    let exchange = |text| [json!({"from": "human", "value": text}), json!({"from": "gpt", "value": "So."})];
    json!({"image": images, "conversations": turns.iter().flat_map(exchange).collect::<Vec<_>>()})
}

#[test]
fn each_apis_part_gives_the_image_in_its_place() {
    let files = Files::new();
    let data = BASE64_STANDARD.encode(png("a"));
    let url = format!("data:image/jpeg;base64,{data}");
    for part in [
        json!({"type": "image_url", "image_url": {"url": url, "detail": "auto"}}),
        json!({"type": "image_url", "image_url": "a.png"}),
        json!({"type": "input_image", "image_url": url}),
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}),
        json!({"type": "image", "image": "a.png", "text": null}),
        json!({"image": "a.png"}),
    ] {
        for list in ["messages", "conversations", "input"] {
            let dataset = files.read(json!({list: [user(json!([{"text": "See"}, part, "What?"]))]}));
            assert_eq!(shown(&dataset), ["See|[a]|What?"], "{part}");
            assert_eq!(dataset.prompts[0].images().next().unwrap().media_type, "image/png");
            assert_eq!((dataset.scan.fields.sent(), unused(&dataset)), (vec!["images".to_owned()], vec![]));
        }
    }
    let alone = json!([{"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}}]);
    let dataset = files.read(json!({"messages": [user(alone)]}));
    assert_eq!(shown(&dataset), ["[a]"]);
    assert_eq!(unused(&dataset), ["an image's detail"]);
}

#[test]
fn a_rows_fields_give_images_before_the_text() {
    let files = Files::new();
    let bare = BASE64_STANDARD.encode(png("in bare base64"));
    for (row, expected) in [
        (json!({"prompt": "Q", "Image Path": " a.png"}).to_string(), "[a]|Q"),
        (json!({"prompt": "Q", "images": ["a.png", "sub\\b.png"], "system": "S"}).to_string(), "S|[a]|[b]|Q"),
        (json!({"prompt": "Q", "image_10": "a.png", "image_2": "sub/b.png"}).to_string(), "[b]|[a]|Q"),
        (json!({"prompt": "Q", "img": "sub/../a.png"}).to_string(), "[a]|Q"),
        (json!({"prompt": "Q", "image": files.path("data/a.png")}).to_string(), "[a]|Q"),
        (format!("prompt,image_url\nQ,file://{}\n", files.path("data/a.png")), "[a]|Q"),
        ("prompt;images\nQ;['a.png', 'sub/b.png']\n".to_owned(), "[a]|[b]|Q"),
        (format!("question\timage\nQ\t{bare}\n"), "[in bare base64]|Q"),
        (json!({"prompt": "Q", "image_base64": bare}).to_string(), "[in bare base64]|Q"),
        ("prompt,image\nQ,NaN\n".to_owned(), "Q"),
        (json!({"prompt": "Is <image> a tag?", "images": []}).to_string(), "Is <image> a tag?"),
    ] {
        let dataset = files.read(&row);
        assert_eq!(shown(&dataset), [expected], "{row}");
        assert_eq!(unused(&dataset), [""; 0], "{row}");
    }
    for other in ["python:3.12", "A cat on a mat."] {
        assert_eq!(unused(&files.read(json!({"prompt": "Q", "image": other}))), ["image"]);
    }
    let dataset = files.read(json!({"prompt": "Q", "image": "gone.png", "decoded_image": {"bytes": bare}}));
    assert_eq!(shown(&dataset), ["[in bare base64]|Q"]);
    assert_eq!(unused(&dataset), [""; 0]);
}

#[test]
fn images_take_the_places_that_the_row_marks() {
    let files = Files::new();
    let both = json!(["a.png", "sub/b.png"]);
    let slots = json!([{"type": "image"}, "or", {"type": "image"}]);
    for (row, expected) in [
        (llava(&["<image>\nQ", "More"], json!("a.png")), "[a]|Q"),
        (llava(&["Is <image> like <image>?"], both.clone()), "Is |[a]| like |[b]|?"),
        (llava(&["Q\n<image>"], both.clone()), "Q|[a]|[b]"),
        (json!({"messages": [user(slots.clone())], "images": both}), "[a]|or|[b]"),
    ] {
        assert_eq!(shown(&files.read(row)), [expected]);
    }
    let templated = files.select(json!({"q": "Q", "image": "a.png"}), &with_template("{q}\\n{image}"));
    assert_eq!(shown(&templated.unwrap()), ["Q|[a]"]);
    assert_refused(files.select(llava(&["<image><image>Q"], json!("a.png")), &ALL), TOO_FEW);
    assert_refused(files.select(json!({"messages": [user(slots)], "image": "a.png"}), &ALL), TOO_FEW);
}

#[test]
fn an_image_that_has_no_place_in_the_request_is_never_dropped_silently() {
    let files = Files::new();
    let marked = llava(&["<image>Q", "<image>More"], json!(["a.png", "sub/b.png"]));
    let dataset = files.read(&marked);
    assert_eq!(shown(&dataset), ["[a]|Q"]);
    assert_eq!(unused(&dataset), ["images beyond those of the prompt"]);

    let image = json!([{"type": "image", "image": "a.png"}]);
    let [first, later] = [user(json!("Q")), user(image.clone())];
    let call = json!({"role": "assistant", "tool_calls": [{"name": "look"}]});
    for row in [
        marked,
        json!({"messages": [first, later]}),
        json!({"conversations": [first, later]}),
        json!({"turns": [[first], [later]]}),
        json!({"messages": [first, call, {"role": "tool", "content": "Done"}, later]}),
    ] {
        assert_refused(files.select(row, &TURNS), IN_LATER_TURN);
    }
    assert_eq!(shown(&files.select(json!({"messages": [later, first]}), &TURNS).unwrap()), ["[a]"]);
    for role in ["system", "tool"] {
        let row = json!({"messages": [{"role": role, "content": image}, first]});
        assert_refused(files.select(row, &ALL), "an image");
    }
}

#[test]
fn only_an_image_file_within_the_folder_is_read() {
    let files = Files::new();
    symlink("../data2/secret.png", files.path("data/link.png")).unwrap();
    symlink("../data2", files.path("data/linked")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(files.path("data/pipe.png")).status().unwrap().success()
    );
    files.write("data/cars.png", "BMW and other makes of car");
    image::GrayImage::new(8193, 8192).save(files.path("data/vast.png")).unwrap();
    for (name, length) in [("huge", MAX_BYTES + 1), ("half", MAX_BYTES / 2 + 1)] {
        files.write(&format!("data/{name}.png"), PNG);
        let file = fs::File::options().write(true).open(files.path(&format!("data/{name}.png")));
        file.unwrap().set_len(length as u64).unwrap();
    }
    for (image, reason) in [
        (json!("../data2/secret.png"), OUTSIDE),
        (json!("sub\\..\\..\\data2\\secret.png"), OUTSIDE),
        (json!(files.path("data2/secret.png")), OUTSIDE),
        (json!(format!("file://{}", files.path("data/%2e%2e/data2/secret.png"))), OUTSIDE),
        (json!("link.png"), OUTSIDE),
        (json!("linked/secret.png"), OUTSIDE),
        (json!("pipe.png"), NOT_A_FILE),
        (json!("sub"), NOT_A_FILE),
        (json!(["a.png", "gone.png"]), MISSING),
        (json!("cars.png"), NO_IMAGE),
        (json!("huge.png"), TOO_LARGE),
        (json!("vast.png"), TOO_MANY_PIXELS),
        (json!(["half.png", "half.png"]), TOO_LARGE),
        (json!("https://images.invalid/a"), URL),
        (json!("data:image/png;base64,@@@@"), NOT_BASE64),
    ] {
        assert_refused(files.select(json!({"prompt": "<image>Q", "image": image}), &ALL), reason);
        let unmarked = files.read(json!({"prompt": "Q", "image": image}));
        assert_eq!((shown(&unmarked), unmarked.scan.fields.sent()), (vec!["Q".to_owned()], vec![]));
        assert_eq!(unmarked.scan.fields.unused()[0].reason.as_deref(), Some(reason));
    }
    let built_in = DatasetSource::BuiltIn(r#"{"prompt": "<image>Q", "image": "a.png"}"#);
    assert_refused(load(&built_in, &ALL, &mut count_words), NO_FOLDER);
}

#[test]
fn a_snapshot_in_hugging_faces_cache_may_link_to_its_blobs() {
    let files = Files::new();
    files.write("datasets--o--n/blobs/1f", png("blob"));
    let source = files.write("datasets--o--n/snapshots/c/rows.csv", "prompt,image\nQ,a.png\n");
    symlink("../../blobs/1f", files.path("datasets--o--n/snapshots/c/a.png")).unwrap();
    assert_eq!(shown(&load(&source, &ALL, &mut count_words).unwrap()), ["[blob]|Q"]);
}

#[test]
fn parquet_has_an_images_bytes_or_its_path() {
    let files = Files::new();
    let source = files.write("data/rows", parquet_fixture("images.parquet"));
    let dataset = load(&source, &ALL, &mut count_words).unwrap();
    assert_eq!(shown(&dataset), ["[own]|Bytes", "[a]|Path", "TIFF", "None"]);
    assert_eq!(dataset.scan.fields.unused()[0].reason.as_deref(), Some(NO_IMAGE));
}

#[test]
fn an_image_counts_in_the_hash_and_toward_the_memory_cap() {
    let files = Files::new();
    let large = png(&"x".repeat(10_000));
    files.write("data/large.png", &large);
    let prompt = files.read("prompt,image\nQ,large.png\n").prompts.remove(0);
    assert_eq!(prompt.texts().collect::<Vec<_>>(), ["Q", &digest::of_bytes(&large)]);
    assert!((10_000..11_000).contains(&prompt.estimated_bytes()));
}

#[test]
fn a_shuffle_opens_few_files_and_does_not_depend_on_which() {
    let files = Files::new();
    let rows = format!("prompt,image\n{}", "Q,a.png\n<image>Q,gone.png\n".repeat(500));
    let whole = files.select(&rows, &SHUFFLED).unwrap();
    let few = files.select(&rows, &Selection { limit: 3, ..SHUFFLED }).unwrap();
    assert_eq!(ids(&few), ids(&whole)[..3]);
    assert_eq!(shown(&few), ["[a]|Q"; 3]);
    assert_eq!(whole.scan.skipped[0].rows, 500);
    assert!(few.scan.skipped[0].rows < 50);
    assert!(whole.scan.read_to_end && few.scan.read_to_end);
}

#[test]
fn a_run_of_the_first_release_sends_no_image() {
    let files = Files::new();
    let old = Selection { rows: RowOptions { prompt_alone: true, ..RowOptions::NONE }, ..ALL };
    assert_eq!(shown(&files.select(llava(&["<image>\nQ"], json!("a.png")), &old).unwrap()), ["<image>\nQ"]);
    let row = json!({"messages": [user(json!([{"type": "image", "image": "a.png"}, "Q"]))]});
    assert_refused(files.select(row, &old), NOT_TEXT);
}

#[test]
fn questions_and_their_examples_keep_their_images() {
    let source_rows = "question,answer,image\nHow many?,3,a.png\nCount <image>,4,sub/b.png\n";
    let files = Files::new();
    let dataset = accuracy::load(Some(&files.write("data/rows", source_rows)), &ALL, 1).unwrap();
    let shown = shown(&dataset).remove(0);
    assert!(shown.starts_with("Count |[b]|"), "{shown}");
    assert!(shown.contains("|Answer: 4|[a]|How many?\n\n"), "{shown}");
}
