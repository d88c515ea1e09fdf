//! The flags with which `report` and `compare` present stored runs: a title, notes, a price.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::{Args, value_parser};
use serde_json::json;

use crate::base::error::{Error, Result};
use crate::compare::ComparedRun;
use crate::flags::notes;
use crate::model::pricing::Price;
use crate::model::record::RunInfo;
use crate::render::PageOptions;
use crate::render::anonymous::Anonymizer;
use crate::render::comparison::presentation::ComparisonOptions;

#[derive(Args, Default)]
pub(super) struct PresentationArgs {
    /// The title of the page and of Markdown [default: the stored one, else the model and the engine]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// A text file whose paragraphs stand under the title
    #[arg(long, value_name = "FILE")]
    notes: Option<PathBuf>,
    /// Leave out hosts, addresses and paths
    #[arg(long)]
    pub anonymous: bool,
    /// What the whole server costs an hour, like 2.50 or 2.50EUR: once for all, or once for each in order
    #[arg(long, value_name = "PRICE")]
    price_per_hour: Vec<Price>,
    /// How many GPUs the server has: once for all, or once for each in order [default: those that were found]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    gpus: Vec<u32>,
}

impl PresentationArgs {
    pub fn anonymous_if(anonymous: bool) -> Self {
        Self { anonymous, ..Self::default() }
    }

    pub fn page_options(&self) -> Result<PageOptions> {
        let mut options = PageOptions {
            title: self.title.clone().filter(|title| !title.trim().is_empty()),
            notes: self.notes.as_deref().map(notes::read).transpose()?,
            ..PageOptions::default()
        };
        // As texts, since a list of numbers would be written as one argument.
        let prices: Vec<String> = self.price_per_hour.iter().map(Price::to_string).collect();
        let gpus: Vec<String> = self.gpus.iter().map(u32::to_string).collect();
        for (flag, values) in [("price-per-hour", prices), ("gpus", gpus)] {
            if !values.is_empty() {
                options.report_flags.insert(flag.to_owned(), json!(values));
            }
        }
        Ok(options)
    }

    /// Each of `owners` has the runs of one archive, side or configuration, which `plural` names.
    pub fn set_prices(&self, owners: Vec<Vec<&mut RunInfo>>, plural: &str) -> Result<()> {
        check_count("--price-per-hour", self.price_per_hour.len(), owners.len(), plural)?;
        check_count("--gpus", self.gpus.len(), owners.len(), plural)?;
        let (mut prices, mut gpus) = (self.price_per_hour.iter().cycle(), self.gpus.iter().cycle());
        for runs in owners {
            let (price, count) = (prices.next(), gpus.next());
            for run in runs {
                if let Some(price) = price {
                    run.set_price(price);
                }
                if let Some(&count) = count {
                    run.set_gpu_count(count);
                }
            }
        }
        Ok(())
    }

    /// Prices the runs of each side or configuration, and makes its name fit to be shown.
    pub fn apply_to(
        &self,
        mut sides: Vec<(&mut String, &mut Vec<ComparedRun>)>,
        plural: &str,
    ) -> Result<ComparisonOptions> {
        let page = self.page_options()?;
        let infos = sides.iter_mut().map(|(_, runs)| runs.iter_mut().map(|run| &mut run.info).collect());
        self.set_prices(infos.collect(), plural)?;
        let runs = || sides.iter().flat_map(|(_, runs)| runs.iter());
        if !self.anonymous && !runs().any(|run| run.info.is_anonymous()) {
            return Ok(ComparisonOptions { page, anonymizer: None });
        }
        let mut anonymizer = Anonymizer::of(runs().map(|run| &run.info));
        runs().for_each(|run| anonymizer.add_path(&run.path));
        let mut names = HashSet::new();
        for (index, (name, runs)) in sides.into_iter().enumerate() {
            anonymizer.clean(name);
            // Two paths may end alike, and a name stands for its side.
            if !names.insert(name.clone()) {
                *name += &format!(" #{}", index + 1);
            }
            for run in runs {
                run.info.checkout = None;
                run.info.ci = None;
            }
        }
        Ok(ComparisonOptions { page, anonymizer: Some(anonymizer) })
    }
}

pub(super) fn check_count(flag: &str, given: usize, owners: usize, plural: &str) -> Result<()> {
    if given > 1 && given != owners {
        return Err(Error::Input(format!(
            "there are {given} of {flag} for {owners} {plural}: give one for all, or one for each"
        )));
    }
    Ok(())
}
