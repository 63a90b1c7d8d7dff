//! How a client or an agent knows that it talks to the right server. Internal to allot.
//!
//! A token may end in a dot and the fingerprint of the server's certificate. Its bearer then trusts
//! that certificate and no other, so one string both admits a machine and protects it. With any
//! other token, the system's authorities vouch for the server as usual. Both hold also through
//! a [`Proxy`], which only passes the encrypted bytes on.

mod pin;
mod proxy;

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};

use crate::pin::Pin;
pub use crate::proxy::{Proxy, proxy_for, unfollowed_proxy};

const SEPARATOR: char = '.';
const PORT: &str = ":7420";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a server's address; write it like https://host:7420")]
    Address(String),
    #[error("this token is for a server that uses TLS, and is not sent to {0}; write https://")]
    Plain(String),
    /// Names the variable and not its value, which may hold a password.
    #[error("{0} is not an HTTP proxy's address; write it like http://host:3128")]
    ProxyAddress(&'static str),
    #[error(
        "{0} has no TLS, so the proxy would see the token; use TLS, or list the server in NO_PROXY"
    )]
    PlainThroughProxy(String),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// A server, and the terms on which a token's bearer trusts it.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// With a scheme, and no slash at the end.
    pub url: String,
    pub tls: Arc<ClientConfig>,
}

impl Endpoint {
    /// An address with no scheme is `https` if the token has a fingerprint, and otherwise `http`.
    /// If it has no port either, it means allot's usual one.
    pub fn new(address: &str, token: &str) -> Result<Self, Error> {
        let fingerprint = split(token).map(|(_, fingerprint)| fingerprint);
        let usual = if fingerprint.is_some() { "https" } else { "http" };
        let (scheme, rest) = address.split_once("://").unwrap_or((usual, address));
        let rest = rest.trim_end_matches('/');
        if rest.is_empty() || !["http", "https"].contains(&scheme) {
            return Err(Error::Address(address.to_owned()));
        }
        let has_port = rest.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
        let port =
            if has_port || address.contains("://") || rest.contains('/') { "" } else { PORT };
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match (scheme, fingerprint) {
            ("http", Some(_)) => return Err(Error::Plain(address.to_owned())),
            ("http", None) => builder.with_root_certificates(RootCertStore::empty()),
            (_, None) => builder.with_root_certificates(system_authorities()),
            (_, Some(fingerprint)) => {
                let pin = Pin { fingerprint: fingerprint.to_owned(), algorithms };
                builder.dangerous().with_custom_certificate_verifier(Arc::new(pin))
            }
        };
        Ok(Self {
            url: format!("{scheme}://{rest}{port}"),
            tls: Arc::new(builder.with_no_client_auth()),
        })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is light to build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The part of a token that admits its bearer.
pub fn secret(token: &str) -> &str {
    split(token).map_or(token, |(secret, _)| secret)
}

/// The secret and the fingerprint. A Kubernetes token has two dots, and no fingerprint.
fn split(token: &str) -> Option<(&str, &str)> {
    token.split_once(SEPARATOR).filter(|(_, rest)| !rest.contains(SEPARATOR))
}

/// A token whose bearer trusts only this certificate, which is in DER.
pub fn pinned(token: &str, certificate: &[u8]) -> String {
    format!("{}{SEPARATOR}{}", secret(token), fingerprint(certificate))
}

/// A token with this `secret`, whose bearer trusts what the bearer of `other` does.
pub fn pinned_as(secret: &str, other: &str) -> String {
    match split(other) {
        Some((_, fingerprint)) => format!("{secret}{SEPARATOR}{fingerprint}"),
        None => secret.to_owned(),
    }
}

fn fingerprint(certificate: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, certificate))
}

/// The system's own, unless `SSL_CERT_FILE` or `SSL_CERT_DIR` names others.
fn system_authorities() -> RootCertStore {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    authorities
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_with_a_fingerprint_never_travels_in_the_clear() {
        let url = |address, token| Endpoint::new(address, token).ok().map(|endpoint| endpoint.url);
        assert_eq!(url("head:7420/", "secret").unwrap(), "http://head:7420");
        assert_eq!(url("head:7420", "secret.print").unwrap(), "https://head:7420");
        assert_eq!(url("http://head:7420", "secret.print"), None);
        assert_eq!(url("head:7420", "header.claims.signature").unwrap(), "http://head:7420");
        assert_eq!(url("ftp://head", "secret"), None);
        assert_eq!(url("", "secret"), None);
    }

    #[test]
    fn a_bare_host_has_the_usual_port() {
        let url = |address| Endpoint::new(address, "secret").unwrap().url;
        assert_eq!(url("head"), "http://head:7420");
        assert_eq!(url("[::1]"), "http://[::1]:7420");
        assert_eq!(url("[::1]:80"), "http://[::1]:80");
        assert_eq!(url("http://head"), "http://head");
    }
}
