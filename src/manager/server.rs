//! An HTTP server that idle clients cannot use up.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::tls::Certificate;

const MAX_CLIENTS: u64 = 128;
/// A client has this long for the TLS handshake, and as long again for its request.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 64 << 10;
const WAIT_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves `routes` for ever.
///
/// When the server is full, the oldest client makes way. A probe asks at once, and is answered before it is the oldest.
pub(super) async fn serve(listener: TcpListener, routes: Router, mut certificate: Option<Certificate>) {
    let max_clients = (crate::process::open_file_limit() / 16).clamp(2, MAX_CLIENTS) as usize;
    let mut clients: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(WAIT_AFTER_ERROR).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() >= max_clients
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let tls = certificate.as_mut().map(Certificate::acceptor);
        clients.push_back(tokio::spawn(timeout(CONNECTION_TIMEOUT, serve_client(stream, tls, routes.clone()))));
    }
}

async fn serve_client(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router) {
    let Some(tls) = tls else { return serve_http(stream, routes).await };
    if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, tls.accept(stream)).await {
        serve_http(stream, routes).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_REQUEST_BYTES).keep_alive(false);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn idle_clients_make_way_for_a_probe_and_are_sent_away_in_the_end() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", get("ok")), None));
        let mut idle = Vec::new();
        for _ in 0..2 * MAX_CLIENTS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let mut probe = TcpStream::connect(address).await.unwrap();
        probe.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
        let mut answer = String::new();
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.ends_with("\r\n\r\nok"), "{answer}");

        let is_open = |client: &std::net::TcpStream| client.peek(&mut [0]).is_err();
        let last = idle.pop();
        let idle: Vec<_> = idle.into_iter().map(|client| client.into_std().unwrap()).collect();
        assert!(idle.iter().filter(|client| is_open(client)).count() < MAX_CLIENTS as usize);
        assert_eq!(last.unwrap().read(&mut [0]).await.unwrap(), 0);
    }
}
