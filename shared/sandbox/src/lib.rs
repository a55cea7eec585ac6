//! Runs untrusted programs in bubblewrap.
