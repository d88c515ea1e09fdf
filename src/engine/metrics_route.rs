//! Where an engine's metrics are, and whether reading them can disturb it.

/// A page beside `/v1`.
#[derive(Clone, Copy)]
pub(crate) struct MetricsRoute {
    pub path: &'static str,
    /// Makes the query from the model's name, for a server that has a page for each model.
    pub query: Option<fn(model: &str) -> String>,
    /// By the engine's source. Any other page is read under load only if it was quick and had series before it.
    pub is_known_cheap: bool,
}

impl MetricsRoute {
    pub(super) const fn cheap(path: &'static str) -> Self {
        Self { path, query: None, is_known_cheap: true }
    }

    pub(super) const fn unproven(path: &'static str) -> Self {
        Self { path, query: None, is_known_cheap: false }
    }

    pub fn for_model(&self, model: &str) -> String {
        match self.query {
            Some(query) => format!("{}?{}", self.path, query(model)),
            None => self.path.to_owned(),
        }
    }
}
