//! Differences between runs, with their uncertainty, and the verdict of the gate.
