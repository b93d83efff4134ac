//! Buffers: making them, moving their bytes, mapping them, and their ends.

use std::sync::mpsc::{Sender, channel};

use crate::client::*;

/// Calls a `clEnqueue...` with no wait list and no event, and expects success.
macro_rules! enqueue {
    ($name:ident($($argument:expr),*)) => { ok!($name($($argument,)* 0, null(), null_mut())) };
}
pub(crate) use enqueue;

/// The same, where it expects this code and these words.
macro_rules! not_enqueued {
    ($code:ident, $words:literal, $name:ident($($argument:expr),*)) => {
        refused!($code, $words, $name($($argument,)* 0, null(), null_mut()))
    };
}
pub(crate) use not_enqueued;

macro_rules! not_made {
    ($code:ident, $words:literal, $($call:tt)*) => {
        assert_eq!(try_make!($($call)*), (NULL, $code), "{}", last_error());
        assert!(last_error().contains($words), "{}", last_error());
    };
}

/// Bytes that differ from their neighbours, and from those of other seeds.
pub fn sample(size: usize, seed: u8) -> Vec<u8> {
    (0..size).map(|at| (at % 251) as u8 ^ seed).collect()
}

pub fn pointer<T>(items: &[T]) -> Handle {
    items.as_ptr().cast_mut().cast()
}

pub fn buffer_with(context: Handle, bytes: &[u8]) -> Handle {
    make!(clCreateBuffer(
        context,
        CL_MEM_COPY_HOST_PTR,
        bytes.len(),
        pointer(bytes)
    ))
}

pub fn contents(queue: Handle, buffer: Handle) -> Vec<u8> {
    let mut bytes = vec![0_u8; info!(usize, clGetMemObjectInfo(buffer, CL_MEM_SIZE))];
    enqueue!(clEnqueueReadBuffer(
        queue,
        buffer,
        CL_TRUE,
        0,
        bytes.len(),
        bytes.as_mut_ptr().cast()
    ));
    bytes
}

fn try_sub_buffer(buffer: Handle, flags: cl_mem_flags, region: [usize; 2]) -> (Handle, cl_int) {
    try_make!(clCreateSubBuffer(
        buffer,
        flags,
        CL_BUFFER_CREATE_TYPE_REGION,
        pointer(&region)
    ))
}

fn sub_buffer(buffer: Handle, offset: usize, size: usize) -> Handle {
    let (made, code) = try_sub_buffer(buffer, 0, [offset, size]);
    assert_eq!(code, 0, "{}", last_error());
    made
}

fn try_map(
    queue: Handle,
    buffer: Handle,
    flags: cl_map_flags,
    at: usize,
    size: usize,
) -> (Handle, cl_int) {
    try_make!(clEnqueueMapBuffer(
        queue,
        buffer,
        CL_TRUE,
        flags,
        at,
        size,
        0,
        null(),
        null_mut()
    ))
}

pub fn map<'a>(
    queue: Handle,
    buffer: Handle,
    flags: cl_map_flags,
    at: usize,
    size: usize,
) -> &'a mut [u8] {
    let (start, code) = try_map(queue, buffer, flags, at, size);
    assert_eq!(code, 0, "{}", last_error());
    unsafe { std::slice::from_raw_parts_mut(start.cast(), size) }
}

fn fill(queue: Handle, buffer: Handle, byte: u8, at: usize, size: usize) {
    enqueue!(clEnqueueFillBuffer(
        queue,
        buffer,
        pointer(&[byte]),
        1,
        at,
        size
    ));
}

