//! Arguments, terminal output and wiring.
