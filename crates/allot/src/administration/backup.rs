//! `allot backup`

use std::path::PathBuf;

use allot_client::home;
use miette::{Result, miette};

use crate::terminal::{print, values};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The copy, which must not exist yet
    file: PathBuf,
    /// The server's SQLite file [default: allot.db in ALLOT_HOME]
    #[arg(long, value_name = "URL", env = "ALLOT_STORE", hide_env_values = true)]
    store: Option<String>,
}

pub(crate) async fn run(Arguments { file, store }: Arguments) -> Result<()> {
    let store = values::store_address(&home::with_store()?, store);
    let copied = allot_server::backup(&store, &file).await;
    copied.map_err(|error| miette!("cannot copy the store: {error}"))?;
    print::note(format_args!("copied the store to {}", file.display()));
    Ok(())
}
