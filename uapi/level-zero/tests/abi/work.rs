//! Work whose results are checked.

use tilewright_control::model::Plugged;
use tilewright_tests::Served;

use crate::client::*;

#[test]
fn a_launch_waits_for_its_gate_and_signals_its_event() {
    let client = Client::on(0);
    let (list, gate, done) = (
        client.immediate_list(),
        client.ordinary_event(),
        client.counter_event(),
    );
    let (mut values, memory) = ([1.0_f32, 2.0, 3.0], client.device_memory(12));
    copy(list, memory, &values, 12);
    ok!(zeCommandListAppendLaunchKernel(
        list,
        client.scale(memory, 4.0),
        &[3_u32, 1, 1],
        done,
        1_u32,
        &gate
    ));
    copy(list, &mut values, memory, 12);
    assert_eq!(
        ze!(zeEventHostSynchronize(done, 5_000_000_u64)),
        ZE_RESULT_NOT_READY
    );
    ok!(zeEventHostSignal(gate));
    finish(list);
    ok!(zeEventQueryStatus(done));
    assert_eq!(values, [4.0, 8.0, 12.0]);
}

#[test]
fn each_execution_reads_its_counts_and_pageable_memory_afresh() {
    let client = Client::on(0);
    let (list, queue, memory) = (
        client.regular_list(),
        client.queue(),
        client.device_memory(12),
    );
    let (mut values, mut groups) = ([1.0_f32; 3], [1_u32; 3]);
    let (values, groups) = (&raw mut values, &raw mut groups);
    copy(list, memory, values, 12);
    ok!(zeCommandListAppendLaunchKernelIndirect(
        list,
        client.scale(memory, 2.0),
        groups,
        NULL,
        0_u32,
        NULL
    ));
    copy(list, values, memory, 12);
    ok!(zeCommandListClose(list));
    let fence = make!(zeFenceCreate(queue, desc!(ze_fence_desc_t {})));
    for count in 0..=3 {
        unsafe { (*groups)[0] = count };
        assert_eq!(ze!(zeFenceQueryStatus(fence)), ZE_RESULT_NOT_READY);
        ok!(zeCommandQueueExecuteCommandLists(
            queue, 1_u32, &list, fence
        ));
        ok!(zeFenceHostSynchronize(fence, FOREVER));
        ok!(zeFenceReset(fence));
    }
    assert_eq!(unsafe { *values }, [8.0, 4.0, 2.0]);
}

#[test]
fn copies_cross_cards_and_contexts() {
    let (near, far) = (Client::on(0), Client::on(1));
    let (list, here, there) = (
        near.immediate_list(),
        near.device_memory(8),
        far.device_memory(8),
    );
    let mut seen = 0_u64;
    copy(list, here, b"far away", 8);
    copy(list, there, here, 8);
    finish(list);
    let other = far.immediate_list();
    copy(other, &mut seen, there, 8);
    finish(other);
    assert_eq!(&seen.to_ne_bytes(), b"far away");
}

#[test]
fn a_region_larger_than_the_staging_buffer_arrives_whole() {
    const PITCH: usize = (1 << 20) + 16;
    const WIDTH: usize = PITCH - 9;
    let client = Client::on(0);
    let on_copy_engine = desc!(ze_command_queue_desc_t {
        ordinal: 1,
        flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER
    });
    let list = make!(zeCommandListCreateImmediate(
        client.context,
        client.device,
        on_copy_engine
    ));
    let from = (0..=250).collect::<Vec<u8>>().repeat(5 * PITCH / 251 + 1);
    let (memory, mut seen) = (client.device_memory(5 * WIDTH), vec![0_u8; 5 * WIDTH]);
    let region = |x| {
        *desc!(ze_copy_region_t {
            originX: x,
            width: WIDTH as u32,
            height: 5
        })
    };
    ok!(zeCommandListAppendMemoryCopyRegion(
        list,
        memory,
        &region(0),
        WIDTH as u32,
        0_u32,
        from.as_ptr(),
        &region(3),
        PITCH as u32,
        0_u32,
        NULL,
        0_u32,
        NULL
    ));
    copy(list, seen.as_mut_ptr(), memory, seen.len());
    finish(list);
    assert!((0..5).all(|row| seen[row * WIDTH..][..WIDTH] == from[row * PITCH + 3..][..WIDTH]));
}

#[test]
fn the_largest_group_of_a_card_with_few_eus_runs() {
    alone("model:b580+fuse-eus=1-7", || {
        let (client, mut limits) = (Client::on(0), *desc!(ze_device_compute_properties_t {}));
        ok!(zeDeviceGetComputeProperties(client.device, &raw mut limits));
        assert_eq!(limits.maxGroupSizeX, 128);
        let (list, memory) = (client.immediate_list(), client.device_memory(512));
        let (kernel, mut values) = (client.scale(memory, 2.0), [1.0_f32; 128]);
        ok!(zeKernelSetGroupSize(
            kernel,
            limits.maxGroupSizeX,
            1_u32,
            1_u32
        ));
        copy(list, memory, &values, 512);
        assert_eq!(launch(list, kernel), 0);
        copy(list, &mut values, memory, 512);
        finish(list);
        assert_eq!(values, [2.0; 128]);
    });
}

