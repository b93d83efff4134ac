//! The command transport: a ring in each direction (Linux xe `abi/guc_communication_ctb_abi.h`).

use std::collections::VecDeque;

use super::abi::{Refusal, error, header, refuse};
use super::memory::Memory;
use crate::board::Port;
use crate::report::Record;
use crate::tile::interrupts::{GUC_TO_HOST, Source};
use crate::{Mistake, Violation};

/// The first of the six keys that place the rings (`abi/guc_klvs_abi.h`): for each direction the
/// buffer's address, the descriptor's address and the buffer's size.
const FIRST_KEY: u16 = 0x902;
const DESCRIPTOR_DWORDS: usize = 16;
const STATUS_OVERFLOW: u32 = 1 << 0;
const STATUS_UNDERFLOW: u32 = 1 << 1;
const STATUS_MISMATCH: u32 = 1 << 2;
/// The format and the reserved bits of a message's first dword.
const MUST_BE_ZERO: u32 = 0xff00;

pub(super) struct Message {
    pub fence: u16,
    /// The header and the arguments; never empty.
    pub words: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Ring {
    name: &'static str,
    buffer: u64,
    descriptor: u64,
    dwords: u32,
    /// The end that GuC owns: the head of the host's ring, or the tail of its own.
    position: u32,
}

impl Ring {
    /// Reads the descriptor, of which GuC owns dword `own`, and returns the host's position.
    fn host_position(
        &self,
        port: &mut Port,
        memory: &mut Memory,
        own: usize,
    ) -> Result<u32, Violation> {
        let ends = memory.read(port, self.name, self.descriptor, 2)?;
        if ends[own] != self.position {
            let detail = format!("has {} where GuC left {}", ends[own], self.position);
            return self.fail(port, memory, STATUS_MISMATCH, &detail);
        }
        match ends[1 - own] {
            position if position < self.dwords => Ok(position),
            position => self.fail(
                port,
                memory,
                STATUS_OVERFLOW,
                &format!("has position {position} of {} dwords", self.dwords),
            ),
        }
    }

    fn fail<T>(
        &self,
        port: &mut Port,
        memory: &mut Memory,
        status: u32,
        detail: &str,
    ) -> Result<T, Violation> {
        memory.write(port, self.name, self.descriptor + 8, &[status])?;
        Err(Mistake::FirmwareProtocol.with(format!("{} {detail}", self.name)))
    }

    fn address(&self) -> u64 {
        self.buffer + u64::from(self.position) * 4
    }
}

#[derive(Default)]
pub(super) struct Transport {
    settings: [Option<u64>; 6],
    /// From the host and to it, while the transport is enabled and unbroken.
    rings: Option<[Ring; 2]>,
    outbox: VecDeque<Message>,
}

impl Transport {
    /// Returns whether the key is known.
    pub fn configure(&mut self, key: u16, dwords: u16, value: u64) -> Result<bool, Refusal> {
        let index = usize::from(key.wrapping_sub(FIRST_KEY));
        let Some(setting) = self.settings.get_mut(index) else {
            return Ok(false);
        };
        if self.rings.is_some() {
            return refuse(error::CTB_IN_USE, "the command transport is enabled");
        }
        let wanted = if index % 3 == 2 { 1 } else { 2 };
        if dwords != wanted {
            return refuse(
                error::MALFORMED_KLV,
                format!("key {key:#x} takes {wanted} dwords, not {dwords}"),
            );
        }
        *setting = Some(if dwords == 1 {
            value & 0xffff_ffff
        } else {
            value
        });
        Ok(true)
    }

    pub fn enable(&mut self, port: &mut Port, memory: &mut Memory) -> Result<(), Refusal> {
        let mut ring = |name, settings: &[Option<u64>]| {
            let [Some(buffer), Some(descriptor), Some(bytes)] = *settings else {
                return refuse(
                    error::CTB_NOT_REGISTERED,
                    format!("{name} lacks an address or its size"),
                );
            };
            if bytes == 0 || !bytes.is_multiple_of(4096) {
                return refuse(
                    error::CTB_INVALID,
                    format!("{name} has {bytes:#x} bytes, not a multiple of 4 KiB"),
                );
            }
            memory.check(port, name, buffer, bytes)?;
            if memory
                .read(port, name, descriptor, DESCRIPTOR_DWORDS)?
                .iter()
                .any(|word| *word != 0)
            {
                return Err(Mistake::AssumedState
                    .with(format!("the descriptor of {name} was not zeroed"))
                    .into());
            }
            Ok(Ring {
                name,
                buffer,
                descriptor,
                dwords: (bytes / 4) as u32,
                position: 0,
            })
        };
        let from_host = ring("the host-to-GuC ring", &self.settings[..3])?;
        self.rings = Some([
            from_host,
            ring("the GuC-to-host ring", &self.settings[3..])?,
        ]);
        Ok(())
    }

