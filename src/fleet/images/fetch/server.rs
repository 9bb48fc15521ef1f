//! A web server on loopback that does just what a test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub(super) struct Asked {
    pub method: String,
    /// The path includes the query.
    pub path: String,
    headers: Vec<(String, String)>,
    /// This many requests came before this one.
    pub number: usize,
}

impl Asked {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn offset(&self) -> usize {
        let range = self.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        range.map_or(0, |(start, _)| start.parse().unwrap())
    }
}

pub(super) struct Reply(TcpStream);

impl Reply {
    pub(super) fn head(&mut self, status: u16, headers: &[String]) -> io::Result<()> {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.bytes(format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n").as_bytes())
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub(super) fn whole(&mut self, status: u16, body: &[u8]) -> io::Result<()> {
        self.part(status, body, 0, body.len())
    }

    /// Promises `file` from `offset` on, and sends at most `count` bytes of that.
    pub(super) fn part(&mut self, status: u16, file: &[u8], offset: usize, count: usize) -> io::Result<()> {
        let rest = &file[offset..];
        let range = format!("Content-Range: bytes {offset}-{}/{}", file.len().saturating_sub(1), file.len());
        self.head(status, &[format!("Content-Length: {}", rest.len()), range])?;
        self.bytes(&rest[..count.min(rest.len())])
    }

    pub(super) fn redirect(&mut self, location: &str) -> io::Result<()> {
        self.head(307, &[format!("Location: {location}")])
    }

    /// Sends `start`, and then `filler` until the client hangs up.
    pub(super) fn endless(&mut self, status: u16, start: &[u8], filler: &[u8]) -> io::Result<()> {
        self.head(status, &[])?;
        self.bytes(start)?;
        loop {
            self.bytes(filler)?;
        }
    }

    /// Sends nothing until the client hangs up.
    pub(super) fn stall(&mut self) -> io::Result<()> {
        self.0.read_to_end(&mut Vec::new()).map(drop)
    }
}

pub(super) struct Server {
    pub address: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Server {
    pub(super) fn start(answer: impl Fn(&Asked, &mut Reply) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), asked: Arc::default() };
        let log = server.asked.clone();
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let log = log.clone();
                let answer = answer.clone();
                std::thread::spawn(move || {
                    let mut asked = read_request(&client)?;
                    let mut log = log.lock();
                    asked.number = log.len();
                    log.push(asked.clone());
                    drop(log);
                    answer(&asked, &mut Reply(client)).ok()
                });
            }
        });
        server
    }

    pub(super) fn asked(&self) -> Vec<Asked> {
        self.asked.lock().clone()
    }
}

/// Returns `None` for a TLS handshake, which is not answered.
fn read_request(client: &TcpStream) -> Option<Asked> {
    let mut reader = BufReader::new(client);
    reader.fill_buf().ok()?.first().filter(|byte| byte.is_ascii_uppercase())?;
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let headers = lines.filter_map(|line| line.split_once(": ").map(|(key, value)| (key.to_lowercase(), value.into())));
    Some(Asked { method: words.next()?, path: words.next()?, headers: headers.collect(), number: 0 })
}
