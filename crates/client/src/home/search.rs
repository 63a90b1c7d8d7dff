//! Chooses between a user's own server and the one that the package runs as a service.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{ADDRESS_FILE, NoContact, STORE_FILE, read};

/// The folder with an address and a token. `grant` serves a user who may not enter `service`.
pub(super) fn server(
    own: &Path,
    service: &Path,
    grant: Option<&Path>,
) -> Result<PathBuf, NoContact> {
    if read(own, ADDRESS_FILE)?.is_some() {
        return Ok(own.to_owned());
    }
    match read(service, ADDRESS_FILE) {
        Ok(Some(_)) => Ok(service.to_owned()),
        Ok(None) if service.is_dir() => Err(NoContact::ServiceStopped),
        Ok(None) => Err(NoContact::NoServer),
        Err(NoContact::Unreadable(_, error)) if error.kind() == ErrorKind::PermissionDenied => {
            match grant {
                Some(grant) if read(grant, ADDRESS_FILE)?.is_some() => Ok(grant.to_owned()),
                _ => Err(NoContact::ServicePrivate),
            }
        }
        Err(error) => Err(error),
    }
}

/// The service's store goes before one that an `allot up` of long ago has left.
pub(super) fn store(own: &Path, service: &Path) -> PathBuf {
    let is_service = !own.join(ADDRESS_FILE).exists() && service.join(STORE_FILE).exists();
    if is_service { service } else { own }.to_owned()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_users_own_server_goes_before_the_service() {
        let folder = tempfile::tempdir().unwrap();
        let [own, service] = ["own", "service"].map(|name| folder.path().join(name));
        let found = || server(&own, &service, None);
        assert!(matches!(found(), Err(NoContact::NoServer)));
        assert_eq!(store(&own, &service), own);

        for home in [&own, &service] {
            fs::create_dir(home).unwrap();
            fs::write(home.join(STORE_FILE), "").unwrap();
        }
        assert!(matches!(found(), Err(NoContact::ServiceStopped)));
        assert_eq!(store(&own, &service), service);

        for home in [&service, &own] {
            fs::write(home.join(ADDRESS_FILE), "http://127.0.0.1:1").unwrap();
            assert_eq!(found().unwrap(), *home);
            assert_eq!(store(&own, &service), *home);
        }
    }
}
