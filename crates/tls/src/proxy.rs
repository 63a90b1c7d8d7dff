//! Which HTTP proxy, if any, a connection to a server goes through.
//!
//! `HTTPS_PROXY` alone is not followed. Many shells set it for the internet, and have no `NO_PROXY`
//! for a server that only their own network can reach.

use std::fmt;
use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::Error;

const CHOICE: &str = "ALLOT_PROXY";
/// The value of `ALLOT_PROXY` that stands for that of `HTTPS_PROXY`.
const FOLLOW: &str = "environment";
const USUAL: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const EXEMPT: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// An HTTP proxy on the way to one server that uses TLS. It is displayed without its password.
#[derive(Debug, Clone)]
pub struct Proxy {
    intercept: Intercept,
    server: Uri,
}

/// The proxy that this process's environment chooses for an [`Endpoint`](crate::Endpoint)'s `url`.
pub fn proxy_for(url: &str) -> Result<Option<Proxy>, Error> {
    Settings(variable).proxy_for(url)
}

/// What to tell a user who cannot connect to `url`, and may believe that `HTTPS_PROXY` is followed.
pub fn unfollowed_proxy(url: &str) -> Option<String> {
    Settings(variable).unfollowed_proxy(url)
}

impl Proxy {
    /// The value for a `Proxy-Authorization` header.
    pub fn authorization(&self) -> Option<&HeaderValue> {
        self.intercept.basic_auth()
    }

    /// A connection to the server by `CONNECT`, on which the caller begins TLS.
    pub async fn tunnel(&self) -> Result<TcpStream, Box<dyn std::error::Error + Send + Sync>> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut tunnel = Tunnel::new(self.intercept.uri().clone(), connector);
        if let Some(authorization) = self.authorization() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        std::future::poll_fn(|context| tunnel.poll_ready(context)).await?;
        Ok(tunnel.call(self.server.clone()).await?.into_inner())
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.intercept.uri().to_string().trim_end_matches('/'))
    }
}

/// Reads a variable by its name. Tests bring their own, since a process has only one environment.
struct Settings<F>(F);

impl<F: Fn(&str) -> Option<String>> Settings<F> {
    fn proxy_for(&self, url: &str) -> Result<Option<Proxy>, Error> {
        let Some(choice) = self.0(CHOICE) else { return Ok(None) };
        let server = url.parse().map_err(|_| Error::Address(url.to_owned()))?;
        if self.is_exempt(&server) {
            return Ok(None);
        }
        let (variable, address) = match self.first_of(USUAL) {
            Some(usual) if choice == FOLLOW => usual,
            None if choice == FOLLOW => return Ok(None),
            // Without this rule, a misspelt `environment` would be taken for a host.
            _ if !choice.contains("://") => return Err(Error::ProxyAddress(CHOICE)),
            _ => (CHOICE, choice),
        };
        let intercept = Matcher::builder().all(address).build().intercept(&server);
        let intercept = intercept.filter(is_usable).ok_or(Error::ProxyAddress(variable))?;
        if server.scheme_str() != Some("https") {
            return Err(Error::PlainThroughProxy(url.to_owned()));
        }
        Ok(Some(Proxy { intercept, server }))
    }

    fn unfollowed_proxy(&self, url: &str) -> Option<String> {
        let (variable, _) = self.first_of(USUAL)?;
        if self.0(CHOICE).is_some() || self.is_exempt(&url.parse().ok()?) {
            return None;
        }
        Some(format!(
            "{variable} is set, but allot does not follow it; \
             if the server is beyond that proxy, set {CHOICE}={FOLLOW}"
        ))
    }

    fn is_exempt(&self, server: &Uri) -> bool {
        let list = self.first_of(EXEMPT).map(|(_, list)| list).unwrap_or_default();
        // The matcher applies `*` only to names, and not to IP addresses as curl and Go do.
        let exempts_all = list.split(',').any(|entry| entry.trim() == "*");
        let is_listed =
            Matcher::builder().all("any-proxy").no(list).build().intercept(server).is_none();
        exempts_all || is_listed || server.host().is_some_and(is_this_machine)
    }

