//! Says what the lines of one or more charts are.

use maud::{Markup, html};

use super::{Marker, Pen};

pub struct LegendEntry {
    pub name: String,
    pub pen: Pen,
    pub marker: Marker,
}

impl LegendEntry {
    pub fn line(name: &str, pen: Pen) -> Self {
        Self { name: name.to_owned(), pen, marker: Marker::Quiet }
    }

    pub fn marked(name: &str, pen: Pen) -> Self {
        Self { marker: Marker::Solid, ..Self::line(name, pen) }
    }
}

pub fn legend(entries: impl IntoIterator<Item = LegendEntry>) -> Markup {
    html! {
        ul.legend { @for entry in entries { li {
            svg class=(entry.pen.class()) aria-hidden="true" { (swatch(&entry)) }
            span { (entry.name) }
        } } }
    }
}

fn swatch(entry: &LegendEntry) -> Markup {
    let line = html! { path d="M0 7H26" {} };
    let marker = |is_hollow: bool| html! { use.hollow[is_hollow] href=(entry.pen.marker()) x="13" y="7" {} };
    match entry.marker {
        Marker::Quiet => line,
        Marker::Solid => html! { (line) (marker(false)) },
        Marker::Hollow => marker(true),
    }
}
