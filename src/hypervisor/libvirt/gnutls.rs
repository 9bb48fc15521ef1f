//! The few calls of GnuTLS that a client needs.
//!
//! libvirt brings this library and checks certificates with it, so a host that `virsh` trusts is trusted here.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use tokio::io::Interest;
use tokio::net::TcpStream;

type Handle = *mut c_void;

/// This is `gnutls_datum_t`, with the lifetime of the bytes that it points to.
#[repr(C)]
struct Datum<'a> {
    data: *const u8,
    size: c_uint,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Datum<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { data: bytes.as_ptr(), size: bytes.len().try_into().unwrap_or(c_uint::MAX), bytes: PhantomData }
    }
}

// The library is linked by the name that libvirt itself uses, so that a build needs no further package.
#[cfg_attr(target_os = "linux", link(name = "libgnutls.so.30", modifiers = "+verbatim"))]
#[cfg_attr(not(target_os = "linux"), link(name = "gnutls"))]
unsafe extern "C" {
    safe fn gnutls_strerror(code: c_int) -> *const c_char;
    safe fn gnutls_error_is_fatal(code: c_int) -> c_int;

    fn gnutls_x509_crt_init(certificate: *mut Handle) -> c_int;
    fn gnutls_x509_crt_deinit(certificate: Handle);
    fn gnutls_x509_crt_import(certificate: Handle, data: *const Datum, format: c_int) -> c_int;
    fn gnutls_x509_crt_get_ca_status(certificate: Handle, critical: *mut c_uint) -> c_int;
    fn gnutls_x509_crt_get_key_usage(certificate: Handle, usage: *mut c_uint, critical: *mut c_uint) -> c_int;
    fn gnutls_x509_crt_get_key_purpose_oid(
        certificate: Handle,
        index: c_uint,
        oid: *mut c_void,
        size: *mut usize,
        critical: *mut c_uint,
    ) -> c_int;
    fn gnutls_x509_trust_list_verify_crt(
        trusted: Handle,
        chain: *mut Handle,
        length: c_uint,
        flags: c_uint,
        status: *mut c_uint,
        report: *const c_void,
    ) -> c_int;

    fn gnutls_certificate_allocate_credentials(credentials: *mut Handle) -> c_int;
    fn gnutls_certificate_free_credentials(credentials: Handle);
    fn gnutls_certificate_set_x509_trust_mem(credentials: Handle, trusted: *const Datum, format: c_int) -> c_int;
    fn gnutls_certificate_set_x509_key_mem(
        credentials: Handle,
        chain: *const Datum,
        key: *const Datum,
        format: c_int,
    ) -> c_int;
    fn gnutls_certificate_get_crt_raw(credentials: Handle, chain: c_uint, index: c_uint, der: *mut Datum) -> c_int;
    fn gnutls_certificate_get_trust_list(credentials: Handle, trusted: *mut Handle);

    fn gnutls_init(session: *mut Handle, flags: c_uint) -> c_int;
    fn gnutls_deinit(session: Handle);
    fn gnutls_set_default_priority(session: Handle) -> c_int;
    fn gnutls_credentials_set(session: Handle, kind: c_int, credentials: Handle) -> c_int;
    fn gnutls_session_set_verify_cert(session: Handle, host: *const c_char, flags: c_uint);
    fn gnutls_session_get_verify_cert_status(session: Handle) -> c_uint;
    fn gnutls_certificate_get_peers(session: Handle, length: *mut c_uint) -> *const Datum<'static>;
    fn gnutls_transport_set_int2(session: Handle, receive: c_int, send: c_int);
    fn gnutls_handshake(session: Handle) -> c_int;
    fn gnutls_record_get_direction(session: Handle) -> c_int;
    fn gnutls_record_recv(session: Handle, data: *mut c_void, size: usize) -> isize;
    fn gnutls_record_send(session: Handle, data: *const c_void, size: usize) -> isize;
}

const FORMAT_DER: c_int = 0;
const FORMAT_PEM: c_int = 1;
const CREDENTIALS_CERTIFICATE: c_int = 1;
const SESSION_CLIENT: c_uint = 1 << 1;
const SESSION_NONBLOCK: c_uint = 1 << 3;
const SESSION_NO_SIGNAL: c_uint = 1 << 6;
const USAGE_DIGITAL_SIGNATURE: c_uint = 128;

/// An error is one of GnuTLS's negative result codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.description())]
pub(super) struct Error(c_int);

impl Error {
    pub(super) const NOT_VERIFIED: Self = Self(-348);
    const NO_SUCH_DATA: Self = Self(-56);

    /// Returns whether the same call is to be made again once the socket is ready.
    pub(super) fn is_retryable(self) -> bool {
        gnutls_error_is_fatal(self.0) == 0
    }

