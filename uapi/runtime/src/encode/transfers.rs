//! Copies, fills and timestamps in any memory. The engine does what it can reach, and the host the
//! rest.

use std::sync::Arc;

use tilewright_ring::PostSync;

use super::command::Target;
use crate::error::Result;
use crate::submit::Transfer;
use crate::transfer::{BoxCopy, Bytes, HostOperation, Memory, Rows, SMALLEST_OFFLOAD};

/// The longest pattern of a [fill](crate::Append::fill), in bytes.
pub const MAX_PATTERN: usize = 256;

#[inline]
pub(super) fn copy(
    target: &mut impl Target,
    to: &Bytes<&Memory>,
    from: &Bytes<&Memory>,
    post_sync: PostSync,
) -> Result<bool> {
    let (bytes, reached) = (to.size(), [target.try_use(to), target.try_use(from)]);
    if reached == [true; 2] {
        if bytes >= SMALLEST_OFFLOAD && offload_bytes(target, to, from)? {
            return Ok(false);
        }
        let (to, from) = (to.address(), from.address());
        let transfer = Transfer::Copy { to, from, bytes };
        return target.first_tile().encode_transfer(transfer, post_sync);
    }
    if reached != [false; 2]
        && let Some(has_signalled) = target.try_small_copy([to, from], post_sync)?
    {
        return Ok(has_signalled);
    }
    let extent = [bytes, 1, 1];
    let [to, from] = [to, from].map(|side| Rows::packed(*side, extent));
    copy_with_host(target, &to, &from, extent, reached).map(|()| false)
}

#[inline(never)]
fn offload_bytes(
    target: &mut impl Target,
    to: &Bytes<&Memory>,
    from: &Bytes<&Memory>,
) -> Result<bool> {
    let extent = [to.size(), 1, 1];
    target.offload(
        [&Rows::packed(*to, extent), &Rows::packed(*from, extent)],
        extent,
    )
}

#[inline(never)]
pub(super) fn copy_region(
    target: &mut impl Target,
    to: &Rows<&Memory>,
    from: &Rows<&Memory>,
    extent: [u64; 3],
    post_sync: PostSync,
) -> Result<bool> {
    let reached = [target.try_use(&to.bytes), target.try_use(&from.bytes)];
    if reached == [true; 2] {
        if target.offload([to, from], extent)? {
            return Ok(false);
        }
        let (to, from) = (to.region(), from.region());
        let transfer = Transfer::Region { to, from, extent };
        return target.first_tile().encode_transfer(transfer, post_sync);
    }
    copy_with_host(target, to, from, extent, reached).map(|()| false)
}

/// `reached` says whether the engine reaches the target, and the source.
#[inline(never)]
fn copy_with_host(
    target: &mut impl Target,
    to: &Rows<&Memory>,
    from: &Rows<&Memory>,
    extent: [u64; 3],
    reached: [bool; 2],
) -> Result<()> {
    let copy = BoxCopy {
        to: to.owned(),
        from: from.owned(),
        extent,
    };
    // The host copies its own memory at once, which is better than through a staging buffer.
    target.on_host(match reached {
        [true, _] if to.bytes.is_vram() => HostOperation::CopyIn(copy),
        [_, true] if from.bytes.is_vram() => HostOperation::CopyOut(copy),
        _ => HostOperation::Call(Arc::new(move |guard| {
            copy.to.copy_from(guard, &copy.from, extent)
        })),
    })
}

#[inline(never)]
pub(super) fn fill(
    target: &mut impl Target,
    to: &Bytes<&Memory>,
    pattern: &[u8],
    post_sync: PostSync,
) -> Result<bool> {
    if target.try_use(to) && pattern.len() <= MAX_PATTERN {
        let (to, bytes) = (to.address(), to.size());
        let transfer = Transfer::Fill { to, pattern, bytes };
        return target.first_tile().encode_transfer(transfer, post_sync);
    }
    let (to, pattern) = (to.owned(), pattern.to_vec());
    let operation = HostOperation::Call(Arc::new(move |guard| to.fill(guard, &pattern)));
    target.on_host(operation).map(|()| false)
}

#[inline]
pub(super) fn write_timestamp(target: &mut impl Target, to: &Bytes<&Memory>) -> Result<()> {
    match target.try_use(to) && to.address().0.is_multiple_of(8) {
        true => target.first_tile().commands().timestamp(to.address()),
        false => target.on_host(HostOperation::Timestamp(to.owned())),
    }
}

/// The same 32-bit words where the command streamer can read them. That may take a copy.
pub(super) fn fetch(target: &mut impl Target, words: Bytes<&Memory>) -> Result<Bytes<Memory>> {
    if target.try_use(&words) && words.address().0.is_multiple_of(4) {
        return Ok(words.owned());
    }
    let memory = Memory::for_staging(target.first_tile().commands().space(), words.size())?;
    let staged = Bytes::all(memory);
    let to = staged.part(0, words.size())?;
    if words.memory().is_some() {
        copy(target, &to, &words, PostSync::None)?;
    } else {
        // A small copy would not be all of its append.
        let (extent, reached) = ([words.size(), 1, 1], [target.try_use(&to), false]);
        let [to, from] = [to, words].map(|side| Rows::packed(side, extent));
        copy_with_host(target, &to, &from, extent, reached)?;
    }
    Ok(staged)
}
