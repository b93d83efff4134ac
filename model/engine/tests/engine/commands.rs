//! The command streamer's own commands.

use tilewright_model_engine::*;

use crate::encode::*;
use crate::rig::*;

#[test]
fn stores_and_interrupts_work_on_every_engine_of_every_card() {
    for generation in GENERATIONS {
        let mut rig = Rig::new(generation);
        for (index, engine) in (0..).zip([RCS, BCS, CCS]) {
            let at = DATA + index * 16;
            let copy = [vec![0x1700_0003], split(at + 4).into(), split(at).into()].concat();
            rig.finish(engine, &[store(at, 0xc0ffee), copy, vec![USER_INTERRUPT]]);
            assert_eq!(rig.read64(at), 0xc0ffee_00c0ffee);
        }
        assert_eq!(
            rig.board.interrupts,
            [RCS, BCS, CCS].map(|engine| (engine, interrupt::USER))
        );
    }
}

#[test]
fn a_conditional_end_leaves_a_loop() {
    let mut rig = Rig::bmg();
    let while_not_five = [vec![0x1b20_5002, 5], split(DATA).into()].concat();
    // As in IGT, the jump does not set the PPGTT bit.
    let mut back = jump(rig.next_batch());
    back[0] &= !0x100;
    rig.finish(BCS, &[atomic(5, DATA, [0, 0]), while_not_five, back]);
    assert_eq!(rig.read(DATA), 5);
}

#[test]
fn the_alu_computes_in_64_bits() {
    let (a, b) = (0x8000_0001_ffff_fff0_u64, 0x20_u64);
    let cases = [
        (0x100, 0x31, a + b),
        (0x101, 0x31, a - b),
        (0x101, 0x33, 0),
        (0x102, 0x31, a & b),
        (0x102, 0x32, 0),
        (0x103, 0x31, a | b),
        (0x104, 0x31, a ^ b),
        (0x105, 0x31, a << 32),
        (0x106, 0x31, a >> 32),
        (0x107, 0x31, 0xffff_ffff_8000_0001),
    ];
    for (opcode, result, expected) in cases {
        let mut rig = Rig::bmg();
        rig.write64(DATA, a);
        rig.finish(
            CCS,
            &[
                load_mem(GPR0, DATA),
                load_mem(GPR0 + 4, DATA + 4),
                load_imm(GPR0 + 8, b as u32),
                load_imm(GPR0 + 24, DATA as u32 + 8),
                math(&[
                    [0x080, 0x20, 0],
                    [0x080, 0x21, 1],
                    [opcode, 0, 0],
                    [0x180, 2, result],
                    [0x181, 3, 2],
                ]),
            ],
        );
        assert_eq!(rig.read64(DATA + 8), expected, "opcode {opcode:#x}");
    }
}

#[test]
fn a_borrow_predicates_a_jump() {
    for (value, expected) in [(4, 1), (5, 2), (6, 2)] {
        let mut rig = Rig::bmg();
        let less = rig.batch(&[store(DATA, 1)]);
        rig.finish(
            CCS,
            &[
                load_imm(GPR0, value),
                load_imm(GPR0 + 8, 5),
                math(&[
                    [0x080, 0x20, 0],
                    [0x080, 0x21, 1],
                    [0x101, 0, 0],
                    [0x180, 7, 0x33],
                ]),
                vec![0x150c_0001, GPR0 + 56, 0x3bc],
                vec![0x0080_0001],
                with(1 << 15, jump(less)),
                store(DATA + 4, 9),
                vec![0x0080_0000],
                store(DATA, 2),
            ],
        );
        assert_eq!(rig.read64(DATA), expected);
    }
}

#[test]
fn atomics_change_memory_and_return_the_old_value() {
    let old = 0x1_ffff_fffe_u64;
    let cases = [
        (0x05, [0, 0], 0x1_ffff_ffff),
        (0x07, [3, 0], 0x1_0000_0001),
        (0x27, [3, 0], 0x2_0000_0001),
        (0x0a, [3, 0], 0x1_0000_0003),
        (0x0c, [3, 0], old),
        (0x24, [7 << 32, 0], 7 << 32),
        (0x2e, [old, 9], 9),
        (0x2e, [1, 9], old),
    ];
    for (opcode, operands, expected) in cases {
        let mut rig = Rig::bmg();
        rig.write64(DATA, old);
        rig.finish(
            BCS,
            &[
                with(1 << 16, atomic(opcode, DATA, operands)),
                store_register(GPR0 + 32, DATA + 8),
            ],
        );
        assert_eq!(
            (rig.read64(DATA), rig.read(DATA + 8)),
            (expected, old as u32),
            "opcode {opcode:#x}"
        );
    }
}

