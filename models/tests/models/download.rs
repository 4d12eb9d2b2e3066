//! Downloads, from a server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use crate::commands::tiny;

#[test]
fn a_cut_download_is_not_kept_and_a_whole_one_is() {
    let (server, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_onednn-models"));
    command.args(["embed", "a cat"]).env_clear().env("HF_HOME", home.path());
    command.env("HF_ENDPOINT", format!("http://{}", server.local_addr().unwrap()));
    let files = [
        ("config.json", 0),
        ("tokenizer.json", 0),
        ("model.safetensors", 9),
        ("model.safetensors", 0),
    ];
    let serving = thread::spawn(move || {
        for (file, missing) in files {
            let (mut client, bytes) =
                (server.accept().unwrap().0, fs::read(tiny("minilm").join(file)).unwrap());
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert!(
                request[0].contains(&format!("all-MiniLM-L6-v2/resolve/main/{file} ")),
                "{request:?}"
            );
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len()).unwrap();
            client.write_all(&bytes[..bytes.len() - missing]).unwrap();
        }
    });
    let [cut, whole, cached] = [(); 3].map(|()| command.output().unwrap());
    assert!(
        String::from_utf8_lossy(&cut.stderr).contains("cannot download model.safetensors"),
        "{cut:?}"
    );
    assert!(
        whole.status.success() && cached.stdout == whole.stdout && cached.stderr.is_empty(),
        "{whole:?} {cached:?}"
    );
    serving.join().unwrap();
}
