//! A service's file of variables, in the form of systemd's `EnvironmentFile=`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use allot_client::home;
use miette::{Context, IntoDiagnostic, Result, ensure};

/// Keeps the admin's comments and other variables as they are.
pub(crate) struct Settings {
    folder: PathBuf,
    name: String,
    lines: Vec<String>,
}

impl Settings {
    pub(super) fn read(folder: &Path, name: String) -> Result<Self> {
        let path = folder.join(&name);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.into_diagnostic().with_context(|| format!("cannot read {path:?}"))?,
        };
        Ok(Self { folder: folder.to_owned(), name, lines: text.lines().map(Into::into).collect() })
    }

    pub(crate) fn has(&self, variable: &str) -> bool {
        self.lines.iter().any(|line| assigns(line, variable))
    }

    /// Replaces the variable's last line, which is the one that counts, or else its example.
    pub(crate) fn set(&mut self, variable: &str, value: &str) -> Result<()> {
        ensure!(!value.contains(char::is_control), "{variable} cannot hold {value:?}");
        let is_example = |line: &String| assigns(line.trim_start_matches('#'), variable);
        let in_force = self.lines.iter().rposition(|line| assigns(line, variable));
        let line = format!("{variable}={}", quoted(value));
        match in_force.or_else(|| self.lines.iter().position(is_example)) {
            Some(start) => {
                let continued = self.lines[start..].iter().take_while(|line| line.ends_with('\\'));
                let end = self.lines.len().min(start + continued.count() + 1);
                self.lines.splice(start..end, [line]);
            }
            None => self.lines.push(line),
        }
        Ok(())
    }

    /// Only root can read the result.
    pub(crate) fn save(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| home::write(&self.folder, &self.name, &self.lines.join("\n")))
            .into_diagnostic()
            .with_context(|| format!("cannot write {:?}", self.folder.join(&self.name)))
    }
}

/// A value that `$VARIABLE` in a unit's command splits into these arguments again.
pub(crate) fn words(arguments: &[String]) -> String {
    Vec::from_iter(arguments.iter().map(|argument| quoted(argument))).join(" ")
}

/// systemd reads this form both in a file of variables and when it splits a value.
fn quoted(text: &str) -> String {
    if !text.is_empty() && !text.contains([' ', '"', '\'', '\\']) {
        return text.to_owned();
    }
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

fn assigns(line: &str, variable: &str) -> bool {
    line.split_once('=').is_some_and(|(name, _)| name.trim() == variable)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn changes_only_its_own_lines_and_hides_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.env");
        fs::write(&path, "# Why.\n#A=example\nB=1\nB=\"2 \\\n  3\"\nAB=kept\n").unwrap();
        let mut settings = Settings::read(folder.path(), "agent.env".into()).unwrap();
        assert!(settings.has("B") && !settings.has("A"));
        let flags = words(&["--setup".into(), r#"echo "a\b""#.into()]);
        for (variable, value) in [("A", "a"), ("B", "b c"), ("C", &flags)] {
            settings.set(variable, value).unwrap();
        }
        assert!(settings.set("A", "a\nB=b").is_err());
        settings.save().unwrap();
        let flags = r#"C="--setup \"echo \\\"a\\\\b\\\"\"""#;
        let expected = format!("# Why.\nA=a\nB=1\nB=\"b c\"\nAB=kept\n{flags}\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
