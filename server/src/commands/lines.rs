//! Lines as events, and back.
//!
//! A line's event holds its bytes without the newline. A last line that had none is marked in its metadata,
//! so that printing the events gives back the input exactly.

use std::io::{self, BufRead, BufReader, Read};

use quorlog_net::client::Event;

const NO_NEWLINE: &str = "quorlog.no_newline";
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;

pub(super) fn had_newline(event: &Event) -> bool {
    !event.metadata.contains_key(NO_NEWLINE)
}

/// Batches of the lines that have arrived. It waits for input only while it holds no whole line.
pub(super) struct Batches<R> {
    input: BufReader<R>,
    template: Event,
    longest_bytes: usize,
}

impl<R: Read> Batches<R> {
    /// Each event is a copy of `template` with a line as its payload.
    pub(super) fn new(input: R, template: Event, longest_bytes: usize) -> Self {
        Self { input: BufReader::with_capacity(BATCH_BYTES, input), template, longest_bytes }
    }

    fn line(&mut self) -> io::Result<Option<Event>> {
        let mut payload = Vec::new();
        if self.input.by_ref().take(self.longest_bytes as u64 + 1).read_until(b'\n', &mut payload)? == 0 {
            return Ok(None);
        }
        let ended = payload.pop_if(|last| *last == b'\n').is_some();
        if payload.len() > self.longest_bytes {
            let limit = self.longest_bytes;
            return Err(io::Error::other(format!("it is over the limit of {limit} bytes (append_bytes)")));
        }
        let mut event = Event { payload, ..self.template.clone() };
        if !ended {
            event.metadata.insert(NO_NEWLINE.into(), "true".into());
        }
        Ok(Some(event))
    }

    /// Only a batch's first line can need a read, so an error never takes good lines with it.
    fn batch(&mut self) -> io::Result<Vec<Event>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(event) = self.line()? {
            bytes += event.size_bytes();
            batch.push(event);
            if batch.len() == BATCH_EVENTS || bytes >= BATCH_BYTES || !self.input.buffer().contains(&b'\n') {
                break;
            }
        }
        Ok(batch)
    }
}

impl<R: Read> Iterator for Batches<R> {
    type Item = io::Result<Vec<Event>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batch()).filter(|batch| !batch.as_ref().is_ok_and(Vec::is_empty))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payloads(batch: io::Result<Vec<Event>>) -> Vec<Vec<u8>> {
        batch.unwrap().into_iter().map(|event| event.payload).collect()
    }

    #[test]
    fn whole_lines_are_handed_over_before_more_input_is_awaited() {
        let input = b"a\r\n\nb".chain(&b"c\n"[..]);
        let batches: Vec<_> = Batches::new(input, Event::default(), 100).map(payloads).collect();
        assert_eq!(batches, [vec![b"a\r".to_vec(), vec![]], vec![b"bc".to_vec()]]);
    }

    #[test]
    fn only_a_last_line_without_a_newline_is_marked() {
        let events = Batches::new(&b"a\nb"[..], Event::default(), 100).flat_map(Result::unwrap);
        assert_eq!(events.map(|event| had_newline(&event)).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let mut batches = Batches::new(b"a\n".chain(io::repeat(b'x')), Event::default(), 100);
        assert_eq!(payloads(batches.next().unwrap()), [b"a"]);
        assert!(batches.next().unwrap().unwrap_err().to_string().contains("limit of 100 bytes"));
    }
}
