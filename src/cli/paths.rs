//! The two options that every command takes: where the configuration and the state are.

use std::path::PathBuf;

use crate::config::Loader;
use crate::store::StateFolder;

#[derive(clap::Args)]
pub struct Paths {
    /// The top configuration file
    #[arg(short, long, global = true, env = "REMORA_CONFIG", default_value = "./remora.yaml")]
    pub config: PathBuf,
    /// Where Remora keeps its state [default: one folder per configuration]
    #[arg(long, global = true, env = "REMORA_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
}

impl Paths {
    /// A loader that resolves secrets, as serving needs. [`Loader::offline`] needs none.
    pub fn loader(&self) -> anyhow::Result<Loader> {
        Ok(Loader::new(&self.config, &self.state()?))
    }

    /// Fails if the configuration has been moved away from its default state folder.
    pub fn state(&self) -> anyhow::Result<StateFolder> {
        let state = self.unchecked_state()?;
        let loader = Loader::offline(&self.config);
        // A file that cannot be read is reported when it is loaded.
        if self.state_dir.is_none()
            && let Some(text) = loader.top_text()
        {
            state.check_not_moved(loader.top_file(), &text)?;
        }
        Ok(state)
    }

    /// For a command to which it does not matter what the folder holds.
    pub fn unchecked_state(&self) -> std::io::Result<StateFolder> {
        match &self.state_dir {
            Some(path) => StateFolder::at(path),
            None => StateFolder::for_config(&self.config),
        }
    }
}
