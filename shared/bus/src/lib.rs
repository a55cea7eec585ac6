//! Work queues over NATS or in process, and the one worker loop.
