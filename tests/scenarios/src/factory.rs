//! The control path of the Image Factory's stand-in.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

pub struct Factory {
    pub url: String,
}

impl Factory {
    /// Replaces the faults; `json!({})` clears them. `Faults` in tests/factory lists them.
    pub fn faults(&self, faults: Value) {
        self.call("PUT /control/faults", &faults.to_string());
    }

    /// Every request so far, as "METHOD /path".
    pub fn requests(&self) -> Vec<String> {
        serde_json::from_str(&self.call("GET /control/requests", "")).unwrap()
    }

    /// How many times an ISO or a disk image has been asked for.
    pub fn downloads(&self) -> usize {
        self.requests()
            .iter()
            .filter(|line| {
                line.starts_with("GET /image/")
                    && [".iso", ".zst"].iter().any(|it| line.ends_with(it))
            })
            .count()
    }

    fn call(&self, request: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(self.url.split_once("://").unwrap().1).unwrap();
        let message = format!(
            "{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(message.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.0 200"), "{request}: {answer}");
        answer.split_once("\r\n\r\n").unwrap().1.to_owned()
    }
}
