//! Comparisons and the gate.
