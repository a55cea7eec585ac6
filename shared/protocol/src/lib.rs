//! Events, tasks, ids and their encoding.
