//! Changing recorded launches: rules E32 to E34.

use tilewright_runtime::{Append, Buffer, ErrorKind, Kernel, ListOptions, Order};
use tilewright_tests::*;

const PRINT: [&[u8]; 3] = zebins!("kernels/print");
const MEMORY: [&[u8]; 3] = zebins!("kernels/memory");
const LARGE_REGISTERS: [&[u8]; 3] = zebins!("kernels/large_registers");
const ROOT: [&[u8]; 3] = zebins!("kernels/root");
const PRIVATE: [&[u8]; 3] = zebins!("../../kernels/private");

fn words(buffer: &Buffer) -> Outcome<Vec<u32>> {
    Ok(buffer.all().to_vec()?)
}

#[test]
fn e32_e33_each_execution_runs_the_launches_as_they_were_when_it_was_appended() -> Outcome {
    each_card(|rig| {
        let (counts, total) = (rig.zeros(1024)?, rig.zeros(1)?);
        let (mut changing, fixed) = (
            rig.probe("increment", &counts)?,
            rig.probe("increment", &total)?,
        );
        let mut recorder = rig.recorder(ListOptions::compute())?;
        run(&mut recorder, &fixed, Order::NONE)?;
        // SAFETY: each launch below stays within the 1,024 counts.
        let launch = unsafe { recorder.launch_mutable(&changing, [1; 3], &[], Order::NONE) }?;
        run(&mut recorder, &fixed, Order::NONE)?;
        let recording = recorder.finish()?;

        let mut lists = [rig.list_with_own_ring()?, rig.list_with_own_ring()?];
        let gate = rig.block(&mut lists[0])?;
        lists[0].execute(&recording, Order::NONE)?;
        let mut expected = vec![0; 1024];
        expected[0] = 1;
        // These have one group, several and none, so a root device's second tile comes and goes.
        let shapes = [
            (0, 7, 5, 3),
            (16, 1, 1, 0),
            (0, 3, 0, 0),
            (4, 500, 2, 9),
            (0, 1, 1, 0),
        ];
        for (round, (start, size, groups, offset)) in shapes.into_iter().enumerate() {
            changing.set_buffer(0, counts.slice(4 * start..)?)?;
            changing.set_group_size([size, 1, 1])?;
            changing.set_global_offset([offset, 0, 0]);
            // SAFETY: as above.
            unsafe { recording.update(&[(launch, &changing, [groups, 1, 1])]) }?;
            // The second execution has no change to make.
            (lists.iter_mut()).try_for_each(|list| list.execute(&recording, Order::NONE))?;
            lists.rotate_left(round % 2);
            let touched = &mut expected[start as usize + offset as usize..];
            (touched.iter_mut().take((size * groups) as usize)).for_each(|count| *count += 2);
        }
        drop(recording);
        gate.host_signal()?;
        lists.iter().for_each(assert_finishes);
        assert_eq!(words(&counts)?, expected);
        assert_eq!(first_word(&total)?, 2 * 11);
        Ok(())
    })
}

#[test]
fn e32_another_kernel_leaves_the_engine_as_its_neighbours_need_it() -> Outcome {
    each_card(|rig| {
        let (input, mut list) = (rig.zeros(256)?, rig.compute_list()?);
        input.all().write(&(0..256).collect::<Vec<u32>>()[..])?;
        let (output, neighbours) = (rig.zeros(64)?, rig.zeros(64)?);
        let mut spill = rig.module(PRIVATE)?.kernel("spill")?;
        spill.set_buffer(0, &input)?;
        spill.set_buffer(1, &output)?;
        spill.set_value(2, 1_u32)?;
        let mut large = rig.module(LARGE_REGISTERS)?.kernel("number")?;
        large.set_buffer(0, &output)?;
        let mut private = rig.module(MEMORY)?.kernel("keep_2k")?;
        private.set_buffer(0, &output)?;
        private.set_value(1, 5_u32)?;
        private.set_value(2, 3_u32)?;
        let mut kernels = [rig.probe("number", &output)?, spill, large, private];
        let mut results = Vec::new();
        for kernel in &mut kernels {
            kernel.set_group_size([32, 1, 1])?;
            list.fill(output.all(), &[0], Order::NONE)?;
            // SAFETY: each kernel writes one word for each of 64 work-items.
            unsafe { list.launch(kernel, [2, 1, 1], Order::NONE) }?;
            assert_finishes(&list);
            results.push(words(&output)?);
        }

        for first in 0..3 {
            let mut neighbour = kernels[first].clone();
            neighbour.set_buffer(usize::from(first == 1), &neighbours)?;
            let others: Vec<&Kernel> = kernels[..3 + usize::from(first == 0)].iter().collect();
            let mut recorder = rig.recorder(ListOptions::compute())?;
            recorder.fill(output.all(), &[0], Order::NONE)?;
            recorder.fill(neighbours.all(), &[0], Order::NONE)?;
            // SAFETY: as above.
            let launch = unsafe {
                let launch =
                    recorder.launch_mutable(&kernels[first], [2, 1, 1], &others, Order::NONE);
                recorder.launch(&neighbour, [2, 1, 1], Order::NONE)?;
                launch?
            };
            let recording = recorder.finish()?;
            for (kernel, result) in others.iter().zip(&results) {
                // SAFETY: as above.
                unsafe { recording.update(&[(launch, kernel, [2, 1, 1])]) }?;
                list.execute(&recording, Order::NONE)?;
                assert_finishes(&list);
                assert_eq!(&words(&output)?, result, "{kernel:?}");
                assert_eq!(words(&neighbours)?, results[first], "after {kernel:?}");
            }
        }
        Ok(())
    })
}