    pub fn disable(&mut self) {
        self.rings = None;
        self.outbox.clear();
    }

    /// A broken ring stays broken until it is enabled again.
    fn check(&mut self, port: &mut Port, outcome: Result<(), Violation>) {
        if let Err(violation) = outcome {
            port.report(violation);
            self.disable();
        }
    }

    /// Takes every message that the host has published.
    pub fn receive(&mut self, port: &mut Port, memory: &mut Memory) -> Vec<Message> {
        let mut messages = Vec::new();
        if let Some([ring, _]) = &mut self.rings {
            let outcome = drain(ring, port, memory, &mut messages);
            self.check(port, outcome);
        }
        messages
    }

    pub fn reply(&mut self, fence: u16, word: u32) {
        self.outbox.push_back(Message {
            fence,
            words: vec![word],
        });
    }

    pub fn notify(&mut self, action: u16, data: &[u32]) {
        let first = header::FROM_GUC | header::EVENT | u32::from(action);
        self.outbox.push_back(Message {
            fence: 0,
            words: [&[first], data].concat(),
        });
    }

    /// Sends what fits, and returns whether messages are left waiting for room.
    pub fn flush(&mut self, port: &mut Port, memory: &mut Memory) -> bool {
        match &mut self.rings {
            _ if self.outbox.is_empty() => {}
            None => self.outbox.clear(),
            Some([_, ring]) => {
                let outcome = fill(ring, port, memory, &mut self.outbox);
                self.check(port, outcome);
            }
        }
        !self.outbox.is_empty()
    }
}

fn drain(
    ring: &mut Ring,
    port: &mut Port,
    memory: &mut Memory,
    messages: &mut Vec<Message>,
) -> Result<(), Violation> {
    let tail = ring.host_position(port, memory, 0)?;
    if ring.position == tail {
        return Ok(());
    }
    while ring.position != tail {
        let first = memory.read(port, ring.name, ring.address(), 1)?[0];
        let length = first & 0xff;
        if first & MUST_BE_ZERO != 0 {
            return ring.fail(
                port,
                memory,
                STATUS_MISMATCH,
                &format!("has a message that starts with {first:#010x}"),
            );
        }
        let limit = if tail > ring.position {
            tail
        } else {
            ring.dwords
        };
        if ring.position + length >= limit {
            let detail = format!(
                "has a message of {length} dwords at {} that runs past the tail or the ring's end",
                ring.position
            );
            return ring.fail(port, memory, STATUS_UNDERFLOW, &detail);
        }
        // An empty message is padding.
        if length != 0 {
            let words = memory.read(port, ring.name, ring.address() + 4, length as usize)?;
            messages.push(Message {
                fence: (first >> 16) as u16,
                words,
            });
        }
        ring.position = (ring.position + 1 + length) % ring.dwords;
    }
    memory.write(port, ring.name, ring.descriptor, &[ring.position])
}

fn fill(
    ring: &mut Ring,
    port: &mut Port,
    memory: &mut Memory,
    outbox: &mut VecDeque<Message>,
) -> Result<(), Violation> {
    let head = ring.host_position(port, memory, 1)?;
    let room = |ring: &Ring| ((head + ring.dwords - ring.position - 1) % ring.dwords) as usize;
    while let Some(Message { fence, words }) =
        outbox.pop_front_if(|message| message.words.len() < room(ring))
    {
        port.record(Record::GucReply { words: &words });
        // Unlike the host's messages, GuC's wrap around the end.
        for word in [u32::from(fence) << 16 | words.len() as u32]
            .into_iter()
            .chain(words)
        {
            memory.write(port, ring.name, ring.address(), &[word])?;
            ring.position = (ring.position + 1) % ring.dwords;
        }
        memory.write(port, ring.name, ring.descriptor + 4, &[ring.position])?;
        port.interrupts
            .raise(port.registers, Source::Guc, GUC_TO_HOST);
    }
    Ok(())
}
