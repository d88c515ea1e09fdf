//! `gate`.

use clap::Args;

use super::exit::Exit;
use crate::error::{Error, Result};

#[derive(Args)]
pub(super) struct GateArgs {}

pub(super) fn run(_: &GateArgs) -> Result<Exit> {
    Err(Error::Input("gate is not built yet".to_owned()))
}
