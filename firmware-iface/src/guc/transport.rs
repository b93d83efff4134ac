//! The command transport (CTB): one circular buffer in each direction.
//!
//! The sender owns a buffer's tail and the words after it, the receiver its head and the words
//! up to the tail.
//!
//! Source: Linux xe `abi/guc_communication_ctb_abi.h` and `xe_guc_ct.c`.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bitfield_struct::bitfield;
use tilewright_hal::{GgttBuffer, Mmio, Placement, Tile, poll};

use super::message::{Header, Request, TransportKey};
use super::{RESPONSE_TIMEOUT, mailbox};
use crate::{Error, PAGE, Result};

const SEND_WORDS: usize = 1024;
/// Far more than every context's replies together, so GuC is never short of room.
const RECEIVE_WORDS: usize = 32 * 1024;

// `struct guc_ct_buffer_desc`. Head and tail count words.
const HEAD: usize = 0;
const TAIL: usize = 4;
const STATUS: usize = 8;

/// The word before each message.
#[bitfield(u32)]
struct Envelope {
    words: u8,
    __: u8,
    /// A response carries its request's fence.
    fence: u16,
}

/// One direction: a page that holds the descriptor, then the words.
struct Buffer {
    memory: GgttBuffer,
    descriptor: usize,
    words: usize,
    /// Our end of it: the tail when sending, the head when receiving.
    position: usize,
}

impl Buffer {
    fn new(
        tile: &Arc<Tile>,
        placement: Placement,
        descriptor: usize,
        words: usize,
    ) -> Result<Self> {
        let memory = tile.buffer(PAGE + words * 4, placement)?;
        Ok(Self {
            memory,
            descriptor,
            words,
            position: 0,
        })
    }

    fn register(&mut self, mmio: &Mmio, keys: [TransportKey; 3]) -> Result<()> {
        self.position = 0;
        self.memory.fill(0, PAGE + self.words * 4, 0)?;
        mmio.publish()?;
        let base = self.memory.address().get();
        let values = [
            base + self.descriptor as u32,
            base + PAGE as u32,
            self.words as u32 * 4,
        ];
        for (key, value) in keys.into_iter().zip(values) {
            if mailbox::call(mmio, Request::Configure(key, value))? != 1 {
                return Err(Error::Protocol(format!(
                    "it does not know the setting {key:?}"
                )));
            }
        }
        Ok(())
    }

    /// GuC's end of the buffer.
    fn far_end(&self, field: usize) -> Result<usize> {
        let status = self.memory.read_u32(self.descriptor + STATUS)?;
        let position = self.memory.read_u32(self.descriptor + field)? as usize;
        if status != 0 || position >= self.words {
            return Err(Error::Protocol(format!(
                "a transport buffer of {} words has status {status:#x} and position {position}",
                self.words
            )));
        }
        // The words that the position covers are read after it.
        fence(Ordering::Acquire);
        Ok(position)
    }

    fn distance(&self, from: usize, to: usize) -> usize {
        (to + self.words - from) % self.words
    }

    fn advance(&mut self, field: usize, words: usize) -> Result<()> {
        self.position = (self.position + words) % self.words;
        fence(Ordering::Release);
        Ok(self
            .memory
            .write_u32(self.descriptor + field, self.position as u32)?)
    }
}

/// A message from GuC.
pub(super) struct Received {
    pub fence: u16,
    pub header: Header,
    pub arguments: Vec<u32>,
}

pub(super) struct Transport {
    mmio: Mmio,
    send: Buffer,
    /// The words known to be free, so that most sends need not read across the bus.
    send_room: usize,
    receive: Buffer,
}

impl Transport {
    /// Each side reads the buffer that is near it, so replies always go to system memory.
    pub fn new(tile: &Arc<Tile>, send_placement: Placement) -> Result<Self> {
        Ok(Self {
            mmio: tile.mmio().clone(),
            send: Buffer::new(tile, send_placement, 0, SEND_WORDS)?,
            send_room: 0,
            receive: Buffer::new(tile, Placement::System, PAGE / 2, RECEIVE_WORDS)?,
        })
    }

    /// Empties both buffers and hands them to a freshly loaded GuC.
    pub fn enable(&mut self) -> Result<()> {
        use TransportKey::*;
        self.send_room = 0;
        self.send
            .register(&self.mmio, [SendDescriptor, SendBuffer, SendSize])?;
        self.receive
            .register(&self.mmio, [ReceiveDescriptor, ReceiveBuffer, ReceiveSize])?;
        mailbox::call(&self.mmio, Request::EnableTransport).map(drop)
    }

    /// Sends `message`, an action and its arguments, as a request of this `kind`.
    pub fn send(&mut self, kind: u8, fence: u16, message: &[u32]) -> Result<()> {
        let envelope = Envelope::new()
            .with_words(message.len() as u8)
            .with_fence(fence);
        let header = Header::from_bits(message[0]).with_kind(kind);
        let words = [&[envelope.into_bits(), header.into_bits()], &message[1..]].concat();
        self.mmio.record_message(true, || words[1..].to_vec());

        // A message may not straddle the end. GuC skips zeros.
        let until_end = self.send.words - self.send.position;
        let padding = if words.len() > until_end {
            until_end
        } else {
            0
        };
        self.reserve(padding + words.len())?;
        if padding != 0 {
            self.append(&vec![0; padding])?;
        }
        self.append(&words)?;
        mailbox::notify(&self.mmio)
    }

    fn reserve(&mut self, words: usize) -> Result<()> {
        let Self {
            send,
            send_room,
            mmio,
            ..
        } = self;
        if *send_room < words {
            let room = poll(&**mmio.bus(), RESPONSE_TIMEOUT, || -> Result<_> {
                let room = send.distance(send.position + 1, send.far_end(HEAD)?);
                Ok((room >= words).then_some(room))
            })?;
            *send_room = room.ok_or_else(|| Error::Timeout {
                awaited: "room in the buffer of requests".into(),
                waited: RESPONSE_TIMEOUT,
            })?;
        }
        *send_room -= words;
        Ok(())
    }

    fn append(&mut self, words: &[u32]) -> Result<()> {
        self.send
            .memory
            .write_u32s(PAGE + self.send.position * 4, words)?;
        self.mmio.publish()?;
        self.send.advance(TAIL, words.len())
    }

    /// Takes the next message, if there is one. GuC's messages may straddle the end.
    pub fn receive(&mut self) -> Result<Option<Received>> {
        let buffer = &mut self.receive;
        let available = buffer.distance(buffer.position, buffer.far_end(TAIL)?);
        if available == 0 {
            return Ok(None);
        }
        let word = |index: usize| {
            buffer
                .memory
                .read_u32(PAGE + (buffer.position + index) % buffer.words * 4)
        };
        let envelope = Envelope::from_bits(word(0)?);
        let length = usize::from(envelope.words());
        if length == 0 || length >= available {
            return Err(Error::Protocol(format!(
                "a message claims {length} words where {} are there",
                available - 1
            )));
        }
        let received = Received {
            fence: envelope.fence(),
            header: Header::from_bits(word(1)?),
            arguments: (2..=length)
                .map(word)
                .collect::<std::result::Result<_, _>>()?,
        };
        buffer.advance(HEAD, 1 + length)?;
        self.mmio.record_message(false, || {
            [&[received.header.into_bits()], &received.arguments[..]].concat()
        });
        Ok(Some(received))
    }
}
