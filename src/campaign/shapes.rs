//! The kinds of load that every verdict is tried under.

use std::fmt;

use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use crate::model::plan::GoalKind;

const SINGLE_TURNS: &str = "--input-tokens 256 --max-tokens 32";
/// The model reads no dataset, but `--turns` wants one named.
const CONVERSATIONS: &str = "--dataset conversations.jsonl --turns 3 --think-time 200ms --max-tokens 32";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loop {
    /// With half as many workers as the server has slots.
    ClosedBelowSlots,
    /// With twice as many.
    ClosedAboveSlots,
    /// Poisson arrivals at this share of the capacity. A cap is the server's slots, so the queue is in the client.
    Open { load: f64, capped: bool },
    /// A closed loop of three turns each, with as many workers as slots.
    Conversations,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub kind: Loop,
    pub lengths: Lengths,
}

impl Shape {
    /// Every shape that a steady server can serve.
    pub fn all() -> Vec<Self> {
        let mut kinds = vec![Loop::ClosedBelowSlots, Loop::ClosedAboveSlots, Loop::Conversations];
        for capped in [false, true] {
            kinds.extend([0.5, 0.8, 0.95].map(|load| Loop::Open { load, capped }));
        }
        let with_lengths =
            |kind| [Lengths::Fixed, Lengths::HeavyTailed].map(|lengths| Self { kind, lengths });
        kinds.into_iter().flat_map(with_lengths).collect()
    }

    /// The flags that give this load on that server. For an open loop it measures the capacity, which takes a while.
    pub fn flags(self, server: &Server) -> String {
        let slots = server.slots;
        match self.kind {
            Loop::ClosedBelowSlots => format!("{SINGLE_TURNS} --concurrency {}", slots / 2),
            Loop::ClosedAboveSlots => format!("{SINGLE_TURNS} --concurrency {}", slots * 2),
            Loop::Conversations => format!("{CONVERSATIONS} --concurrency {slots}"),
            Loop::Open { load, capped } => {
                let cap = if capped { format!("--concurrency {slots}") } else { String::new() };
                let any_rate = format!("{SINGLE_TURNS} {cap} --rate 1");
                let capacity = Planned::new(GoalKind::Sweep, &any_rate, self.lengths).capacity(server);
                format!("{SINGLE_TURNS} {cap} --rate {:.2}", load * capacity)
            }
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Loop::ClosedBelowSlots => "closed, below the slots".to_owned(),
            Loop::ClosedAboveSlots => "closed, above the slots".to_owned(),
            Loop::Conversations => "conversations".to_owned(),
            Loop::Open { load, capped: false } => format!("open at {:.0}%", load * 100.0),
            Loop::Open { load, capped: true } => format!("open at {:.0}%, capped", load * 100.0),
        };
        let lengths = match self.lengths {
            Lengths::Fixed => "fixed",
            Lengths::HeavyTailed => "heavy-tailed",
        };
        write!(formatter, "{kind}, {lengths}")
    }
}
