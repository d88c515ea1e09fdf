use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use tempfile::{TempDir, tempdir};

use super::*;

/// The hash of `abc`, from FIPS 180.
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Gives each reply to one request. Returns its address, and the requests' heads in lower case.
fn serve(replies: Vec<String>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file?key=secret", listener.local_addr().unwrap());
    let (heads, received) = channel();
    std::thread::spawn(move || {
        for reply in replies {
            let (mut stream, _) = listener.accept().unwrap();
            let lines =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let _ = heads.send(lines.collect::<Vec<_>>().join("\n").to_lowercase());
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    (url, received)
}

/// `head` is the status and any headers.
fn reply(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn fetch(url: &str, folder: &TempDir) -> Result<()> {
    download(url, &folder.path().join("file"), Some(SHA256), Some("token"))
}

/// Each file as `name=contents`.
fn contents(folder: &TempDir) -> Vec<String> {
    let describe = |entry: fs::DirEntry| {
        format!("{}={}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap())
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).map(describe).collect()
}

#[test]
fn a_broken_download_resumes_where_it_stopped() {
    let cut_off = reply("200 OK", "abc").replace("abc", "a");
    let (url, heads) = serve(vec![cut_off, reply("206 Partial Content\r\ncontent-range: bytes 1-2/3", "bc")]);
    let folder = tempdir().unwrap();
    assert!(matches!(fetch(&url, &folder), Err(Error::Server(_))));
    assert_eq!(contents(&folder), ["file.part=a"]);
    fetch(&url, &folder).unwrap();
    assert_eq!(contents(&folder), ["file=abc"]);
    assert_eq!(
        heads.try_iter().map(|head| head.contains("range: bytes=1-")).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn any_leftover_part_ends_in_the_right_file() {
    let whole = || reply("200 OK", "abc");
    let rest = || reply("206 Partial Content\r\ncontent-range: bytes 1-2/3", "bc");
    let no_such_range = || reply("416 Range Not Satisfiable", "");
    for (case, part, replies) in [
        ("the range is ignored", "a", vec![whole()]),
        ("another range is sent", "ab", vec![rest(), whole()]),
        ("the part is whole", "abc", vec![no_such_range()]),
        ("the part is too long", "abcd", vec![no_such_range(), whole()]),
        ("the part is wrong", "x", vec![rest(), whole()]),
    ] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("file.part"), part).unwrap();
        fetch(&serve(replies).0, &folder).expect(case);
        assert_eq!(contents(&folder), ["file=abc"], "{case}");
    }
}

#[test]
fn a_bad_checksum_or_a_missing_file_leaves_nothing_behind() {
    for (reply, expected) in
        [(reply("200 OK", "abd"), SHA256), (reply("404 Not Found", "no"), "404 Not Found")]
    {
        let folder = tempdir().unwrap();
        let message = fetch(&serve(vec![reply]).0, &folder).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
        assert!(!message.contains("secret"), "{message}");
        assert_eq!(contents(&folder), [""; 0]);
    }
}

#[test]
fn the_token_follows_redirects_only_within_its_origin() {
    let redirect = |to: &str| reply(&format!("302 Found\r\nlocation: {to}"), "");
    let (other, other_heads) = serve(vec![redirect("/again"), reply("200 OK", "abc")]);
    let (url, heads) = serve(vec![redirect("/moved"), redirect(&other)]);
    let folder = tempdir().unwrap();
    download(&url, &folder.path().join("file"), None, Some("token")).unwrap();
    assert_eq!(contents(&folder), ["file=abc"]);
    let sent = heads.try_iter().chain(other_heads.try_iter()).map(|head| head.contains("bearer token"));
    assert_eq!(sent.collect::<Vec<_>>(), [true, true, false, false]);
}

#[test]
fn a_server_that_falls_silent_times_out_and_the_part_is_kept() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Url::parse(&format!("http://{}/file", listener.local_addr().unwrap())).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nabc").unwrap();
        io::copy(&mut stream, &mut io::sink())
    });
    let folder = tempdir().unwrap();
    let download = Download { url, bearer: None, stall_timeout: Duration::from_secs(1) };
    let error = download.save(&folder.path().join("file"), Some("00")).unwrap_err();
    assert!(error.to_string().contains("nothing arrived for 1s"), "{error}");
    assert_eq!(fs::read(folder.path().join("file.part")).unwrap(), b"abc");
}
