//! Reading the journal when the store opens, and telling a torn tail from damage.
//!
//! The journal ends at its first invalid frame. That is a harmless torn tail if the frame was never
//! acknowledged. It is damage if either of these shows that it was:
//!
//! - The ack marker lies beyond it. The marker is written after the sync, so it is never ahead.
//! - A valid frame or another file follows it. A frame is written only once the one before is
//!   synced.

use std::io;
use std::path::Path;

use bytes::Bytes;
use fs_err as fs;

use super::commit_group::CommitGroup;
use super::files::{open_or_create, read_if_present, replace_file};
use super::journal_format::{
    ACK_FILE, AckMarker, Address, HEADER_BYTES, journal_number, journal_path,
};
use crate::error::{Error, Result};
use crate::raw::Position;

/// What the journal files hold. Reading them changes nothing.
pub(super) struct JournalContents {
    /// For each file, the bodies of its frames, up to any damage.
    pub files: Vec<Vec<Bytes>>,
    /// What is wrong, in words for an operator.
    pub damage: Option<String>,
    /// The whole content of the file that `end` lies in.
    pub last_file: Bytes,
    /// The address after the last valid frame.
    pub end: Address,
    /// `None` if it is missing or malformed.
    pub marker: Option<AckMarker>,
}

impl JournalContents {
    /// Reads the files from the number `first` on.
    pub fn read(directory: &Path, first: u64) -> Result<Self> {
        let marker = read_if_present(&directory.join(ACK_FILE)).map_err(Error::store)?;
        let mut contents = Self {
            files: Vec::new(),
            damage: None,
            last_file: Bytes::new(),
            end: Address::start_of(first),
            marker: marker.and_then(|bytes| AckMarker::from_bytes(&bytes)),
        };
        let mut number = first;
        while let Some(content) = read_file(directory, number)? {
            let is_complete = contents.add_file(number, content);
            if !is_complete {
                break;
            }
            number += 1;
        }
        contents.damage = contents.find_damage(directory);
        Ok(contents)
    }

    /// Adds a file's frames up to the first invalid one, and returns whether the file is complete.
    fn add_file(&mut self, number: u64, content: Bytes) -> bool {
        let mut bodies = Vec::new();
        let mut is_complete = false;
        self.end = Address::start_of(number);
        while let Some(body) = self.end.read_frame(&content) {
            self.end.offset += (HEADER_BYTES + body.len()) as u64;
            // Only the last frame counts. After a crash in a rotation, commits follow the empty
            // frame.
            is_complete = body.is_empty();
            if !body.is_empty() {
                bodies.push(body);
            }
        }
        self.files.push(bodies);
        self.last_file = content;
        is_complete
    }

    fn find_damage(&self, directory: &Path) -> Option<String> {
        let last_path = journal_path(directory, self.end.file);
        if self.files.is_empty() {
            return Some(format!("{} is missing", last_path.display()));
        }
        let is_followed = journal_path(directory, self.end.file + 1).exists()
            || self.end.find_frames(&self.last_file).next().is_some();
        let is_behind_marker = self.marker.is_some_and(|marker| self.end < marker.end);
        if is_followed || is_behind_marker {
            return Some(format!(
                "acknowledged commits are lost after byte {} of {}",
                self.end.offset,
                last_path.display()
            ));
        }
        if self.marker.is_none() {
            return Some(format!("{} is missing or malformed", directory.join(ACK_FILE).display()));
        }
        None
    }

    /// The numbers of the files that may hold frames beyond `end`. They are looked for in the
    /// directory, because a wrong marker can name any number.
    fn files_from_end(&self, directory: &Path) -> io::Result<Vec<u64>> {
        let marked = self.marker.map_or(0, |marker| marker.end.file);
        // A rotation creates the next file before the marker names it.
        let possible = self.end.file..=marked.max(self.end.file).saturating_add(1);
        let mut numbers = Vec::new();
        for entry in fs::read_dir(directory)? {
            let number = journal_number(&entry?.file_name());
            numbers.extend(number.filter(|number| possible.contains(number)));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The highest position that the ack marker, or a valid frame beyond the damage, tells of.
    pub fn last_known_position(&self, directory: &Path) -> Result<Option<Position>> {
        let mut last = self.marker.map(|marker| marker.head);
        for number in self.files_from_end(directory).map_err(Error::store)? {
            let content = read_file(directory, number)?.unwrap_or_default();
            let start = self.end.max(Address::start_of(number));
            for body in start.find_frames(&content) {
                if let Some(block) = CommitGroup::decode(&body)?.blocks.last() {
                    last = last.max(Some(block.span.until));
                }
            }
        }
        Ok(last)
    }

    /// Drops everything from the damage on. `head` is the last position that is kept.
    pub fn cut_at_damage(&self, directory: &Path, head: Position) -> io::Result<()> {
        for number in self.files_from_end(directory)? {
            if number > self.end.file {
                fs::remove_file(journal_path(directory, number))?;
            }
        }
        let file = open_or_create(&journal_path(directory, self.end.file))?;
        file.set_len(self.end.offset)?;
        file.sync_all()?;
        // The marker comes last, so that a store whose repair was cut short is still refused.
        replace_file(directory, ACK_FILE, &AckMarker { end: self.end, head }.to_bytes())
    }
}

fn read_file(directory: &Path, number: u64) -> Result<Option<Bytes>> {
    read_if_present(&journal_path(directory, number)).map_err(Error::store)
}