#[test]
fn bytes_are_written_copied_filled_and_read() {
    let Fixture { context, queue, .. } = &Fixture::new();
    let (mut expected, data) = (sample(200_000, 0), sample(100_001, 7));
    let [one, other] = [(); 2].map(|()| buffer_with(*context, &expected));
    enqueue!(clEnqueueWriteBuffer(
        *queue,
        one,
        CL_FALSE,
        3,
        data.len(),
        pointer(&data)
    ));
    enqueue!(clEnqueueCopyBuffer(*queue, one, other, 4, 1001, 5000));
    enqueue!(clEnqueueFillBuffer(
        *queue,
        other,
        pointer(&data),
        128,
        256,
        384
    ));
    enqueue!(clEnqueueCopyBuffer(*queue, one, other, 0, 0, 0));
    expected[1001..6001].copy_from_slice(&data[1..5001]);
    expected[256..640].copy_from_slice(&data[..128].repeat(3));
    assert!(contents(*queue, other) == expected);
    assert!(contents(*queue, one)[3..100_004] == data);
}

#[test]
fn bad_buffers_are_refused() {
    let Fixture { context, .. } = &Fixture::new();
    let (context, host) = (*context, pointer(&[0_u8; 8]));
    let (both, unknown) = (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 1 << 40);
    not_made!(
        CL_INVALID_VALUE,
        "exclude",
        clCreateBuffer(context, both, 8, NULL)
    );
    not_made!(
        CL_INVALID_VALUE,
        "flags",
        clCreateBuffer(context, unknown, 8, NULL)
    );
    not_made!(
        CL_INVALID_BUFFER_SIZE,
        "not 0",
        clCreateBuffer(context, 0, 0, NULL)
    );
    not_made!(
        CL_INVALID_BUFFER_SIZE,
        "1 to",
        clCreateBuffer(context, 0, usize::MAX, NULL)
    );
    not_made!(
        CL_INVALID_HOST_PTR,
        "host pointer",
        clCreateBuffer(context, 0, 8, host)
    );
    let properties = [1, 1, 0].as_ptr();
    not_made!(
        CL_INVALID_PROPERTY,
        "unknown",
        clCreateBufferWithProperties(context, properties, 0, 8, NULL)
    );

    let flags = CL_MEM_READ_ONLY | CL_MEM_HOST_READ_ONLY;
    let buffer = make!(clCreateBuffer(context, flags, 512, NULL));
    let part = sub_buffer(buffer, 128, 128);
    assert_eq!(
        info!(cl_mem_flags, clGetMemObjectInfo(part, CL_MEM_FLAGS)),
        flags
    );
    for (buffer, flags, region, code) in [
        (part, 0, [0, 1], CL_INVALID_MEM_OBJECT),
        (buffer, CL_MEM_READ_WRITE, [0, 1], CL_INVALID_VALUE),
        (buffer, CL_MEM_HOST_WRITE_ONLY, [0, 1], CL_INVALID_VALUE),
        (buffer, 0, [128, usize::MAX], CL_INVALID_VALUE),
        (buffer, 0, [0, 0], CL_INVALID_BUFFER_SIZE),
        (buffer, 0, [64, 1], CL_MISALIGNED_SUB_BUFFER_OFFSET),
    ] {
        assert_eq!(try_sub_buffer(buffer, flags, region), (NULL, code));
    }
}