#[test]
fn semaphores_compare_memory_or_a_register_with_data_or_a_register() {
    let mut rig = Rig::bmg();
    let commands = [
        load_imm(GPR0, 3),
        with(1 << 16, wait(0x2600, 3)),
        with(1 << 17, wait(DATA, 0)),
        store(DATA + 4, 1),
    ];
    assert_eq!(rig.submit(CCS, &commands), BLOCKED);
    rig.write(DATA, &[2]);
    assert_eq!(rig.settle(CCS), BLOCKED);
    rig.write(DATA, &[3]);
    assert_eq!((rig.settle(CCS), rig.read(DATA + 4)), (DONE, 1));
    assert_eq!(rig.engines.counters().semaphore_waits, 1);
}

#[test]
fn partitioned_stores_move_by_the_partition_stride() {
    let mut rig = Rig::new(Generation::Pvc);
    rig.finish(
        CCS,
        &[
            load_imm(0x21c, 1),
            load_imm(0x3b4, 8),
            with(1 << 11, store(DATA, 5)),
        ],
    );
    assert_eq!((rig.read(DATA), rig.read(DATA + 8)), (0, 5));
}

#[test]
fn timestamps_follow_the_card_s_clock() {
    let mut rig = Rig::bmg();
    rig.board.now = 1_000_000_000;
    rig.finish(
        BCS,
        &[store_register(0x358, DATA), flush_dw(3 << 14, DATA + 8, 0)],
    );
    for stamp in [rig.read(DATA), rig.read(DATA + 8)] {
        assert!((19_200_000..19_200_100).contains(&stamp), "{stamp}");
    }
}

#[test]
fn unknown_commands_are_named_errors() {
    let mut rig = Rig::bmg();
    assert_eq!(rig.submit(CCS, &[vec![0xdead_beef]]), Status::Hung);
    rig.expect(Mistake::IllegalCommand, "0xdeadbeef");
    assert_eq!(rig.submit(RCS, &[vec![0x7b00_0005; 7]]), Status::Hung);
    rig.expect(Mistake::NotImplemented, "3D pipeline");
}

#[test]
fn random_batches_never_panic() {
    use rand::{Rng, SeedableRng};
    let mut rng = rand::rngs::SmallRng::seed_from_u64(3);
    for round in 0..600 {
        let mut rig = Rig::new(GENERATIONS[round % 3]);
        let mut commands = [
            rig.compute_state(),
            rig.meet(2, 2, DATA, 0).signal(DATA + 8, 1).dw,
            stall(),
            mem_copy(DATA, HOST, 100),
            mem_set(DATA, 100, 1),
            flush_dw(WRITE_IMMEDIATE, DATA, 1),
            atomic(7, DATA, [1, 1]),
            math(&[[0x080, 0x20, 0], [0x105, 0, 0]]),
            load_mem(GPR0, DATA),
            wait(DATA, 0),
            jump(DATA),
        ];
        let (engine, range) = if round % 2 == 0 {
            (CCS, 0..3)
        } else {
            (BCS, 3..11)
        };
        for _ in 0..3 {
            let command = &mut commands[rng.random_range(range.clone())];
            let index = rng.random_range(0..command.len());
            command[index] ^= if rng.random() {
                1 << rng.random_range(0..32)
            } else {
                !command[index]
            };
        }
        let batch = rig.batch(&commands[range]);
        let context = rig.context(engine);
        rig.append(context, &[jump(batch)]);
        rig.load(context);
        let status = rig.engines.run(&mut rig.board, engine, 200_000);
        assert!(status != Status::Hung || !rig.board.violations.is_empty());
        rig.board.violations.clear();
    }
}
