//! An image's name, with the parts filled in that Docker lets people leave out.

use std::fmt;

pub(super) const DOCKER_HUB: &str = "docker.io";

/// It need not be valid. That is for the runtime to say.
pub(crate) struct Reference<'a> {
    registry: &'a str,
    repository: String,
    /// The tag or digest, with its `:` or `@`.
    version: &'a str,
}

impl<'a> Reference<'a> {
    pub(crate) fn of(name: &'a str) -> Self {
        let (registry, rest) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => {
                (usual_name(host), rest)
            }
            _ => (DOCKER_HUB, name),
        };
        let (path, version) =
            rest.find([':', '@']).map_or((rest, ":latest"), |at| rest.split_at(at));
        let prefix = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Self { registry, repository: format!("{prefix}{path}"), version }
    }

    /// Whether the name may come to mean another image.
    pub(crate) fn can_move(&self) -> bool {
        !self.version.contains('@')
    }

    pub(super) fn registry(&self) -> &str {
        self.registry
    }

    /// `scope` is a registry, perhaps with a path.
    pub(super) fn is_within(&self, scope: &str) -> bool {
        format!("{}/{}/", self.registry.to_lowercase(), self.repository)
            .starts_with(&format!("{scope}/"))
    }
}

pub(super) fn usual_name(registry: &str) -> &str {
    match registry {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        other => other,
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}{}", self.registry, self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_what_is_left_out() {
        for (short, full, can_move) in [
            ("python", "docker.io/library/python:latest", true),
            ("python:3.13", "docker.io/library/python:3.13", true),
            ("index.docker.io/rayproject/ray", "docker.io/rayproject/ray:latest", true),
            ("localhost/a", "localhost/a:latest", true),
            ("head:5000/a/b:1@sha256:00", "head:5000/a/b:1@sha256:00", false),
        ] {
            let reference = Reference::of(short);
            assert_eq!((reference.to_string().as_str(), reference.can_move()), (full, can_move));
        }
    }
}