    fn description(self) -> String {
        // SAFETY: every code, known or not, gives a static string.
        let text = unsafe { CStr::from_ptr(gnutls_strerror(self.0)) };
        text.to_string_lossy().trim_end_matches('.').to_owned()
    }
}

fn checked(result: c_int) -> Result<c_int, Error> {
    if result < 0 { Err(Error(result)) } else { Ok(result) }
}

fn checked_length(result: isize) -> Result<usize, Error> {
    usize::try_from(result).map_err(|_| Error(result as c_int))
}

/// Why a chain of certificates is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VerifyFailure {
    UnknownIssuer,
    Expired,
    NotYetValid,
    WeakAlgorithm,
    OtherName,
    Invalid,
}

impl VerifyFailure {
    /// Reads the bits of a `gnutls_certificate_status_t`. Returns `None` if the chain is trusted.
    fn from_status(status: c_uint) -> Option<Self> {
        let by_bit = [
            (6, Self::UnknownIssuer),
            (10, Self::Expired),
            (9, Self::NotYetValid),
            (8, Self::WeakAlgorithm),
            (14, Self::OtherName),
        ];
        if status == 0 {
            return None;
        }
        for (bit, failure) in by_bit {
            if status & (1 << bit) != 0 {
                return Some(failure);
            }
        }
        Some(Self::Invalid)
    }
}

/// A parsed X.509 certificate.
#[repr(transparent)]
pub(super) struct Certificate(Handle);

impl Certificate {
    fn from_der(der: &Datum) -> Result<Self, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: the handle is written before it is used, and the import copies the bytes.
        unsafe {
            checked(gnutls_x509_crt_init(&mut handle))?;
            let certificate = Self(handle);
            checked(gnutls_x509_crt_import(handle, der, FORMAT_DER))?;
            Ok(certificate)
        }
    }

    pub(super) fn is_authority(&self) -> bool {
        // SAFETY: the handle is valid, and the second argument is optional.
        unsafe { gnutls_x509_crt_get_ca_status(self.0, ptr::null_mut()) > 0 }
    }

    /// Returns whether a key usage that is marked critical leaves out signatures.
    pub(super) fn forbids_signing(&self) -> bool {
        let mut usage = 0;
        let mut critical = 0;
        // SAFETY: the handle is valid, and both numbers can be written.
        let result = unsafe { gnutls_x509_crt_get_key_usage(self.0, &mut usage, &mut critical) };
        result >= 0 && critical != 0 && usage & USAGE_DIGITAL_SIGNATURE == 0
    }

    /// Returns the OIDs of the extended key usage, if that is marked critical.
    pub(super) fn critical_purposes(&self) -> Result<Vec<String>, Error> {
        let mut purposes = Vec::new();
        for index in 0.. {
            let mut oid = [0u8; 256];
            let mut size = oid.len();
            let mut critical = 0;
            // SAFETY: the handle is valid, and `size` is the room in `oid`.
            let result = unsafe {
                gnutls_x509_crt_get_key_purpose_oid(self.0, index, oid.as_mut_ptr().cast(), &mut size, &mut critical)
            };
            match checked(result) {
                Err(Error::NO_SUCH_DATA) => break,
                Err(error) => return Err(error),
                Ok(_) if critical == 0 => break,
                Ok(_) => purposes.push(CStr::from_bytes_until_nul(&oid).unwrap_or_default().to_string_lossy().into()),
            }
        }
        Ok(purposes)
    }
}

impl Drop for Certificate {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone.
        unsafe { gnutls_x509_crt_deinit(self.0) }
    }
}

/// The authorities that a client trusts, and its own certificate and key.
pub(super) struct Credentials(Handle);

// SAFETY: GnuTLS lets any thread use an object, one thread at a time, and this type is not `Sync`.
unsafe impl Send for Credentials {}

