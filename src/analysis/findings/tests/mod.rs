//! Each finding, with a case that raises it and a near miss that does not.

mod load;
mod over_time;
