//! Says what the lines of one or more charts are.

use maud::{Markup, html};

use super::{Marker, Pen};

/// An entry of a legend.
pub struct Key {
    pub name: String,
    pub pen: Pen,
    pub marker: Marker,
}

impl Key {
    pub fn line(name: &str, pen: Pen) -> Self {
        Self { name: name.to_owned(), pen, marker: Marker::Quiet }
    }

    pub fn marked(name: &str, pen: Pen) -> Self {
        Self { marker: Marker::Solid, ..Self::line(name, pen) }
    }
}

pub fn legend(keys: impl Iterator<Item = Key>) -> Markup {
    html! {
        ul.legend { @for Key { name, pen, marker } in keys { li {
            svg class=(pen.class()) aria-hidden="true" {
                @if marker != Marker::Hollow { path d="M0 7H26" {} }
                @if marker != Marker::Quiet {
                    use.hollow[marker == Marker::Hollow] href=(pen.marker()) x="13" y="7" {}
                }
            }
            span { (name) }
        } } }
    }
}