#[test]
fn bad_transfers_are_refused_and_change_nothing() {
    let (ours, theirs) = (Fixture::new(), Fixture::new());
    let (queue, data) = (ours.queue, sample(512, 0));
    let (buffer, host) = (buffer_with(ours.context, &data), pointer(&data));
    let (part, foreign) = (
        sub_buffer(buffer, 128, 256),
        buffer_with(theirs.context, &data),
    );
    let hidden = make!(clCreateBuffer(ours.context, CL_MEM_HOST_NO_ACCESS, 8, NULL));
    not_enqueued!(
        CL_INVALID_VALUE,
        "within",
        clEnqueueWriteBuffer(queue, part, 1, usize::MAX, 2, host)
    );
    not_enqueued!(
        CL_INVALID_VALUE,
        "null",
        clEnqueueWriteBuffer(queue, buffer, 1, 0, 2, NULL)
    );
    not_enqueued!(
        CL_INVALID_OPERATION,
        "host",
        clEnqueueWriteBuffer(queue, hidden, 1, 0, 2, host)
    );
    not_enqueued!(
        CL_INVALID_CONTEXT,
        "another",
        clEnqueueCopyBuffer(queue, foreign, buffer, 0, 0, 1)
    );
    not_enqueued!(
        CL_MEM_COPY_OVERLAP,
        "overlap",
        clEnqueueCopyBuffer(queue, buffer, part, 100, 0, 29)
    );
    not_enqueued!(
        CL_INVALID_VALUE,
        "power of two",
        clEnqueueFillBuffer(queue, buffer, host, 3, 0, 3)
    );
    not_enqueued!(
        CL_INVALID_VALUE,
        "multiples",
        clEnqueueFillBuffer(queue, buffer, host, 4, 2, 4)
    );
    let copy = |from: [usize; 3], region: [usize; 3], row: usize, slice: usize| {
        let (from, to, region) = (from.as_ptr(), [0; 3].as_ptr(), region.as_ptr());
        cl!(clEnqueueCopyBufferRect(
            queue,
            buffer,
            buffer,
            from,
            to,
            region,
            row,
            slice,
            row,
            slice,
            0,
            null(),
            null_mut()
        ))
    };
    assert_eq!(copy([3, 1, 0], [4, 2, 1], 16, 0), CL_MEM_COPY_OVERLAP);
    assert_eq!(copy([0, 1 << 60, 0], [4, 2, 1], 16, 0), CL_INVALID_VALUE);
    assert_eq!(copy([4, 0, 0], [4, 1 << 60, 1], 16, 0), CL_INVALID_VALUE);
    assert_eq!(copy([4, 0, 0], [4, 2, 0], 16, 0), CL_INVALID_VALUE);
    assert_eq!(copy([4, 0, 0], [4, 2, 1], 3, 0), CL_INVALID_VALUE);
    assert_eq!(copy([4, 0, 0], [4, 2, 2], 16, 40), CL_INVALID_VALUE);
    assert_eq!(contents(queue, buffer), data);
}

#[test]
fn rectangles_keep_their_gaps() {
    let Fixture { context, queue, .. } = &Fixture::new();
    let (mut expected, data) = (sample(1024, 0), sample(1024, 0x80));
    let (buffer, queue) = (buffer_with(*context, &expected), *queue);
    let [here, there, on_host, zero, region] = [[1, 1, 1], [9, 2, 1], [2, 0, 1], [0; 3], [5, 3, 2]];
    let [here_, there_, on_host_, zero, region] =
        [&here, &there, &on_host, &zero, &region].map(|it| it.as_ptr());
    enqueue!(clEnqueueWriteBufferRect(
        queue,
        buffer,
        0,
        here_,
        on_host_,
        region,
        16,
        128,
        10,
        50,
        pointer(&data)
    ));
    // The two boxes interleave.
    enqueue!(clEnqueueCopyBufferRect(
        queue, buffer, buffer, here_, there_, region, 16, 128, 16, 128
    ));
    let mut packed = [0_u8; 30];
    enqueue!(clEnqueueReadBufferRect(
        queue,
        buffer,
        1,
        there_,
        zero,
        region,
        16,
        128,
        0,
        0,
        packed.as_mut_ptr().cast()
    ));
    for (index, &byte) in packed.iter().enumerate() {
        let at = |[x, y, z]: [usize; 3], row: usize, slice: usize| {
            x + index % 5 + (y + index / 5 % 3) * row + (z + index / 15) * slice
        };
        assert_eq!(byte, data[at(on_host, 10, 50)]);
        (expected[at(here, 16, 128)], expected[at(there, 16, 128)]) = (byte, byte);
    }
    assert_eq!(contents(queue, buffer), expected);
}

