//! The only writer of the log: decides what happens next.
