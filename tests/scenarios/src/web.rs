//! A web server on loopback for files of the scratch folder.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Shell;

/// It serves until the test ends.
pub struct WebServer {
    port: u16,
    asked: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    pub fn url(&self, file: &str) -> String {
        format!("http://127.0.0.1:{}/{file}", self.port)
    }

    /// How often the file was asked for, whether or not it exists.
    pub fn requests(&self, file: &str) -> usize {
        let asked = self.asked.lock().unwrap();
        asked.iter().filter(|name| *name == file).count()
    }
}

fn answer(mut stream: TcpStream, folder: &Path, asked: &Mutex<Vec<String>>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some((method, rest)) = head.first().and_then(|line| line.split_once(" /")) else {
        return Ok(());
    };
    let name = rest.split([' ', '?']).next().unwrap();
    asked.lock().unwrap().push(name.into());
    let Ok(mut file) = File::open(folder.join(name)) else {
        return stream.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n");
    };
    let length = file.metadata()?.len();
    let reply = format!("HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(reply.as_bytes())?;
    if method != "HEAD" {
        io::copy(&mut file, &mut stream)?;
    }
    Ok(())
}

impl Shell {
    /// Serves the scratch folder on a free port. Among several machines, only the lab's own host reaches it.
    pub fn serve(&self) -> WebServer {
        self.serve_at(0, ".")
    }

    pub fn serve_at(&self, port: u16, folder: &str) -> WebServer {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let server = WebServer {
            port: listener.local_addr().unwrap().port(),
            asked: Arc::default(),
        };
        let (folder, asked) = (self.path(folder), Arc::clone(&server.asked));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A scenario may kill the client half-way.
                let _ = answer(stream, &folder, &asked);
            }
        });
        server
    }
}
