use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_journal::{FileBlobs, JournalError, Lease, Reader, Writer, holds_run};
use reroll_protocol::{Blobs, CHUNK_BYTES_MAX, Digest, Event, Record, RunFolder, encode};
use std::fs;
use tempfile::TempDir;

fn folder() -> (TempDir, RunFolder) {
    let dir = TempDir::new().unwrap();
    let folder = RunFolder(dir.path().join("run"));
    (dir, folder)
}

fn record(index: usize, bytes: usize) -> Record {
    let event = Event::Paused { reason: format!("{index}{}", "x".repeat(bytes)) };
    Record { time_ms: index as u64, event, work: None }
}

fn read(folder: &RunFolder) -> (Vec<Record>, Result<Reader, JournalError>) {
    let mut records = Vec::new();
    let mut reader = Reader::open(folder).unwrap();
    let end = reader.read(|seq, record| {
        assert_eq!(seq, records.len() as u64);
        records.push(record);
        Ok(())
    });
    (records, end.map(|()| reader))
}

fn written(folder: &RunFolder, count: usize) -> Vec<Record> {
    let records: Vec<_> = (0..count).map(|index| record(index, 300)).collect();
    Writer::create(Lease::acquire(folder).unwrap(), &records).unwrap();
    records
}

#[test]
fn records_of_any_size_come_back_across_launches_and_segments() {
    let (_dir, folder) = folder();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut all = written(&folder, 3);
    for batches in [5, 0, 150, 5] {
        let lease = Lease::acquire(&folder).unwrap();
        let mut writer = Writer::resume(lease, read(&folder).1.unwrap().head()).unwrap();
        for _ in 0..batches {
            let first = all.len();
            for _ in 0..rng.random_range(1..8) {
                let most = [100, 5_000, 250_000][rng.random_range(0..3)];
                all.push(record(all.len(), rng.random_range(0..most)));
            }
            writer.append(&all[first..]).unwrap();
        }
        assert!(read(&folder).0 == all);
    }
    assert!(folder.0.join("log/000004").exists(), "one launch outgrew a segment");
}

#[test]
fn a_reader_keeps_up_with_a_live_writer() {
    let (_dir, folder) = folder();
    let mut writer = Writer::create(Lease::acquire(&folder).unwrap(), &[record(0, 0)]).unwrap();
    let mut reader = Reader::open(&folder).unwrap();
    let writing = std::thread::spawn(move || {
        (1..600).for_each(|index| writer.append(&[record(index, 4_000)]).unwrap());
    });
    let mut seen = 0;
    while !writing.is_finished() || reader.is_behind() {
        let visit = |_, found| {
            assert!(found == record(seen, if seen == 0 { 0 } else { 4_000 }));
            seen += 1;
            Ok::<_, JournalError>(())
        };
        reader.read(visit).unwrap();
    }
    assert_eq!(seen, 600);
}

#[test]
fn a_flipped_bit_is_harmless_or_named_and_never_changes_a_record() {
    let (_dir, folder) = folder();
    let records = written(&folder, 40);
    let path = folder.0.join("log/000000/db");
    let clean = fs::read(&path).unwrap();
    let used = clean.iter().rposition(|byte| *byte == b'x').unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let mut named = 0;
    for _ in 0..40 {
        let mut bytes = clean.clone();
        bytes[rng.random_range(0..used)] ^= 1 << rng.random_range(0..8);
        fs::write(&path, bytes).unwrap();
        let (intact, end) = read(&folder);
        assert!(intact == records[..intact.len()]);
        match end {
            Ok(_) => assert_eq!(intact.len(), records.len()),
            Err(error) => {
                assert!(
                    error.to_string().contains(&format!("event {} is", intact.len())),
                    "{error}"
                );
                named += 1;
            }
        }
    }
    assert!(named > 0);
}

#[test]
fn a_lost_tail_and_a_damaged_head_are_named() {
    let (_dir, folder) = folder();
    let records = written(&folder, 5);
    let head = read(&folder).1.unwrap().head();
    Writer::resume(Lease::acquire(&folder).unwrap(), head).unwrap().append(&records).unwrap();
    fs::remove_dir_all(folder.0.join("log/000001")).unwrap();
    let (intact, end) = read(&folder);
    assert_eq!(intact, records);
    assert!(end.err().unwrap().to_string().contains("event 5 is missing or corrupt, and 10 were"));

    let line = fs::read_to_string(folder.0.join("log/head")).unwrap();
    fs::write(folder.0.join("log/head"), line.replacen("10 ", "05 ", 1)).unwrap();
    assert!(read(&folder).1.err().unwrap().to_string().contains("head file"));
}

#[test]
fn events_past_a_lagging_head_file_count() {
    let (_dir, folder) = folder();
    let mut writer = Writer::create(Lease::acquire(&folder).unwrap(), &[record(0, 1)]).unwrap();
    let old = fs::read(folder.0.join("log/head")).unwrap();
    writer.append(&[record(1, 1)]).unwrap();
    fs::write(folder.0.join("log/head"), old).unwrap();
    assert_eq!(read(&folder).1.unwrap().head(), writer.head());
}