#[test]
fn each_timestamp_query_sees_the_signal_before_it_and_no_later_one() {
    let client = Client::on(0);
    let desc = desc!(ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
        count: 1
    });
    let pool = make!(zeEventPoolCreate(client.context, desc, 0_u32, NULL));
    let (timed, gate) = (
        make!(zeEventCreate(pool, desc!(ze_event_desc_t {}))),
        client.ordinary_event(),
    );
    let mut results = [[0_u64; 4]; 5];
    let results = &raw mut results;
    let query = |list: Handle, index: usize| {
        let to = results.cast::<[u64; 4]>().wrapping_add(index);
        ok!(zeCommandListAppendQueryKernelTimestamps(
            list, 1_u32, &timed, to, NULL, NULL, 1_u32, &timed
        ));
        ok!(zeCommandListAppendEventReset(list, timed));
    };
    let (list, other, recorded) = (
        client.immediate_list(),
        client.immediate_list(),
        client.regular_list(),
    );
    // The first query comes before its signal, and all is appended before anything runs.
    query(list, 0);
    ok!(zeCommandListAppendBarrier(other, timed, 1_u32, &gate));
    for (list, index) in [(list, 1), (list, 2), (recorded, 3), (recorded, 4)] {
        ok!(zeCommandListAppendSignalEvent(list, timed));
        query(list, index);
    }
    ok!(zeCommandListClose(recorded));
    ok!(zeCommandListImmediateAppendCommandListsExp(
        list, 1_u32, &recorded, NULL, 0_u32, NULL
    ));
    ok!(zeEventHostSignal(gate));
    finish(list);
    let ends = unsafe { *results }.map(|[_, end, ..]| end);
    assert!(ends[0] > 0 && ends.is_sorted_by(|a, b| a < b), "{ends:?}");
    refused!(
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "no timestamps",
        zeCommandListAppendQueryKernelTimestamps(
            list, 1_u32, &gate, results, NULL, NULL, 0_u32, NULL
        )
    );
}

#[test]
fn timestamps_take_offsets_from_vram_and_a_hosts_signal_has_zeros() {
    let client = Client::on(0);
    let desc = desc!(ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
        count: 1
    });
    let pool = make!(zeEventPoolCreate(client.context, desc, 0_u32, NULL));
    let timed = make!(zeEventCreate(pool, desc!(ze_event_desc_t {})));
    let mut results = [[7_u64; 4]; 2];
    let results = &raw mut results;
    assert_eq!(
        ze!(zeEventQueryKernelTimestamp(timed, results)),
        ZE_RESULT_NOT_READY
    );
    ok!(zeEventHostSignal(timed));
    ok!(zeEventQueryKernelTimestamp(timed, results));
    ok!(zeEventHostReset(timed));

    let (list, offsets) = (client.immediate_list(), client.device_memory(8));
    copy(list, offsets, &32_usize, 8);
    finish(list);
    ok!(zeCommandListAppendSignalEvent(list, timed));
    ok!(zeCommandListAppendQueryKernelTimestamps(
        list, 1_u32, &timed, results, offsets, NULL, 0_u32, NULL
    ));
    finish(list);
    let [hosts, lists] = unsafe { *results };
    assert!(hosts == [0; 4] && lists[1] > 7, "{hosts:?} {lists:?}");
}

#[test]
fn the_hosts_time_is_on_the_raw_clock() {
    let now = || {
        let mut time: libc::timespec = unsafe { std::mem::zeroed() };
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    };
    let (device, mut host, mut ticks) = (Client::on(0).device, 0_u64, 0_u64);
    let before = now();
    ok!(zeDeviceGetGlobalTimestamps(
        device,
        &raw mut host,
        &raw mut ticks
    ));
    assert!((before..=now()).contains(&host));
}

#[test]
fn two_thousand_queues_and_immediate_lists_are_made_and_a_few_work() {
    make_two_thousand_queues("model:b580+bar=256MiB");
}

#[test]
fn a_daemon_with_its_default_quotas_allows_two_thousand_queues() {
    if is_alone() {
        return make_two_thousand_queues("");
    }
    let model = Plugged::new("b580+bar=256MiB").unwrap();
    let card = tilewright_control::open(model.name(), &Default::default()).unwrap();
    let served = Served::for_users(vec![card], [1001], "").unwrap();
    make_two_thousand_queues(&served.device_of(1001));
}