#[test]
fn maps_show_the_contents_and_unmaps_keep_what_was_written() {
    let Fixture { context, queue, .. } = &Fixture::new();
    for flags in [
        CL_MEM_COPY_HOST_PTR,
        CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR,
        CL_MEM_USE_HOST_PTR,
    ] {
        let (queue, mut expected, mut host) = (*queue, sample(4096, 0), sample(4096, 0));
        let buffer = make!(clCreateBuffer(
            *context,
            flags,
            4096,
            host.as_mut_ptr().cast()
        ));
        let part = sub_buffer(buffer, 1024, 1024);
        fill(queue, buffer, 9, 0, 1100);
        expected[..1100].fill(9);
        let written = map(queue, part, CL_MAP_WRITE, 70, 20);
        assert_eq!(written, &expected[1094..1114]);
        assert_eq!(
            written.as_ptr() == &host[1094],
            flags == CL_MEM_USE_HOST_PTR
        );
        written[3] = 0xff;
        expected[1097] = 0xff;
        assert_eq!(
            try_map(queue, buffer, CL_MAP_WRITE, 1113, 9).1,
            CL_INVALID_OPERATION
        );
        // Neither of these may undo that write.
        let inner = map(queue, buffer, CL_MAP_READ, 1096, 4);
        let discarded = map(queue, buffer, CL_MAP_WRITE_INVALIDATE_REGION, 2000, 2096);
        discarded.fill(5);
        expected[2000..].fill(5);
        assert_eq!(
            info!(cl_uint, clGetMemObjectInfo(buffer, CL_MEM_MAP_COUNT)),
            2
        );
        not_enqueued!(
            CL_INVALID_VALUE,
            "no mapping",
            clEnqueueUnmapMemObject(queue, buffer, pointer(written))
        );
        for (buffer, mapped) in [(part, written), (buffer, inner), (buffer, discarded)] {
            enqueue!(clEnqueueUnmapMemObject(queue, buffer, pointer(mapped)));
        }
        assert_eq!(contents(queue, buffer), expected);
        assert_eq!(
            info!(cl_uint, clGetMemObjectInfo(buffer, CL_MEM_MAP_COUNT)),
            0
        );
    }
}

#[test]
fn neighbouring_maps_for_writing_share_no_cache_line() {
    let it = Fixture::new();
    let buffer = buffer_with(it.context, &[0; 200]);
    let halves = [0, 100].map(|at| map(it.queue, buffer, CL_MAP_WRITE, at, 100));
    assert_ne!(
        pointer(halves[0]).addr() / 256,
        pointer(halves[1]).addr() / 256
    );
    for (half, byte) in halves.into_iter().zip([1, 2]) {
        half.fill(byte);
        enqueue!(clEnqueueUnmapMemObject(it.queue, buffer, pointer(half)));
    }
    assert_eq!(contents(it.queue, buffer), [[1; 100], [2; 100]].concat());
}

#[test]
fn a_cancelled_map_writes_nothing_back() {
    let (it, data) = (Fixture::new(), sample(256, 1));
    let (buffer, gate) = (buffer_with(it.context, &data), it.user_event());
    let mapped = make!(clEnqueueMapBuffer(
        it.queue,
        buffer,
        0,
        CL_MAP_WRITE,
        0,
        256,
        1,
        &gate,
        null_mut()
    ));
    ok!(clSetUserEventStatus(gate, -1));
    enqueue!(clEnqueueUnmapMemObject(it.queue, buffer, mapped));
    assert_eq!(contents(it.queue, buffer), data);
}

#[test]
fn a_blocking_read_behind_a_held_command_leaves_the_queue_to_other_threads() {
    let (it, mut data) = (Fixture::new(), sample(256, 1));
    let (buffer, gate) = (buffer_with(it.context, &data), it.user_event());
    let source = data.as_mut_ptr();
    ok!(clEnqueueWriteBuffer(
        it.queue,
        buffer,
        0,
        0,
        256,
        source.cast(),
        1,
        &gate,
        null_mut()
    ));
    let [queue, theirs] = [it.queue, buffer].map(|it| it as usize);
    let reader = std::thread::spawn(move || contents(queue as Handle, theirs as Handle));
    std::thread::sleep(std::time::Duration::from_millis(20));
    enqueue!(clEnqueueMarkerWithWaitList(it.queue));
    // The write takes its source only at its turn.
    unsafe { source.write_bytes(4, 256) };
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(reader.join().unwrap(), [4; 256]);
}