    fn first_of(&self, names: [&'static str; 2]) -> Option<(&'static str, String)> {
        names.into_iter().find_map(|name| Some((name, self.0(name)?)))
    }
}

/// An `@` that is left over is from a password, which must not be shown as part of the host.
fn is_usable(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str() == Some("http") && !proxy.uri().to_string().contains('@')
}

fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => {
            let last_label = host.trim_end_matches('.').rsplit('.').next();
            last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
        }
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "https://head.lab:7420";

    /// `variables` are written as in a shell.
    fn settings(variables: &str) -> Settings<impl Fn(&str) -> Option<String>> {
        Settings(move |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(own, _)| *own == name).map(|(_, value)| value.to_owned())
        })
    }

    fn chosen(variables: &str, url: &str) -> String {
        match settings(variables).proxy_for(url) {
            Ok(Some(proxy)) => proxy.to_string(),
            Ok(None) => "direct".to_owned(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn https_proxy_is_followed_only_on_request() {
        for (variables, way) in [
            ("HTTPS_PROXY=http://usual:1 ALL_PROXY=http://all:1", "direct"),
            ("ALLOT_PROXY=environment", "direct"),
            ("ALLOT_PROXY=environment HTTPS_PROXY=http://usual:1/", "http://usual:1"),
            ("ALLOT_PROXY=environment https_proxy=usual:1", "http://usual:1"),
            ("ALLOT_PROXY=http://ada:secret@own:2 HTTPS_PROXY=http://usual:1", "http://own:2"),
        ] {
            assert_eq!(chosen(variables, HEAD), way, "{variables}");
        }
    }

    #[test]
    fn loopback_and_what_no_proxy_lists_are_reached_directly() {
        for (list, host, way) in [
            ("", "127.0.1.1", "direct"),
            ("", "[::1]", "direct"),
            ("", "[::ffff:127.0.0.1]", "direct"),
            ("", "0.0.0.0", "direct"),
            ("", "LocalHost", "direct"),
            ("", "localhost.lab", "http://own"),
            ("other,.lab", "head.lab", "direct"),
            ("lab", "head.biolab", "http://own"),
            ("10.0.0.0/8", "10.1.2.3", "direct"),
            ("*", "10.1.2.3", "direct"),
        ] {
            let variables = format!("ALLOT_PROXY=http://own no_proxy={list}");
            assert_eq!(chosen(&variables, &format!("https://{host}:7420")), way, "{host}");
        }
    }

    #[test]
    fn no_token_goes_to_a_proxy_in_the_clear() {
        assert!(chosen("ALLOT_PROXY=http://own", "http://head").contains("would see the token"));
        assert_eq!(chosen("ALLOT_PROXY=http://own NO_PROXY=head", "http://head"), "direct");
    }

    #[test]
    fn a_bad_proxy_is_refused_by_its_variable_and_its_password_is_not_shown() {
        for bad in ["enviroment", "socks5://a:secret@own", "https://own", "http://a:s@secret@own"] {
            let error = chosen(&format!("ALLOT_PROXY={bad}"), HEAD);
            assert!(error.starts_with("ALLOT_PROXY ") && !error.contains("secret"), "{error}");
        }
        let error = chosen("ALLOT_PROXY=environment https_proxy=ftp://usual", HEAD);
        assert!(error.starts_with("https_proxy "), "{error}");
    }

    #[test]
    fn advice_comes_only_where_following_https_proxy_would_change_the_way() {
        let is_advised = |variables, url| settings(variables).unfollowed_proxy(url).is_some();
        assert!(is_advised("HTTPS_PROXY=usual", HEAD));
        assert!(!is_advised("", HEAD));
        assert!(!is_advised("HTTPS_PROXY=usual", "http://127.0.0.1:7420"));
        assert!(!is_advised("HTTPS_PROXY=usual NO_PROXY=lab", HEAD));
        assert!(!is_advised("HTTPS_PROXY=usual ALLOT_PROXY=environment", HEAD));
    }
}
