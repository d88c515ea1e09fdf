//! How a comparison or a matrix is laid out for people, with the author's title and notes.

use super::blocks;
use crate::analysis::Finding;
use crate::compare::ranking::Ranking;
use crate::model::record::RunInfo;
use crate::render::anonymous::Anonymizer;
use crate::render::campaign::{self, PageOptions, notes_blocks};
use crate::render::document::last_screen::with_recap;
use crate::render::document::{self, Block};
use crate::render::html::{self, PageOpening};
use crate::render::words::as_sentences;

/// What the user said of the output.
#[derive(Default)]
pub(crate) struct ComparisonOptions {
    pub page: PageOptions,
    /// Present with `--anonymous`.
    pub anonymizer: Option<Anonymizer>,
}

pub(super) struct Presentation<'a> {
    pub options: &'a ComparisonOptions,
    pub default_title: String,
    /// One run of each side.
    pub runs: Vec<&'a RunInfo>,
    pub is_simulated: bool,
    pub ranking: Option<&'a Ranking>,
    pub answer: Vec<Block>,
    pub details: Vec<Block>,
    /// The answer and the findings for the end of a terminal, whose top may have scrolled away.
    pub recap: Vec<String>,
    pub findings: Vec<Finding>,
}

impl ComparisonOptions {
    pub(super) fn cleaned(&self, text: &str) -> String {
        self.anonymizer.as_ref().map_or_else(|| text.to_owned(), |anonymizer| anonymizer.cleaned(text))
    }

    fn cleaned_blocks(&self, mut blocks: Vec<Block>) -> Vec<Block> {
        if let Some(anonymizer) = &self.anonymizer {
            blocks.iter_mut().for_each(|block| block.change_text(&|text| anonymizer.clean(text)));
        }
        blocks
    }

    pub(super) fn cleaned_json(&self, text: String) -> String {
        let Some(anonymizer) = &self.anonymizer else { return text };
        let mut value = serde_json::from_str(&text).expect("this program wrote it");
        anonymizer.clean_json(&mut value);
        crate::render::json(&value)
    }

    pub fn for_terminal(&self, blocks: Vec<Block>) -> String {
        document::for_terminal(&self.cleaned_blocks(blocks))
    }
}

impl Presentation<'_> {
    pub fn terminal(self) -> String {
        let warning = self.is_simulated.then(blocks::simulated_warning);
        let document = self.answer.into_iter().chain(warning).chain(self.details).collect();
        let mut recap = self.recap;
        recap.extend(self.is_simulated.then(|| blocks::SIMULATED.to_owned()));
        self.options.for_terminal(with_recap(document, &recap, &self.findings))
    }

    pub fn markdown(mut self) -> String {
        let PageOpening { title, facts, caveats, notes, answer } = self.opening();
        let facts = as_sentences(&facts);
        let mut document = vec![Block::Title(title), Block::Text(facts.join(" "))];
        document.extend(caveats.into_iter().map(Block::Strong).chain(notes).chain(answer));
        document.extend(self.options.cleaned_blocks(self.details));
        document::as_markdown(&document)
    }

    pub fn page(mut self) -> String {
        let opening = self.opening();
        html::comparison_page(&opening, self.ranking, &self.options.cleaned_blocks(self.details))
    }

    fn opening(&mut self) -> PageOpening {
        let options = self.options;
        let mut facts = campaign::facts(&self.runs);
        facts.iter_mut().for_each(|(_, value)| *value = options.cleaned(value));
        PageOpening {
            title: options.page.title.clone().unwrap_or_else(|| options.cleaned(&self.default_title)),
            facts,
            caveats: Vec::from_iter(self.is_simulated.then(|| blocks::SIMULATED.to_owned())),
            notes: notes_blocks(options.page.notes.as_deref().unwrap_or_default()),
            answer: options.cleaned_blocks(std::mem::take(&mut self.answer)),
        }
    }
}
