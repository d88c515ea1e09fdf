//! Where a sentence for the user goes while a command is working.

pub(crate) trait Notes {
    fn note(&mut self, text: &str);
}

impl<F: FnMut(&str)> Notes for F {
    fn note(&mut self, text: &str) {
        self(text);
    }
}
