//! Downloads, from a server of the test's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Output;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tempfile::{TempDir, tempdir};

use crate::support::*;

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Sends a response in place of a file, whose bytes it gets.
type Answer = fn(&mut TcpStream, &[u8]);

/// Serves the tiny model, and has an empty `HF_HOME` for its clients.
struct Hub {
    url: String,
    home: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn sound() -> Self {
        Self::failing_once("", whole)
    }

    fn failing_once(bad_file: &'static str, bad_answer: Answer) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, mut bad_answer) = (requests.clone(), Some(bad_answer));
        thread::spawn(move || {
            for mut client in server.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let (_, rest) = request.split_once(&format!("/{MODEL}/resolve/main/")).unwrap();
                let file = rest.split_once(' ').unwrap().0;
                log.lock().unwrap().push(request.clone());
                let answer = bad_answer.take_if(|_| file == bad_file).unwrap_or(whole);
                answer(&mut client, &fs::read(tiny("minilm").join(file)).unwrap());
            }
        });
        Self { url, home: tempdir().unwrap(), requests }
    }

    fn embed(&self, variables: &[(&str, &str)]) -> Output {
        let mut command = program(&["embed", "a cat"]);
        command.env_clear().env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.url);
        command.envs(variables.iter().copied()).output().unwrap()
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn downloads(&self) -> PathBuf {
        self.home.path().join("assets/onednn-models").join(MODEL)
    }
}

/// Without a length, the body ends where the connection does.
fn send(client: &mut TcpStream, length: Option<usize>, body: &[u8]) {
    let length = length.map_or(String::new(), |length| format!("Content-Length: {length}\r\n"));
    write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n{length}\r\n").unwrap();
    client.write_all(body).unwrap();
}

fn whole(client: &mut TcpStream, file: &[u8]) {
    send(client, Some(file.len()), file);
}

fn wait_until_the_client_leaves(client: &mut TcpStream, _: &[u8]) {
    assert!(!matches!(client.read(&mut [0]), Ok(1)));
}

#[track_caller]
fn assert_embedded(output: Output) {
    let expected = output_of(&["embed", "--weights", text(&tiny("minilm")), "a cat"]);
    assert_eq!(streams(output).0, expected);
}

#[test]
fn a_bad_download_is_not_kept_and_the_next_run_succeeds() {
    let answers: [Answer; 5] = [
        |client, file| send(client, Some(file.len()), &file[..file.len() - 9]),
        |client, file| send(client, None, &file[..file.len() - 9]),
        |client, _| whole(client, b"<html>Please log in</html>"),
        |client, _| whole(client, br#"{"error": "busy"}"#),
        |client, _| write!(client, "HTTP/1.1 404 Not Found\r\n\r\n").unwrap(),
    ];
    for file in ["modules.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"] {
        for answer in answers {
            let hub = Hub::failing_once(file, answer);
            assert_failed(hub.embed(&[]), &[&format!("cannot download {file}")]);
            for kept in files_in(&hub.downloads()) {
                let original = tiny("minilm").join(kept.strip_prefix(hub.downloads()).unwrap());
                assert_eq!(fs::read(kept).unwrap(), fs::read(original).unwrap());
            }
            assert_embedded(hub.embed(&[]));
        }
    }
}

#[test]
fn only_a_damaged_file_is_downloaded_again() {
    let hub = Hub::sound();
    copy_files(&tiny("minilm"), &hub.downloads());
    write(&hub.downloads().join("model.safetensors"), "<html>");
    assert_embedded(hub.embed(&[]));
    assert_eq!(hub.take_requests().len(), 1);
    assert_eq!(streams(hub.embed(&[])).1, "");
    assert!(hub.take_requests().is_empty());
}

#[test]
fn a_server_that_stalls_before_or_in_its_answer_is_given_up() {
    let in_the_body: Answer = |client, file| {
        send(client, Some(file.len()), &file[..9]);
        wait_until_the_client_leaves(client, file);
    };
    for answer in [wait_until_the_client_leaves, in_the_body] {
        let hub = Hub::failing_once("config.json", answer);
        assert_failed(hub.embed(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]), &["sent nothing for 1 s"]);
        assert_eq!(files_in(hub.home.path()).count(), 0);
    }
}

#[test]
fn offline_mode_asks_no_server_and_takes_the_files_in_hf_hub_cache() {
    let (hub, cache) = (Hub::sound(), tempdir().unwrap());
    let variables = [("HF_HUB_OFFLINE", "True"), ("HF_HUB_CACHE", text(cache.path()))];
    let model = cache.path().join(format!("models--{}", MODEL.replace('/', "--")));
    write(&model.join("refs/main"), "abc");
    copy_files(&tiny("minilm"), &model.join("snapshots/abc"));
    assert_embedded(hub.embed(&variables));
    fs::remove_file(model.join("snapshots/abc/modules.json")).unwrap();
    assert_failed(hub.embed(&variables), &["modules.json", "HF_HUB_OFFLINE is set"]);
    assert!(hub.take_requests().is_empty());
}

#[test]
fn downloads_go_to_hf_hub_cache_if_it_is_set() {
    let (hub, cache) = (Hub::sound(), tempdir().unwrap());
    assert_embedded(hub.embed(&[("HF_HUB_CACHE", text(cache.path()))]));
    assert!(cache.path().join("onednn-models").join(MODEL).join("model.safetensors").exists());
    assert_eq!(files_in(hub.home.path()).count(), 0);
}

#[test]
fn hf_token_is_sent_or_else_the_saved_token() {
    for (variable, sent) in [("given", "Bearer given"), ("", "Bearer saved")] {
        let hub = Hub::sound();
        write(&hub.home.path().join("token"), "saved\n");
        assert_embedded(hub.embed(&[("HF_TOKEN", variable)]));
        let requests = hub.take_requests();
        assert!(
            !requests.is_empty() && requests.iter().all(|it| it.contains(sent)),
            "{requests:?}"
        );
    }
}

#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_host() {
    for (no_proxy, is_proxied) in [("", true), ("127.0.0.1", false)] {
        let (hub, proxy) = (Hub::sound(), Hub::sound());
        assert_embedded(hub.embed(&[("HTTP_PROXY", &proxy.url), ("NO_PROXY", no_proxy)]));
        let were_idle = [hub, proxy].map(|server| server.take_requests().is_empty());
        assert_eq!(were_idle, [is_proxied, !is_proxied]);
    }
}
