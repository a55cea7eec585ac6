//! One suite for both transports.

#[path = "../../../tests/support/nats.rs"]
mod nats;

use bytes::Bytes;
use futures::StreamExt;
use reroll_bus::{Bus, BusError, LocalBus, NatsBus, RemoteBlobs, serve_blobs};
use reroll_journal::FileBlobs;
use reroll_protocol::{Blobs, Digest, MESSAGE_BYTES_MAX, Queue, RunFolder, RunId};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{sync::Arc, time::Duration};

const WAIT: Duration = Duration::from_secs(20);

macro_rules! contract {
    ($($case:ident),*) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn in_process() {
                $case(Arc::new(LocalBus::default())).await;
            }

            #[tokio::test]
            async fn over_nats() {
                let server = nats::Nats::start();
                $case(Arc::new(NatsBus::connect(&server.url).await.unwrap())).await;
            }
        }
    )*};
}

contract!(
    queued_messages_wait_and_go_to_one_taker,
    requests_are_answered_or_fail,
    large_messages_are_refused,
    large_blobs_go_through_the_folder_only_if_it_is_the_coordinators,
    blobs_cross_in_chunks
);

async fn drain(bus: &dyn Bus, queue: &Queue) -> Vec<Bytes> {
    let mut drawn = Vec::new();
    while let Some(message) = bus.dequeue(queue).await.unwrap() {
        drawn.push(message);
    }
    drawn
}

async fn queued_messages_wait_and_go_to_one_taker(bus: Arc<dyn Bus>) {
    let (math, code) = (Queue::Reward("math".into()), Queue::Reward("code".into()));
    let sent: Vec<Bytes> = (0..300).map(|index| format!("{index:03}").into()).collect();
    bus.enqueue(&math, sent.clone()).await.unwrap();
    bus.enqueue(&code, vec!["other".into()]).await.unwrap();
    let (first, second, other) =
        tokio::join!(drain(&*bus, &math), drain(&*bus, &math), drain(&*bus, &code));
    assert!(first.is_sorted() && second.is_sorted());
    let mut drawn = [first, second].concat();
    drawn.sort();
    assert_eq!(drawn, sent);
    assert_eq!(other, ["other"]);
}

async fn requests_are_answered_or_fail(bus: Arc<dyn Bus>) {
    let ask = |wait| bus.request("subject".into(), "ping".into(), wait);
    assert!(matches!(ask(WAIT).await, Err(BusError::NoResponder)));
    let mut listener = bus.subscribe("subject".into()).await.unwrap();
    let respond = async {
        let incoming = listener.next().await.unwrap();
        assert_eq!(incoming.message, "ping");
        bus.publish(incoming.reply_to.unwrap(), "pong".into()).await.unwrap();
    };
    assert_eq!(tokio::join!(ask(WAIT), respond).0.unwrap(), "pong");
    assert!(matches!(ask(Duration::from_millis(50)).await, Err(BusError::TimedOut)));
}

async fn large_messages_are_refused(bus: Arc<dyn Bus>) {
    let large = Bytes::from(vec![0; MESSAGE_BYTES_MAX + 1]);
    let refused = |result: Result<(), BusError>| matches!(result, Err(BusError::Oversized(_)));
    assert!(refused(bus.publish("subject".into(), large.clone()).await));
    assert!(refused(bus.enqueue(&Queue::Sampler, vec![large.clone()]).await));
    assert!(refused(bus.request("subject".into(), large, WAIT).await.map(drop)));
}

async fn blobs_cross_in_chunks(bus: Arc<dyn Bus>) {
    let dir = tempfile::tempdir().unwrap();
    let (files, run) = (FileBlobs(RunFolder(dir.path().to_owned())), RunId("run".into()));
    std::fs::create_dir(files.0.blobs()).unwrap();
    let requests = bus.subscribe(run.blob_subject()).await.unwrap();
    let (remote, stored) = (RemoteBlobs::new(bus.clone(), run), files.clone());
    let worker = tokio::task::spawn_blocking(move || {
        for length in [0, 1, 3_000_000] {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let digest = remote.put(&bytes).unwrap();
            assert!(stored.get(digest).unwrap() == bytes && remote.get(digest).unwrap() == bytes);
            std::fs::write(stored.0.blob(digest), b"changed").unwrap();
            assert!(remote.get(digest).unwrap_err().message.contains("is damaged"));
        }
        assert!(remote.get(Digest::default()).unwrap_err().message.contains("is missing"));
    });
    tokio::select! {
        () = serve_blobs(&*bus, requests, &files) => panic!("the subscription ended"),
        checked = worker => checked.unwrap(),
    }
}

async fn large_blobs_go_through_the_folder_only_if_it_is_the_coordinators(bus: Arc<dyn Bus>) {
    let (dir, run) = (tempfile::tempdir().unwrap(), RunId("run".into()));
    let [own, other] = ["own", "other"].map(|name| {
        let files = FileBlobs(RunFolder(dir.path().join(name)));
        std::fs::create_dir_all(files.0.blobs()).unwrap();
        files
    });
    let absent = FileBlobs(RunFolder(dir.path().join("absent")));
    let sent = Arc::new(AtomicUsize::new(0));
    let requests = bus.subscribe(run.blob_subject()).await.unwrap();
    let requests = requests.inspect(|request| _ = sent.fetch_add(request.message.len(), SeqCst));
    let remotes = [&own, &other, &absent]
        .map(|files| RemoteBlobs::new(bus.clone(), run.clone()).reading_first(files.clone()));
    let (stored, counted) = (own.clone(), sent.clone());
    let worker = tokio::task::spawn_blocking(move || {
        for (remote, (fill, is_sent)) in remotes.iter().zip([(0, false), (1, true), (2, true)]) {
            let bytes = vec![fill; 1_000_000];
            assert!(stored.get(remote.put(&bytes).unwrap()).unwrap() == bytes);
            assert_eq!(counted.swap(0, SeqCst) > bytes.len(), is_sent);
        }
        let count = |files: &FileBlobs| {
            let shards = std::fs::read_dir(files.0.blobs()).unwrap();
            shards.map(|shard| shard.unwrap().path().read_dir().unwrap().count()).sum::<usize>()
        };
        assert_eq!((count(&stored), count(&other), absent.0.0.exists()), (3, 0, false));
    });
    tokio::select! {
        () = serve_blobs(&*bus, requests, &own) => panic!("the subscription ended"),
        checked = worker => checked.unwrap(),
    }
}

#[tokio::test]
async fn queues_work_again_after_the_server_comes_back_empty() {
    let mut server = nats::Nats::start();
    let bus = NatsBus::connect(&server.url).await.unwrap();
    assert_eq!(bus.dequeue(&Queue::Trainer).await.unwrap(), None);
    server.crash();
    for _ in 0..20 {
        let _ = bus.enqueue(&Queue::Trainer, vec!["again".into()]).await;
        if bus.dequeue(&Queue::Trainer).await.is_ok_and(|drawn| drawn == Some("again".into())) {
            return;
        }
    }
    panic!("the queue stayed dead");
}
