//! libvirt's TLS transport, on a socket of our own.

use std::ffi::CString;
use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::poll_fn;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::gnutls::{self, Certificate, Credentials, Session, VerifyFailure};
use super::problem;
use crate::hypervisor::credentials::TlsCredentials;
use crate::model::{LinkProblem, LinkProblemKind};

const SERVER_PURPOSE: &str = "1.3.6.1.5.5.7.3.1";
const CLIENT_PURPOSE: &str = "1.3.6.1.5.5.7.3.2";
const ANY_PURPOSE: &str = "2.5.29.37.0";
/// The daemon sends this byte after the handshake, once it has accepted the client.
const CLIENT_ACCEPTED: u8 = 1;

/// Loads the Secret and checks it by itself, so that a fault in it is not blamed on the host.
pub(super) fn load(secret: &TlsCredentials) -> Result<Credentials, LinkProblem> {
    let invalid =
        |cause: String| LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("the Secret's {cause}"));
    let unreadable = |error| invalid(format!("tls.crt cannot be read: {error}"));
    let mut credentials = Credentials::new().map_err(problem::unreachable)?;
    credentials
        .set_authorities(&secret.authorities.0)
        .map_err(|error| invalid(format!("ca.crt cannot be read: {error}")))?;
    credentials.set_identity(&secret.certificate.0, &secret.key.0).map_err(|error| {
        invalid(format!("tls.key and tls.crt cannot be used; a key must have no passphrase: {error}"))
    })?;
    let mut chain = credentials.own_chain().map_err(unreadable)?;
    if let Some(failure) = credentials.verify(&mut chain).map_err(unreadable)? {
        return Err(invalid(format!("tls.crt cannot be used: the certificate {}", describe(failure))));
    }
    if let Some(certificate) = chain.first()
        && let Some(cause) = usage_fault(certificate, CLIENT_PURPOSE)
    {
        return Err(invalid(format!("tls.crt cannot be used: the certificate {cause}")));
    }
    Ok(credentials)
}

fn describe(failure: VerifyFailure) -> &'static str {
    match failure {
        VerifyFailure::UnknownIssuer => "was not issued by a CA in ca.crt",
        VerifyFailure::Expired => "has expired, or its CA has",
        VerifyFailure::NotYetValid => "is not valid yet, or its CA is not",
        VerifyFailure::WeakAlgorithm => "uses an algorithm that is not safe",
        VerifyFailure::OtherName => "is not for the name or address in spec.uri",
        VerifyFailure::Invalid => "is not valid",
    }
}

/// Says why a certificate may not serve `purpose`. As in libvirt, a usage binds only where it is marked critical.
fn usage_fault(certificate: &Certificate, purpose: &str) -> Option<&'static str> {
    let allows = |purposes: Vec<String>| {
        purposes.is_empty() || purposes.iter().any(|allowed| allowed == purpose || allowed == ANY_PURPOSE)
    };
    if certificate.is_authority() {
        Some("is a CA's own")
    } else if certificate.forbids_signing() || !certificate.critical_purposes().is_ok_and(allows) {
        Some("has a key usage that forbids this use")
    } else {
        None
    }
}

fn rejected(cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::HostIdentityRejected, format!("the host's certificate {cause}"))
}

/// A stream to a daemon that we trust, and that has accepted our certificate.
pub(super) struct TlsStream(Session);

impl TlsStream {
    pub(super) async fn connect(socket: TcpStream, host: &str, credentials: Credentials) -> Result<Self, LinkProblem> {
        let host = CString::new(host).map_err(problem::unreachable)?;
        let mut stream = Self(Session::new(socket, host, credentials).map_err(problem::unreachable)?);
        stream.handshake().await?;
        let fault = match stream.0.server_certificate() {
            Ok(certificate) => usage_fault(&certificate, SERVER_PURPOSE),
            Err(_) => Some("cannot be read"),
        };
        if let Some(fault) = fault {
            return Err(rejected(fault));
        }
        match stream.read_u8().await {
            Ok(CLIENT_ACCEPTED) => Ok(stream),
            _ => Err(problem::refused("libvirt does not trust the Secret's tls.crt, or does not allow its name")),
        }
    }

    async fn handshake(&mut self) -> Result<(), LinkProblem> {
        loop {
            let waited = match self.0.handshake() {
                Ok(()) => return Ok(()),
                Err(gnutls::Error::NOT_VERIFIED) => return Err(rejected(describe(self.0.verify_failure()))),
                Err(error) if !error.is_retryable() => {
                    return Err(problem::unreachable(format!("TLS failed: {error}")));
                }
                Err(_) if self.0.was_writing() => self.0.socket().writable().await,
                Err(_) => {
                    let socket = self.0.socket();
                    poll_fn(|context| poll_readable(socket, context)).await
                }
            };
            waited.map_err(problem::unreachable)?;
            tokio::task::yield_now().await;
        }
    }
}

/// GnuTLS also asks to be called again after a message of its own, so only the socket knows whether it is empty.
fn poll_readable(socket: &TcpStream, context: &mut Context) -> Poll<io::Result<()>> {
    socket.poll_peek(context, &mut ReadBuf::new(&mut [0])).map_ok(drop)
}

impl AsyncRead for TlsStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            match self.0.receive(buffer.initialize_unfilled()) {
                Ok(length) => {
                    buffer.advance(length);
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.is_retryable() => ready!(poll_readable(self.0.socket(), context))?,
                Err(error) => return Poll::Ready(Err(io::Error::other(error))),
            }
        }
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.socket().poll_write_ready(context))?;
            match self.0.try_send(data) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
