//! `compare`.

use clap::Args;

use super::exit::Exit;
use crate::error::{Error, Result};

#[derive(Args)]
pub(super) struct CompareArgs {}

pub(super) fn run(_: &CompareArgs) -> Result<Exit> {
    Err(Error::Input("compare is not built yet".to_owned()))
}
