//! Reads a URL as libpq does. sqlx knows only one host, so it is given a URL for each.
//!
//! No error quotes the URL: if a password is badly escaped, any part may hold a piece of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::Hosts;
use crate::Error;

const DEFAULT_PORT: &str = "5432";
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The parameters that sqlx would not read from the environment, or not as lists, with their
/// variables.
const VARIABLES: [(&str, &str); 4] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];

/// What sqlx understands, besides `options[NAME]`. It would log any other parameter's value.
const PASSED_ON: [&str; 15] = [
    "user",
    "password",
    "dbname",
    "application_name",
    "options",
    "statement-cache-capacity",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "ssl-mode",
    "ssl-root-cert",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
];

/// By libpq's names.
#[derive(Default)]
struct Parameters(BTreeMap<String, String>);

impl Hosts {
    /// `url` is what follows `postgres://`.
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        Self::parse_with(url, |name| std::env::var(name).ok())
    }

    fn parse_with(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut parameters = Parameters::parse(url)?;
        for (key, name) in VARIABLES {
            if !parameters.0.contains_key(key) {
                parameters.set(key, variable(name).unwrap_or_default());
            }
        }
        let places = parameters.take_places()?;
        let connect_timeout = parameters.take_connect_timeout()?;
        parameters.take_target()?;
        parameters.resolve_system_roots();
        parameters.drop_unknown();
        let candidates = places.iter().map(|place| parameters.options_for(place));
        Ok(Self { candidates: candidates.collect::<Result<_, _>>()?, connect_timeout })
    }
}

impl Parameters {
    fn parse(url: &str) -> Result<Self, Error> {
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, database) = url.split_once('/').unwrap_or((url, ""));
        let (credentials, places) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).unzip();
        let has_port = ports.iter().any(|port| !port.is_empty());
        let ports = if has_port { ports.join(",") } else { String::new() };

        let mut parameters = Self::default();
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports),
            ("dbname", database),
        ];
        for (key, text) in parts {
            let text = percent_decode_str(text).decode_utf8();
            parameters.set(key, text.map_err(|_| invalid(format!("its {key} is not UTF-8")))?);
        }
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match parameters.0.get_mut(&*key) {
                Some(options) if key == "options" => options.extend([" ", &value]),
                _ => parameters.set(&key, value),
            }
        }
        Ok(parameters)
    }

    /// An empty value asks for the default.
    fn set(&mut self, key: &str, value: impl Into<String>) {
        let value = value.into();
        if !value.is_empty() {
            self.0.insert(key.to_owned(), value);
        }
    }

    /// The host, address and port of each server.
    fn take_places(&mut self) -> Result<Vec<Self>, Error> {
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
            let list = self.0.remove(key);
            Vec::from_iter(
                list.iter().flat_map(|list| list.split(',')).map(|entry| entry.trim().to_owned()),
            )
        });
        let count = hosts.len().max(addresses.len()).max(1);
        if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
            return Err(invalid("`host` and `hostaddr` list different numbers of servers"));
        } else if ports.len() > 1 && ports.len() != count {
            return Err(invalid(format!("it has {} ports for {count} hosts", ports.len())));
        }
        let place = |index: usize| {
            let entry =
                |list: &[String], at: usize| list.get(at).cloned().filter(|text| !text.is_empty());
            let port = entry(&ports, if ports.len() == 1 { 0 } else { index });
            let port = port.unwrap_or_else(|| DEFAULT_PORT.to_owned());
            if port.parse::<u16>().is_err() {
                let advice = "in a password, write / ? and # as %2F %3F and %23";
                return Err(invalid(format!(
                    "the port of host {} is no port; {advice}",
                    index + 1
                )));
            }
            let address = entry(&addresses, index).unwrap_or_default();
            let mut place = Self::default();
            place.set("host", entry(&hosts, index).unwrap_or_else(|| address.clone()));
            place.set("hostaddr", address);
            place.set("port", port);
            Ok(place)
        };
        (0..count).map(place).collect()
    }

    /// To libpq, zero or less means for ever, and then no other host would be tried.
    fn take_connect_timeout(&mut self) -> Result<Duration, Error> {
        match self.0.remove("connect_timeout").map(|seconds| seconds.parse::<i32>()) {
            Some(Ok(seconds @ 1..)) => Ok(Duration::from_secs(seconds.unsigned_abs().into())),
            Some(Err(_)) => Err(invalid("`connect_timeout` is a whole number of seconds")),
            _ => Ok(DEFAULT_CONNECT_TIMEOUT),
        }
    }

    /// Only a server that takes writes is of use, so that is sought whatever else would be allowed.
    fn take_target(&mut self) -> Result<(), Error> {
        match self.0.remove("target_session_attrs").as_deref() {
            None | Some("read-write" | "primary" | "any" | "prefer-standby") => Ok(()),
            Some(_) => Err(invalid("allot writes, so `target_session_attrs` must be read-write")),
        }
    }

    /// sqlx always trusts the system's authorities, and would take `system` for a file's name.
    fn resolve_system_roots(&mut self) {
        if self.0.get("sslrootcert").is_some_and(|roots| roots == "system") {
            self.0.remove("sslrootcert");
            self.0.entry("sslmode".to_owned()).or_insert_with(|| "verify-full".to_owned());
        }
    }

    fn drop_unknown(&mut self) {
        self.0.retain(|key, _| {
            let is_known = PASSED_ON.contains(&key.as_str()) || key.starts_with("options[");
            if !is_known {
                let is_word = key.chars().all(|sign| sign.is_ascii_lowercase() || sign == '_');
                let key = if is_word { key } else { "?" };
                tracing::warn!(key, "the store's URL has a parameter that allot ignores");
            }
            is_known
        });
    }

    fn options_for(&self, place: &Self) -> Result<PgConnectOptions, Error> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(&self.0).extend_pairs(&place.0).finish();
        let options: PgConnectOptions = format!("postgres:///?{query}").parse()?;
        // sqlx would report a missing file as a fault of the network, and not name it.
        if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull)
            && let Some(roots) = self.0.get("sslrootcert").map(Path::new)
        {
            File::open(roots).map_err(Error::at(roots))?;
        }
        // PgBouncer refuses this parameter. It concerns only numbers that are sent as text.
        Ok(options.extra_float_digits(None).disable_statement_logging())
    }
}

