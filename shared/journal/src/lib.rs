//! A run's folder: the sled log and its blobs.
