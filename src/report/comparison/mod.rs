//! What `compare` and `gate` show.
