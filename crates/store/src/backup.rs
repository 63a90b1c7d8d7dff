//! Copies an embedded store.

use std::io;
use std::path::Path;

use sqlx::{ConnectOptions, Connection};

use crate::Error;
use crate::embedded::{self, private};
use crate::location::Location;
use crate::sql::Sql;

/// Writes a consistent copy of an embedded store, which may be in use, to a new file.
pub async fn backup(location: &str, copy: &Path) -> Result<(), Error> {
    let Location::Embedded(path) = Location::parse(location)? else {
        return Err(Error::NotEmbedded);
    };
    // A copy of nothing must not take the place of a good backup.
    if path.metadata().map_err(Error::at(&path))?.len() == 0 {
        return Err(Error::EmptyFile(path));
    }
    let copy = std::path::absolute(copy).map_err(Error::at(copy))?;
    let not_text = || Error::at(&copy)(io::ErrorKind::InvalidFilename.into());
    let target = copy.to_str().ok_or_else(not_text)?;
    let mut connection = embedded::options(&path).connect().await?;
    let file = private().create_new(true).open(&copy).map_err(Error::at(&copy))?;
    let vacuum = Sql::new("VACUUM").bind("INTO", target).for_sqlite();
    if let Err(error) = vacuum.execute(&mut connection).await {
        // Half a backup must not pass for one.
        let _ = std::fs::remove_file(&copy);
        return Err(error.into());
    }
    file.sync_all().map_err(Error::at(&copy))?;
    Ok(connection.close().await?)
}