fn make_two_thousand_queues(cards: &str) {
    alone(cards, || {
        let client = Client::on(0);
        let queues: Vec<_> = (0..1000).map(|_| client.queue()).collect();
        let lists: Vec<_> = (0..1000).map(|_| client.immediate_list()).collect();
        let (mut value, memory) = ([1.0_f32], client.device_memory(4));
        let (double, recorded) = (client.scale(memory, 2.0), client.regular_list());
        assert_eq!(launch(recorded, double), 0);
        ok!(zeCommandListClose(recorded));
        copy(lists[0], memory, &value, 4);
        for (&list, &queue) in lists.iter().zip(&queues).step_by(100) {
            assert_eq!(launch(list, double), 0);
            finish(list);
            ok!(zeCommandQueueExecuteCommandLists(
                queue, 1_u32, &recorded, NULL
            ));
            ok!(zeCommandQueueSynchronize(queue, FOREVER));
        }
        copy(lists[999], &mut value, memory, 4);
        finish(lists[999]);
        assert_eq!(value, [2.0_f32.powi(20)]);
    });
}

#[test]
fn a_list_offloads_a_large_copy_if_it_has_either_hint() {
    const BYTES: usize = 1 << 20;
    let copy_with_each_hint = || {
        let client = Client::on(0);
        let on_host = desc!(ze_host_mem_alloc_desc_t {});
        let from = make!(zeMemAllocHost(client.context, on_host, BYTES, 0_usize));
        let extension = desc!(zex_intel_queue_copy_operations_offload_hint_exp_desc_t {
            stype: ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES,
            copyOffloadEnabled: 1
        });
        for (flag, next) in [
            (ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT, std::ptr::null()),
            (0, std::ptr::from_ref(extension).cast()),
        ] {
            let desc = desc!(ze_command_queue_desc_t {
                pNext: next,
                flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER | flag
            });
            let list = make!(zeCommandListCreateImmediate(
                client.context,
                client.device,
                desc
            ));
            copy(list, client.device_memory(BYTES), from, BYTES);
            finish(list);
        }
    };
    if is_alone() {
        return copy_with_each_hint();
    }
    let model = Plugged::new("b580").unwrap();
    let card = tilewright_control::open(model.name(), &Default::default()).unwrap();
    let served = Served::for_users(vec![card], [1001], "").unwrap();
    let walkers = || model.card().counters().tiles[0].walkers;
    let before = walkers();
    alone(&served.device_of(1001), copy_with_each_hint);
    assert_eq!(walkers(), before, "a kernel did the copy");
}

#[test]
fn a_pools_next_event_has_nothing_of_the_last() {
    let client = Client::on(0);
    let (list, gate) = (client.immediate_list(), client.ordinary_event());
    let pool = make!(zeEventPoolCreate(
        client.context,
        desc!(ze_event_pool_desc_t {
            count: 1,
            flags: ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP
        }),
        0_u32,
        NULL
    ));
    let new_event = || make!(zeEventCreate(pool, desc!(ze_event_desc_t {})));

    let finished = new_event();
    ok!(zeCommandListAppendSignalEvent(list, finished));
    finish(list);
    ok!(zeEventDestroy(finished));
    let (pending, mut times) = (new_event(), [1_u64; 4]);
    assert_eq!(ze!(zeEventQueryStatus(pending)), ZE_RESULT_NOT_READY);
    ok!(zeEventHostSignal(pending));
    ok!(zeEventQueryKernelTimestamp(pending, &mut times));
    assert_eq!(times, [0; 4]);

    ok!(zeCommandListAppendBarrier(list, pending, 1_u32, &gate));
    ok!(zeEventDestroy(pending));
    let untouched = new_event();
    ok!(zeEventHostSignal(gate));
    finish(list);
    assert_eq!(ze!(zeEventQueryStatus(untouched)), ZE_RESULT_NOT_READY);
}

/// As SYCL's first adapter runs a graph again.
#[test]
fn a_barrier_comes_after_a_reset_that_was_executed_earlier() {
    let client = Client::on(0);
    let [gate, finished, passed] = [(); 3].map(|()| client.ordinary_event());
    let (lists, queue) = ([(); 2].map(|()| client.regular_list()), client.queue());
    ok!(zeCommandListAppendWaitOnEvents(lists[0], 1_u32, &gate));
    ok!(zeCommandListAppendEventReset(lists[1], finished));
    lists.iter().for_each(|&it| ok!(zeCommandListClose(it)));
    ok!(zeEventHostSignal(finished));
    ok!(zeCommandQueueExecuteCommandLists(
        queue, 2_u32, &lists, NULL
    ));
    ok!(zeCommandListAppendBarrier(
        client.immediate_list(),
        passed,
        1_u32,
        &finished
    ));
    let pass = || ze!(zeEventHostSynchronize(passed, 30_000_000_u64));
    assert_eq!(pass(), ZE_RESULT_NOT_READY);
    ok!(zeEventHostSignal(gate));
    ok!(zeCommandQueueSynchronize(queue, FOREVER));
    assert_eq!(pass(), ZE_RESULT_NOT_READY);
    ok!(zeEventHostSignal(finished));
    ok!(zeEventHostSynchronize(passed, FOREVER));
}