/// An IPv6 address keeps its brackets.
fn host_and_port(place: &str) -> (&str, &str) {
    match place.rsplit_once(':') {
        Some((host, port)) if !place.ends_with(']') => (host, port),
        _ => (place, ""),
    }
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::Url(cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::address;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Hosts, Error> {
        let variables = BTreeMap::from_iter(variables.iter().copied());
        Hosts::parse_with(url, |name| variables.get(name).map(|value| (*value).to_owned()))
    }

    fn addresses(url: &str, variables: &[(&str, &str)]) -> String {
        Vec::from_iter(parse(url, variables).unwrap().candidates.iter().map(address)).join(" ")
    }

    #[test]
    fn hosts_are_listed_in_any_of_libpqs_ways() {
        for (url, expected) in [
            ("u@a/db", "a:5432"),
            ("u:p@a:1,b:2/db?target_session_attrs=read-write", "a:1 b:2"),
            ("a,b:2/db", "a:5432 b:2"),
            ("[::1]:1,[::2],b/db", "[::1]:1 [::2]:5432 b:5432"),
            ("%2Frun%2Fpg:1,b/db", "/run/pg:1 b:5432"),
            ("u@/db?host=a,b&port=1,2", "a:1 b:2"),
            ("/db?host=a,/run/pg&port=1", "a:1 /run/pg:1"),
            ("a,b?port=1", "a:1 b:1"),
            ("a:1/db?host=b", "b:1"),
            ("?hostaddr=127.0.0.1,127.0.0.2&port=1,", "127.0.0.1:1 127.0.0.2:5432"),
        ] {
            assert_eq!(addresses(url, &[]), expected, "{url}");
        }
        let variables = [("PGHOST", "a,b"), ("PGPORT", "1,2")];
        assert_eq!(addresses("/db", &variables), "a:1 b:2");
        assert_eq!(addresses("c:3/db", &variables), "c:3");
    }

    #[test]
    fn all_else_applies_to_each_host() {
        let url = "a%40b:p@s+s%2F,:@x,y/d%20b?sslrootcert=system&connect_timeout=9&sslpassword=key";
        let hosts = parse(url, &[]).unwrap();
        assert_eq!((hosts.candidates.len(), hosts.connect_timeout.as_secs()), (2, 9));
        for options in hosts.candidates {
            assert_eq!((options.get_username(), options.get_database()), ("a@b", Some("d b")));
            assert_eq!(options.to_url_lossy().password(), Some("p%40s%2Bs%2F%2C%3A"));
            assert!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull));
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("u:secret/secret@a/db", "the port of host 1 is no port"),
            ("u:secret@a,b:99999/db", "the port of host 2 is no port"),
            ("u:secret@/db?host=a,b,c&port=1,2", "2 ports for 3 hosts"),
            ("u:secret@a,b/db?hostaddr=127.0.0.1", "different numbers"),
            ("u:secret@a/db?target_session_attrs=standby", "must be read-write"),
            ("u:secret@a/db?connect_timeout=soon", "whole number of seconds"),
            (
                "u:secret@a/db?sslmode=verify-full&sslrootcert=/no/roots.pem",
                "/no/roots.pem: No such",
            ),
            ("u:secret%FF@a/db", "its password is not UTF-8"),
        ] {
            let error = parse(url, &[]).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{error}");
        }
    }
}
