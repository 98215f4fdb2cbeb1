//! An export replaces only an ordinary file. It follows links, and writes into all else.

use std::fs;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use bailiwick::*;
use futures_util::TryStreamExt;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::support::{Place, assert_mentions, soon};

/// An app whose backup is larger than a pipe holds, and that backup.
async fn filled(place: &Place) -> (App, Vec<u8>) {
    let app = place.open(App::builder()).await;
    app.append([raw::Event::new("Filler", vec![1; 1 << 20])], None).await.unwrap();
    let backup = app.inspector().backup().try_collect::<Vec<_>>().await.unwrap().concat();
    (app, backup)
}

async fn export(app: &App, file: &Path) -> Result<Position, Error> {
    soon(app.inspector().export(file, |_, _| {})).await
}

fn fifo_in(directory: &TempDir) -> PathBuf {
    let path = directory.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

#[tokio::test]
async fn a_fifo_is_written_to_and_stays() {
    let place = Place::new();
    let (app, backup) = filled(&place).await;
    let files = TempDir::new().unwrap();
    let fifo = fifo_in(&files);
    let link = files.path().join("link");
    symlink(&fifo, &link).unwrap();
    for target in [&fifo, &link] {
        let source = fifo.clone();
        let reader = std::thread::spawn(move || fs::read(source).unwrap());
        assert_eq!(export(&app, target).await.unwrap(), Position(1));
        assert!(fifo.metadata().unwrap().file_type().is_fifo() && link.is_symlink());
        assert!(reader.join().unwrap() == backup);
    }
}

#[tokio::test]
async fn an_export_fails_if_its_reader_leaves_early() {
    let place = Place::new();
    let (app, _) = filled(&place).await;
    let files = TempDir::new().unwrap();
    let fifo = fifo_in(&files);
    let source = fifo.clone();
    std::thread::spawn(move || fs::File::open(source).unwrap().read_exact(&mut [0; 10]));
    assert_mentions(export(&app, &fifo).await.unwrap_err(), &["fifo", "Broken pipe"]);
}

#[tokio::test]
async fn links_stay_and_the_file_at_their_end_is_made_or_replaced() {
    let place = Place::new();
    let (app, backup) = filled(&place).await;
    let files = TempDir::new().unwrap();
    let [latest, monday, file] =
        ["latest", "disk/monday", "disk/backup"].map(|name| files.path().join(name));
    fs::create_dir(files.path().join("disk")).unwrap();
    symlink("disk/monday", &latest).unwrap();
    symlink("backup", &monday).unwrap();
    for _ in 0..2 {
        export(&app, &latest).await.unwrap();
        assert!(latest.is_symlink() && monday.is_symlink());
        assert!(fs::read(&file).unwrap() == backup);
        fs::write(&file, "an older backup").unwrap();
    }

    let circle = files.path().join("circle");
    symlink("circle", &circle).unwrap();
    assert_mentions(export(&app, &circle).await.unwrap_err(), &["symbolic links"]);
}

#[tokio::test]
async fn a_file_that_is_named_by_its_descriptor_is_written_to() {
    let place = Place::new();
    let (app, backup) = filled(&place).await;
    let mut nameless = tempfile::tempfile().unwrap();
    export(&app, Path::new(&format!("/dev/fd/{}", nameless.as_raw_fd()))).await.unwrap();
    let mut written = Vec::new();
    nameless.rewind().unwrap();
    nameless.read_to_end(&mut written).unwrap();
    assert!(written == backup);
}

#[tokio::test]
async fn a_pipe_can_be_verified_but_not_imported() {
    let place = Place::new();
    let (app, backup) = filled(&place).await;
    let files = TempDir::new().unwrap();
    let fifo = fifo_in(&files);
    let (exported, verified) =
        tokio::join!(export(&app, &fifo), ops::verify_backup(&fifo, |_, _| {}));
    assert_eq!([exported.unwrap(), verified.unwrap()], [Position(1); 2]);

    let target = files.path().join("store");
    let sink = fifo.clone();
    spawn_blocking(move || fs::write(sink, backup));
    let refused = soon(ops::import(&target, &fifo, |_, _| {})).await.unwrap_err();
    assert_mentions(refused, &["cannot be a pipe"]);
    assert!(!target.exists());
}