#[test]
fn e32_root_groups_and_kernels_that_print_change_too() -> Outcome {
    each_card(|rig| {
        let (module, numbers) = (rig.module(PRINT)?, rig.zeros(4)?);
        let (mut line, mut root) = (
            module.kernel("line")?,
            rig.module(ROOT)?.kernel("no_barrier")?,
        );
        line.set_value(0, 1_u32)?;
        root.set_buffer(0, &numbers)?;
        let mut recorder = rig.recorder(ListOptions::compute())?;
        // SAFETY: one kernel only prints, and the other writes at most three of four words.
        unsafe {
            let printing = recorder.launch_mutable(&line, [1; 3], &[], Order::NONE)?;
            let cooperative = recorder.launch_cooperative_mutable(&root, [1; 3], Order::NONE)?;
            let (recording, mut list) = (recorder.finish()?, rig.compute_list()?);
            list.execute(&recording, Order::NONE)?;
            line.set_value(0, 2_u32)?;
            root.set_group_size([3, 1, 1])?;
            recording.update(&[(printing, &line, [1; 3]), (cooperative, &root, [1; 3])])?;
            list.execute(&recording, Order::NONE)?;
            assert_finishes(&list);
        }
        assert_eq!(module.take_printed()?, "1.0\n2.0\n");
        assert_eq!(words(&numbers)?, [7, 7, 7, 0]);
        Ok(())
    })
}

#[test]
fn e34_a_refused_update_changes_nothing() -> Outcome {
    let rig = &Rig::new("b580")?;
    let counts = rig.zeros(2)?;
    let (increment, print) = (rig.probe("increment", &counts)?, rig.module(PRINT)?);
    let record = || -> Outcome<_> {
        let mut recorder = rig.recorder(ListOptions::compute())?;
        // SAFETY: no launch here has more than two work-items.
        let launch = unsafe { recorder.launch_mutable(&increment, [1; 3], &[], Order::NONE) }?;
        Ok((recorder.finish()?, launch))
    };
    let ((recording, launch), (_, foreign)) = (record()?, record()?);
    for (launch_to_change, kernel, expected) in [
        (foreign, &increment, ErrorKind::InvalidArgument),
        (
            launch,
            &print.kernel("micro_in_format")?,
            ErrorKind::InvalidArgument,
        ),
        (
            launch,
            &print.kernel("line")?,
            ErrorKind::InvalidKernelArgument,
        ),
    ] {
        let changes = [
            (launch, &increment, [2, 1, 1]),
            (launch_to_change, kernel, [1; 3]),
        ];
        // SAFETY: as above.
        assert_eq!(kind(unsafe { recording.update(&changes) }), expected);
    }
    let mut list = rig.compute_list()?;
    list.execute(&recording, Order::NONE)?;
    assert_finishes(&list);
    assert_eq!(words(&counts)?, [1, 0]);
    Ok(())
}

#[test]
fn e33_a_replaced_buffer_stays_for_earlier_executions_and_no_longer() -> Outcome {
    let rig = &Rig::new("b580")?;
    let (small, mut list) = (rig.zeros(1)?, rig.compute_list()?);
    let free = || rig.context.free_memory(&rig.device);
    let large = rig.context.device_buffer(&rig.device, 512 << 20)?;
    let mut kernel = rig.probe("increment", &large)?;
    let mut recorder = rig.recorder(ListOptions::compute())?;
    // SAFETY: one work-item touches the first word.
    let launch = unsafe { recorder.launch_mutable(&kernel, [1; 3], &[], Order::NONE) }?;
    let recording = recorder.finish()?;
    let gate = rig.block(&mut list)?;
    list.execute(&recording, Order::NONE)?;
    kernel.set_buffer(0, &small)?;
    // SAFETY: as above.
    unsafe { recording.update(&[(launch, &kernel, [1; 3])]) }?;
    let before = free()?;
    drop(large);
    assert!(free()? < before + (256 << 20));
    gate.host_signal()?;
    assert_finishes(&list);
    assert!(eventually(|| Ok(free()? > before + (256 << 20)))?);
    Ok(())
}

#[test]
fn an_update_crosses_pcie_once_at_a_cost_that_ignores_the_other_launches() -> Outcome {
    const LAUNCHES: u32 = 200;
    let rig = &Rig::new("b580")?;
    let (counts, mut list) = (rig.zeros(2)?, rig.compute_list()?);
    let increment = rig.probe("increment", &counts)?;
    let mut recorder = rig.recorder(ListOptions::compute())?;
    // SAFETY: no launch here has more than two work-items.
    let record = |_| unsafe { recorder.launch_mutable(&increment, [1; 3], &[], Order::NONE) };
    let launches = (0..LAUNCHES).map(record).collect::<Result<Vec<_>, _>>()?;
    let recording = recorder.finish()?;
    let reads = || -> u64 {
        let tiles = rig.model().counters().tiles.into_iter();
        tiles.map(|it| it.pcie_reads + it.payload_reads).sum()
    };
    let mut lines_read = || -> Outcome<u64> {
        let before = reads();
        list.execute(&recording, Order::NONE)?;
        assert_finishes(&list);
        Ok(reads() - before)
    };
    let first = lines_read()?;
    // SAFETY: as above.
    unsafe { recording.update(&[(launches[100], &increment, [2, 1, 1])]) }?;
    let (updated, later) = (lines_read()?, lines_read()?);
    println!("{first} lines at first, {updated} with the update, and then {later}");
    assert!(first > LAUNCHES.into() && updated.max(later) < (LAUNCHES / 2).into());
    assert_eq!(words(&counts)?, [3 * LAUNCHES, 2]);
    Ok(())
}