/// Has the end of `buffer` send `name`.
fn report_end(buffer: Handle, to: &Sender<u32>, name: u32) {
    unsafe extern "C" fn send(_: Handle, data: Handle) {
        let (to, name) = *unsafe { Box::<(Sender<u32>, u32)>::from_raw(data.cast()) };
        to.send(name).unwrap();
    }
    let data = Box::into_raw(Box::new((to.clone(), name)));
    ok!(clSetMemObjectDestructorCallback(
        buffer,
        Some(send),
        data.cast()
    ));
}

#[test]
fn an_idle_buffer_ends_with_its_last_sub_buffer() {
    let ((sender, ended), it) = (channel(), Fixture::new());
    let buffer = buffer_with(it.context, &[0; 256]);
    let part = sub_buffer(buffer, 128, 1);
    for (object, name) in [(buffer, 3), (buffer, 2), (part, 1)] {
        report_end(object, &sender, name);
    }
    ok!(clReleaseMemObject(buffer));
    assert!(ended.try_recv().is_err());
    ok!(clReleaseMemObject(part));
    assert_eq!(Vec::from_iter(ended.try_iter()), [1, 2, 3]);
    assert_eq!(cl!(clRetainMemObject(buffer)), CL_INVALID_MEM_OBJECT);
}

#[test]
fn a_buffer_ends_after_the_last_command_that_uses_its_host_memory() {
    let ((sender, ended), it) = (channel(), Fixture::new());
    let (mut host, gate) = (vec![0_u8; 1 << 20], it.user_event());
    let buffer = make!(clCreateBuffer(
        it.context,
        CL_MEM_USE_HOST_PTR,
        host.len(),
        host.as_mut_ptr().cast()
    ));
    report_end(buffer, &sender, 1);
    fill(it.queue, buffer, 7, host.len() - 8, 8);
    make!(clEnqueueMapBuffer(
        it.queue,
        buffer,
        0,
        CL_MAP_READ,
        0,
        host.len(),
        1,
        &gate,
        null_mut()
    ));
    ok!(clReleaseMemObject(buffer));
    assert!(ended.try_recv().is_err());
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(ended.recv(), Ok(1));
    assert_eq!(host.last(), Some(&7));
}

/// A context of `devices`, and a queue on each.
pub fn queues_on(devices: &[Handle]) -> (Handle, Vec<Handle>) {
    let context = context_of(devices);
    let queue = |&device| make!(clCreateCommandQueue(context, device, 0));
    (context, devices.iter().map(queue).collect())
}

#[test]
fn sub_buffers_that_two_cards_write_make_one_buffer() {
    let ((context, queues), mut expected) = (queues_on(&devices()), sample(1024, 0));
    let buffer = buffer_with(context, &expected);
    for (index, &queue) in queues.iter().enumerate() {
        fill(
            queue,
            sub_buffer(buffer, index * 512, 512),
            index as u8 + 1,
            10,
            300,
        );
        expected[index * 512 + 10..][..300].fill(index as u8 + 1);
    }
    queues.iter().for_each(|&queue| ok!(clFinish(queue)));
    for &queue in &queues {
        assert_eq!(contents(queue, buffer), expected);
    }
    // An unmap and a rectangle are writes too, wherever the map was.
    let mapped = map(queues[0], buffer, CL_MAP_WRITE, 900, 4);
    mapped.fill(0xee);
    enqueue!(clEnqueueUnmapMemObject(queues[1], buffer, pointer(mapped)));
    ok!(clFinish(queues[1]));
    let [at, zero, region] = [&[0, 56, 0], &[0; 3], &[2, 2, 1]].map(|it| it.as_ptr());
    enqueue!(clEnqueueWriteBufferRect(
        queues[0],
        buffer,
        1,
        at,
        zero,
        region,
        16,
        0,
        0,
        0,
        pointer(&[3_u8; 4])
    ));
    expected[900..904].fill(0xee);
    expected[896..898].fill(3);
    expected[912..914].fill(3);
    assert_eq!(contents(queues[1], buffer), expected);
}

