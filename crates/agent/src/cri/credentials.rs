//! Reads registries' credentials from a `config.json` of Docker's, or an `auth.json` of Podman's.
//!
//! Errors reach the job's owner, so they name a place in the file and never quote a value.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

use super::messages::AuthConfig;
use super::reference::{DOCKER_HUB, Reference, usual_name};

pub(crate) struct Credentials {
    path: PathBuf,
    /// By registry, perhaps with a path. A bad entry fails only the pulls that it is for.
    entries: BTreeMap<String, Value>,
}

impl Credentials {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let entries = std::fs::read(path).map_err(Into::into).and_then(|bytes| entries(&bytes));
        let entries = entries.with_context(|| format!("--registry-auth: {}", path.display()))?;
        Ok(Self { path: path.to_owned(), entries })
    }

    /// The entry with the longest path wins.
    pub(crate) fn for_image(&self, image: &Reference) -> Result<Option<AuthConfig>> {
        let scopes = self.entries.keys().filter(|scope| image.is_within(scope));
        let Some(scope) = scopes.max_by_key(|scope| scope.len()) else { return Ok(None) };
        // containerd shows the password to this host alone, and not to a mirror.
        let host = match image.registry() {
            DOCKER_HUB => "registry-1.docker.io",
            other => other,
        };
        Ok(Some(AuthConfig { server_address: format!("https://{host}"), ..self.login(scope)? }))
    }

    /// Fails if any entry is of no use.
    pub(super) fn registries(&self) -> Result<Vec<String>> {
        ensure!(
            !self.entries.is_empty(),
            "--registry-auth: {} names no registry",
            self.path.display()
        );
        self.entries.keys().map(|scope| self.login(scope).map(|_| scope.clone())).collect()
    }

    fn login(&self, scope: &str) -> Result<AuthConfig> {
        login(self.entries.get(scope).unwrap_or(&Value::Null)).with_context(|| {
            format!("--registry-auth: {}: the entry for {scope}", self.path.display())
        })
    }
}

fn entries(bytes: &[u8]) -> Result<BTreeMap<String, Value>> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Into a `Value`, because the errors of a typed reader quote what they found.
    let file: Value = serde_json::from_str(&text).context("it is not JSON")?;
    let (auths, helpers) = (file["auths"].as_object(), file["credHelpers"].as_object());
    ensure!(auths.is_some() || helpers.is_some(), "it has no object `auths`");
    let helped = helpers.into_iter().flatten().map(|(key, _)| (scope(key), Value::Null));
    let written = auths.into_iter().flatten().map(|(key, entry)| (scope(key), entry.clone()));
    Ok(helped.chain(written).collect())
}

/// Docker writes some registries as URLs, such as `https://index.docker.io/v1/`.
fn scope(key: &str) -> String {
    let key = key.trim().to_lowercase();
    let address = key.split_once("://").map_or(&*key, |(_, rest)| rest);
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    match path.trim_end_matches('/') {
        "" | "v1" | "v2" => usual_name(host).to_owned(),
        path => format!("{}/{path}", usual_name(host)),
    }
}

fn login(entry: &Value) -> Result<AuthConfig> {
    let field = |name| entry[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    if let Some(identity_token) = field("identitytoken") {
        return Ok(AuthConfig { identity_token, ..AuthConfig::default() });
    }
    let (username, password) = match (field("auth"), field("username"), field("password")) {
        (Some(auth), ..) => {
            decode(&auth).ok_or_else(|| anyhow!("`auth` is not USER:PASSWORD in base64"))?
        }
        (None, Some(username), Some(password)) => (username, password),
        _ => bail!("it has no `auth`, nor `username` and `password`; no credential helper is run"),
    };
    Ok(AuthConfig { username, password, ..AuthConfig::default() })
}

/// `echo USER:PASSWORD | base64` adds a line end to the password, and may wrap its own output.
fn decode(auth: &str) -> Option<(String, String)> {
    let unwrapped: String = auth.split_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(unwrapped.trim_end_matches('=')).ok()?;
    let text = String::from_utf8(bytes).ok()?;
    let (username, password) = text.trim_end_matches(['\r', '\n']).split_once(':')?;
    Some((username.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{
        "auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Ygo="},
            "quay.io": {"username": "all", "password": "c"},
            "quay.io/team": {"username": "team", "password": "d"},
            "a.azurecr.io": {"auth": "MDo=", "identitytoken": "e"},
            "torn.example": {"auth": "secret!"}
        },
        "credHelpers": {"gcr.io": "gcloud"}
    }"#;

    fn chosen(file: &[u8], image: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.json");
        std::fs::write(&path, file).unwrap();
        let auth = Credentials::read(&path).and_then(|all| all.for_image(&Reference::of(image)));
        let AuthConfig { username, password, identity_token, server_address } =
            auth.map_err(|error| format!("{error:#}"))?.unwrap_or_default();
        Ok(format!("{username}|{password}|{identity_token}|{server_address}"))
    }

    #[test]
    fn an_image_gets_the_entry_of_its_own_registry_and_no_other() {
        for (image, expected) in [
            ("python", "hub|a:b||https://registry-1.docker.io"),
            ("quay.io/team/a:1", "team|d||https://quay.io"),
            ("quay.io/teams/a", "all|c||https://quay.io"),
            ("a.azurecr.io/a", "||e|https://a.azurecr.io"),
            ("quay.io.example/team/a", "|||"),
            ("quay.io:444/team/a", "|||"),
        ] {
            assert_eq!(chosen(FILE.as_bytes(), image).unwrap(), expected);
        }
    }

    #[test]
    fn reads_a_file_that_windows_saved() {
        let text = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &wide] {
            assert_eq!(chosen(file, "quay.io/a").unwrap(), "all|c||https://quay.io");
        }
    }

    #[test]
    fn an_error_names_its_place_and_no_secret() {
        for (file, image, expected) in [
            (FILE, "torn.example/a", "the entry for torn.example: `auth` is not USER:PASSWORD"),
            (FILE, "gcr.io/a", "no credential helper is run"),
            ("{\n\"auths\": secret}", "a", "it is not JSON: expected value at line 2"),
            (r#"{"auths": "secret"}"#, "a", "it has no object `auths`"),
            (r#"{"auths": {"docker.io": "secret"}}"#, "a", "the entry for docker.io: it has no"),
        ] {
            let error = chosen(file.as_bytes(), image).unwrap_err();
            assert!(error.contains("config.json") && error.contains(expected), "{error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
