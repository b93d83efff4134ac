//! Xe2 programs from `tests/programs`, for what the compiler does not emit.

use tilewright_model_eu::{Cause, Dispatch, Eu, Generation, StateBases, Status, WorkGroup};

use crate::rig::Ram;
use crate::words;

const OUTPUT_BYTES: usize = 1024;

/// Runs a thread for each of `inputs`, which goes in r2, and returns the output. r1 holds its
/// address, and binding table entry 0 shows it as 10 × 3 bytes with a pitch of 16.
fn try_run(code: &[u8], dispatch_mask: u32, inputs: &[[u32; 16]]) -> Result<Vec<u8>, Cause> {
    let mut ram = Ram::new();
    let output = ram.reserve(OUTPUT_BYTES);
    let surface = [
        1 << 29 | 0x140 << 18,
        0,
        2 << 16 | 9,
        15,
        0,
        0,
        0,
        0,
        output as u32,
        (output >> 32) as u32,
    ];
    let dispatch = Dispatch {
        grf_count: 128,
        slm_bytes: 1024,
        barriers: 2,
        bases: StateBases {
            instruction: ram.add(code),
            surface: ram.add(surface.map(u32::to_le_bytes).as_flattened()),
            binding_table: ram.reserve(4),
            ..Default::default()
        },
        ..Default::default()
    };
    let mut group = WorkGroup::new(Generation::Xe2, &dispatch);
    for (slot, input) in (0..).zip(inputs) {
        let registers = group.add_thread(dispatch_mask, slot);
        registers[64..72].copy_from_slice(&output.to_le_bytes());
        registers[128..192].copy_from_slice(input.map(u32::to_le_bytes).as_flattened());
    }
    let progress = Eu::new(Generation::Xe2)
        .run(&mut group, &mut ram, 10_000)
        .map_err(|error| error.cause)?;
    assert_eq!(progress.status, Status::Ended);
    Ok(ram.bytes(output, OUTPUT_BYTES).to_vec())
}

fn run(code: &[u8], dispatch_mask: u32, inputs: &[[u32; 16]]) -> Vec<u8> {
    try_run(code, dispatch_mask, inputs).unwrap()
}

#[test]
fn malformed_messages_break_named_rules() {
    let (barrier, atomic, block, no_data) = (0, 1, 2, 3);
    let cases = [
        (barrier, 0x0101_0000, None),
        (barrier, 0x0202_0000, Some("barrier-count")),
        (barrier, 0x0100_0000, Some("barrier-count")),
        (atomic, 4, None),
        (atomic, 2, Some("misaligned-access")),
        (block, 4, None),
        (block, 2, Some("misaligned-access")),
        (no_data, 0, Some("message-payload")),
    ];
    for (message, argument, expected) in cases {
        let mut input = [0; 16];
        input[..2].copy_from_slice(&[message, argument]);
        let broken = match try_run(include_bytes!("../programs/bad_messages.bin"), 1, &[input]) {
            Ok(_) => None,
            Err(Cause::Violation { rule, .. }) => Some(rule),
            Err(other) => panic!("{other}"),
        };
        assert_eq!(broken, expected, "message {message}, {argument:#x}");
    }
}

#[test]
fn structured_branches_diverge_and_leave_dead_channels_dirty() {
    let counts = std::array::from_fn(|channel| channel as u32 + 1);
    let output = run(
        include_bytes!("../programs/structured.bin"),
        0x7FFF,
        &[counts],
    );
    let mut expected = counts.map(|n| {
        let terms = (1..=n.min(11)).filter(|&term| term != 3);
        1000 + terms.map(|term| term << ((term + n) % 2)).sum::<u32>()
    });
    expected[15] = 0xCDCD_CDCD;
    assert_eq!(words(&output)[..16], expected);
}

#[test]
fn seldom_used_instructions() {
    let inputs = [
        0,
        1,
        6,
        9,
        10,
        0x2000,
        0x3FE0,
        0x007F_FFFF,
        0x3F00_0000,
        0x4000_0000,
        0x7F80_0000,
        0x7FFF_FFFC,
        0x8000_0000,
        0x8000_0001,
        0xDEAD_BEEF,
        0xFFFF_FFFF,
    ];
    let rows: [fn(u32) -> u32; 12] = [
        |x| x >> 5 & 0x1FF,
        |x| ((x << 18) as i32 >> 23) as u32,
        |x| (x & 0x1FF) << 5 | 9,
        |x| match x as i32 {
            0 | -1 => u32::MAX,
            1.. => x.leading_zeros(),
            _ => x.leading_ones(),
        },
        |x| if x == 0 { u32::MAX } else { x.trailing_zeros() },
        |x| ((i64::from(x as i32) + (1 << 31)) / 2) as u32,
        |x| if (x as i32) < 0 { 9 } else { 5 },
        |x| (i64::from(x as i32) - 7).max(0) as u32,
        |x| u32::from(x > 9),
        |x| {
            if 2 * u64::from(x) + 9 > u32::MAX.into() {
                9
            } else {
                0
            }
        },
        |x| {
            if f32::from_bits(x).is_subnormal() {
                x & 1 << 31
            } else {
                x
            }
        },
        |x| {
            if (0x0080_0000..=0x7F80_0000).contains(&x) {
                x.min(1_f32.to_bits())
            } else {
                0
            }
        },
    ];
    let output = words(&run(
        include_bytes!("../programs/bits.bin"),
        0xFFFF,
        &[inputs],
    ));
    for (index, (row, expected)) in output.chunks(16).zip(rows).enumerate() {
        assert_eq!(row, inputs.map(expected), "r{}", 10 + index);
    }
}

#[test]
fn wide_saturation_is_exact_or_refused() {
    let code = include_bytes!("../programs/saturation.bin");
    let mut input = [0; 16];
    input[2..4].copy_from_slice(&[u32::MAX - 1, i32::MAX as u32]);
    let output = run(code, 1, &[input]);
    let results = output.as_chunks().0[..3].iter().copied();
    assert_eq!(
        results.map(u64::from_le_bytes).collect::<Vec<_>>(),
        [i64::MAX as u64, (1 << 63) + 3, u64::MAX]
    );
    for instruction in 1..=3 {
        input[0] = instruction;
        let refusal = try_run(code, 1, &[input]).unwrap_err();
        assert!(matches!(refusal, Cause::Unimplemented(_)), "{refusal}");
        assert!(refusal.to_string().contains("saturation"), "{refusal}");
    }
}

#[test]
fn a_consumer_waits_at_a_named_barrier_for_its_producer() {
    let output = run(
        include_bytes!("../programs/named_barrier.bin"),
        1,
        &[[0; 16], [1; 16]],
    );
    assert_eq!(words(&output)[0], 42);
}

#[test]
fn a_block_store_is_clipped_to_its_surface() {
    let mut input = [0; 16];
    input[..4].copy_from_slice(&words(b"abcdefghijklmnop"));
    let output = run(
        include_bytes!("../programs/fill_block.bin"),
        0xFFFF,
        &[input],
    );
    let mut expected = [0; OUTPUT_BYTES];
    expected[19..26].copy_from_slice(b"abcdefg");
    expected[35..42].copy_from_slice(b"ijklmno");
    assert_eq!(output, expected);
}