#[test]
fn a_migration_follows_its_waits_and_unordered_readers_follow_it() {
    let (devices, data) = (devices(), sample(2 << 20, 3));
    let (context, queues) = queues_on(&[devices[0], devices[1], devices[1]]);
    let buffer = make!(clCreateBuffer(context, 0, data.len(), NULL));
    let (mut written, mut read) = (NULL, [0_u8; 64]);
    ok!(clEnqueueWriteBuffer(
        queues[0],
        buffer,
        0,
        0,
        data.len(),
        pointer(&data),
        0,
        null(),
        &mut written
    ));
    ok!(clEnqueueMigrateMemObjects(
        queues[1],
        1,
        &buffer,
        0,
        1,
        &written,
        null_mut()
    ));
    let (at, to) = (data.len() - 64, read.as_mut_ptr().cast());
    ok!(clEnqueueReadBuffer(
        queues[2],
        buffer,
        1,
        at,
        64,
        to,
        1,
        &written,
        null_mut()
    ));
    assert_eq!(read, data[at..]);
    not_enqueued!(
        CL_INVALID_VALUE,
        "flags",
        clEnqueueMigrateMemObjects(queues[0], 1, &buffer, 4)
    );
}

#[test]
fn the_tiles_of_one_card_share_a_buffer() {
    alone("model:max1550", || {
        let by_tile = [
            CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN,
            CL_DEVICE_AFFINITY_DOMAIN_NUMA as _,
            0,
        ];
        let tiles = crate::devices::partition(devices()[0], &by_tile, 2).unwrap();
        let (context, queues) = queues_on(&tiles);
        let buffer = buffer_with(context, &[0; 4]);
        fill(queues[0], buffer, 1, 0, 3);
        ok!(clFinish(queues[0]));
        fill(queues[1], buffer, 2, 2, 2);
        assert_eq!(contents(queues[1], buffer), [1, 1, 2, 2]);
    });
}

#[test]
fn a_held_map_for_writing_disturbs_no_other_mapping() {
    let fixture = Fixture::new();
    let (queue, other) = (fixture.queue, fixture.queue_with(0));
    for (flags, is_reader_first) in [
        (CL_MEM_USE_HOST_PTR, true),
        (CL_MEM_USE_HOST_PTR, false),
        (0, false),
    ] {
        let mut host = [0_u8; 64];
        let start = if flags == 0 {
            NULL
        } else {
            host.as_mut_ptr().cast()
        };
        let (buffer, gate) = (
            make!(clCreateBuffer(fixture.context, flags, 64, start)),
            fixture.user_event(),
        );
        fill(queue, buffer, 7, 0, 64);
        let early = is_reader_first.then(|| map(queue, buffer, CL_MAP_READ, 0, 64));
        let written = make!(clEnqueueMapBuffer(
            other,
            buffer,
            CL_FALSE,
            CL_MAP_WRITE,
            0,
            64,
            1,
            &gate,
            null_mut()
        ));
        let read = early.unwrap_or_else(|| map(queue, buffer, CL_MAP_READ, 0, 64));
        assert_eq!(read, [7; 64]);
        enqueue!(clEnqueueUnmapMemObject(queue, buffer, pointer(read)));
        ok!(clFinish(queue));
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        ok!(clFinish(other));
        unsafe { written.cast::<u8>().write(9) };
        enqueue!(clEnqueueUnmapMemObject(other, buffer, written));
        assert_eq!(contents(other, buffer)[..2], [9, 7]);
        ok!(clReleaseMemObject(buffer));
    }
}