#[test]
fn a_failed_creation_leaves_no_run_and_a_second_lease_is_refused() {
    let (_dir, folder) = folder();
    // The record needs a blob, and a file is in the way of its folder.
    let (lease, large) = (Lease::acquire(&folder).unwrap(), record(0, 300_000));
    fs::create_dir(folder.blobs()).unwrap();
    fs::write(folder.blob(Digest::of(&encode(&large))).parent().unwrap(), "").unwrap();
    assert!(matches!(Writer::create(lease, &[large]), Err(JournalError::Blob(_))));
    assert!(!holds_run(&folder));
    let _held = Lease::acquire(&folder).unwrap();
    let refusal = Lease::acquire(&folder).err().unwrap().to_string();
    assert!(refusal.contains(&std::process::id().to_string()), "{refusal}");
}

#[test]
fn blobs_are_checked_and_may_arrive_in_repeated_chunks() {
    let (_dir, folder) = folder();
    written(&folder, 1);
    let blobs = FileBlobs(folder.clone());
    let bytes: Vec<u8> = (0..CHUNK_BYTES_MAX * 2 + 7).map(|index| index as u8).collect();
    let (digest, total) = (Digest::of(&bytes), bytes.len() as u64);
    assert!(blobs.get(digest).unwrap_err().message.contains("is missing"));
    let send = |index: usize| {
        let chunk = bytes.chunks(CHUNK_BYTES_MAX).nth(index).unwrap();
        blobs.put_chunk(digest, (index * CHUNK_BYTES_MAX) as u64, total, chunk)
    };
    assert!(send(2).unwrap_err().message.contains("incomplete"));
    [0, 0, 1, 2, 2].into_iter().for_each(|index| send(index).unwrap());
    assert_eq!(blobs.get(digest).unwrap(), bytes);

    fs::write(folder.blob(digest), b"other").unwrap();
    assert!(blobs.get(digest).unwrap_err().message.contains("is damaged"));
    assert_eq!(blobs.put(&bytes).unwrap(), digest);
    assert_eq!(blobs.get_chunk(digest, total - 7).unwrap().bytes, bytes[bytes.len() - 7..]);
}

#[test]
fn a_record_too_large_for_a_frame_comes_back_and_its_loss_is_damage() {
    let (_dir, folder) = folder();
    let records = [record(0, 1), record(1, 300_000), record(2, 1)];
    Writer::create(Lease::acquire(&folder).unwrap(), &records).unwrap();
    assert_eq!(read(&folder).0, records);
    fs::remove_file(folder.blob(Digest::of(&encode(&records[1])))).unwrap();
    assert!(
        matches!(read(&folder), (intact, Err(JournalError::Damaged { .. })) if intact.len() == 1)
    );
}

/// The reader relies on how sled lays out its files, so it is held against sled itself.
#[test]
fn the_scanner_finds_exactly_what_sleds_own_iterator_does() {
    const HEADER_BYTES: usize = 54;
    let (_temporary, folder) = folder();
    // Single appends make sled rewrite its pages again and again, and reuse the space of old ones.
    // The largest records go into files of their own, and together they fill several segments.
    let size = |index: usize| [10, 300, 4_000, 70_000, 250_000][index * index % 11 % 5];
    let records = Vec::from_iter((0..700).map(|index| record(index, size(index))));
    let mut writer = Writer::create(Lease::acquire(&folder).unwrap(), &records[..1]).unwrap();
    records[1..400].chunks(1).for_each(|one| writer.append(one).unwrap());
    records[400..].chunks(37).for_each(|batch| writer.append(batch).unwrap());
    drop(writer);
    let (scanned, end) = read(&folder);
    end.unwrap();

    let entries = std::fs::read_dir(folder.0.join("log")).unwrap().map(|it| it.unwrap().path());
    let mut segments = Vec::from_iter(entries.filter(|path| path.is_dir()));
    segments.sort();
    let large_pages =
        |segment: &std::path::PathBuf| segment.join("blobs").read_dir().unwrap().count();
    assert!(segments.len() > 1 && segments.iter().map(large_pages).sum::<usize>() > 0);
    let mut iterated = Vec::<Record>::new();
    for segment in segments {
        // Opening a database changes it, and the writer's last thread may still hold its lock.
        let copy = segment.with_extension("copy");
        assert!(
            std::process::Command::new("cp")
                .arg("-R")
                .args([&segment, &copy])
                .status()
                .unwrap()
                .success()
        );
        for entry in sled::open(copy).unwrap().iter() {
            let (seq, frame) = entry.unwrap();
            assert_eq!(*seq, (iterated.len() as u64).to_be_bytes());
            iterated.push(reroll_protocol::decode(&frame[HEADER_BYTES..frame.len() - 32]).unwrap());
        }
    }
    assert!(scanned == iterated && scanned == records);
}