impl Credentials {
    pub(super) fn new() -> Result<Self, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: the handle can be written.
        checked(unsafe { gnutls_certificate_allocate_credentials(&mut handle) })?;
        Ok(Self(handle))
    }

    pub(super) fn set_authorities(&mut self, authorities: &[u8]) -> Result<(), Error> {
        // SAFETY: the handle is valid, and the bytes are copied.
        checked(unsafe { gnutls_certificate_set_x509_trust_mem(self.0, &Datum::new(authorities), FORMAT_PEM) })
            .map(drop)
    }

    /// Sets the client's own certificates and key. This fails if the key is not the first certificate's.
    pub(super) fn set_identity(&mut self, chain: &[u8], key: &[u8]) -> Result<(), Error> {
        let chain = Datum::new(chain);
        let key = Datum::new(key);
        // SAFETY: the handle is valid, and the bytes are copied.
        checked(unsafe { gnutls_certificate_set_x509_key_mem(self.0, &chain, &key, FORMAT_PEM) }).map(drop)
    }

    /// Returns the client's own certificate, and then those that were given with it.
    pub(super) fn own_chain(&self) -> Result<Vec<Certificate>, Error> {
        let mut chain = Vec::new();
        for index in 0.. {
            let mut der = Datum::new(&[]);
            // SAFETY: the handle is valid, and `der` then points into the credentials, which outlive it.
            match checked(unsafe { gnutls_certificate_get_crt_raw(self.0, 0, index, &mut der) }) {
                Ok(_) => chain.push(Certificate::from_der(&der)?),
                Err(Error::NO_SUCH_DATA) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(chain)
    }

    /// Returns why the authorities do not vouch for `chain`, or `None` if they do.
    pub(super) fn verify(&self, chain: &mut [Certificate]) -> Result<Option<VerifyFailure>, Error> {
        let mut trusted = ptr::null_mut();
        let mut status = 0;
        let length = chain.len().try_into().unwrap_or(c_uint::MAX);
        // SAFETY: the trust list belongs to the credentials, and a `Certificate` is laid out as its handle.
        checked(unsafe {
            gnutls_certificate_get_trust_list(self.0, &mut trusted);
            gnutls_x509_trust_list_verify_crt(trusted, chain.as_mut_ptr().cast(), length, 0, &mut status, ptr::null())
        })?;
        Ok(VerifyFailure::from_status(status))
    }
}

impl Drop for Credentials {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and a session that uses it owns this value.
        unsafe { gnutls_certificate_free_credentials(self.0) }
    }
}

/// A client's session. No call blocks.
pub(super) struct Session {
    handle: Handle,
    // GnuTLS refers to these three for as long as the session lives.
    socket: TcpStream,
    host: CString,
    credentials: Credentials,
}

// SAFETY: as for `Credentials`.
unsafe impl Send for Session {}

impl Session {
    /// The handshake fails unless the server's certificate is trusted, and is for `host`.
    pub(super) fn new(socket: TcpStream, host: CString, credentials: Credentials) -> Result<Self, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: the handle is written before it is used, and the session owns all that it is given.
        unsafe {
            checked(gnutls_init(&mut handle, SESSION_CLIENT | SESSION_NONBLOCK | SESSION_NO_SIGNAL))?;
            let session = Self { handle, socket, host, credentials };
            checked(gnutls_set_default_priority(handle))?;
            checked(gnutls_credentials_set(handle, CREDENTIALS_CERTIFICATE, session.credentials.0))?;
            gnutls_session_set_verify_cert(handle, session.host.as_ptr(), 0);
            gnutls_transport_set_int2(handle, session.socket.as_raw_fd(), session.socket.as_raw_fd());
            Ok(session)
        }
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn handshake(&mut self) -> Result<(), Error> {
        // SAFETY: the handle is valid.
        checked(unsafe { gnutls_handshake(self.handle) }).map(drop)
    }

    /// Returns whether the call that could not end was writing.
    pub(super) fn was_writing(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { gnutls_record_get_direction(self.handle) == 1 }
    }

    /// Returns why the handshake failed with [`Error::NOT_VERIFIED`].
    pub(super) fn verify_failure(&self) -> VerifyFailure {
        // SAFETY: the handle is valid.
        let status = unsafe { gnutls_session_get_verify_cert_status(self.handle) };
        VerifyFailure::from_status(status).unwrap_or(VerifyFailure::Invalid)
    }

    pub(super) fn server_certificate(&self) -> Result<Certificate, Error> {
        let mut length = 0;
        // SAFETY: the result is null, or the first of `length` certificates that live as long as the session.
        let first = unsafe { gnutls_certificate_get_peers(self.handle, &mut length).as_ref() };
        match first {
            Some(der) if length > 0 => Certificate::from_der(der),
            _ => Err(Error::NO_SUCH_DATA),
        }
    }

    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        // SAFETY: the handle is valid, and the length is the buffer's.
        checked_length(unsafe { gnutls_record_recv(self.handle, buffer.as_mut_ptr().cast(), buffer.len()) })
    }

    /// After `WouldBlock`, the next call must give the same data.
    pub(super) fn try_send(&mut self, data: &[u8]) -> io::Result<usize> {
        self.socket.try_io(Interest::WRITABLE, || {
            // SAFETY: the handle is valid, and the length is the data's.
            match checked_length(unsafe { gnutls_record_send(self.handle, data.as_ptr().cast(), data.len()) }) {
                Ok(length) => Ok(length),
                Err(error) if error.is_retryable() => Err(io::ErrorKind::WouldBlock.into()),
                Err(error) => Err(io::Error::other(error)),
            }
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and the fields that it refers to are dropped after it.
        unsafe { gnutls_deinit(self.handle) }
    }
}
