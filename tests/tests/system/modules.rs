//! Modules, arguments and group sizes, as `docs/modules.md` has them.

use tilewright_runtime::{Append, ErrorKind, Kernel, Order};
use tilewright_tests::{Outcome, assert_finishes, each_card, kind, run, zebins};

const PAYLOAD: [&[u8]; 3] = zebins!("kernels/payload");

#[test]
fn groups_of_any_shape_know_their_place() -> Outcome {
    let (groups, offset) = ([2, 1, 2], [7, 100, 3]);
    each_card(|rig| {
        let (mut kernel, mut list) = (rig.module(PAYLOAD)?.kernel("locate")?, rig.compute_list()?);
        kernel.set_global_offset(offset);
        let most = kernel.max_group_size();
        for size in [
            [1, 1, 1],
            [33, 1, 1],
            [8, 4, 3],
            [3, 5, 7],
            [1, 1, 65],
            [4, 3, 1],
            [1, most, 1],
        ] {
            let global: [u32; 3] = std::array::from_fn(|axis| groups[axis] * size[axis]);
            let places = rig.zeros(10 * global.iter().product::<u32>() as usize)?;
            kernel.set_group_size(size)?;
            kernel.set_buffer(0, &places)?;
            // SAFETY: there is a place for each work-item.
            unsafe { list.launch(&kernel, groups, Order::NONE)? };
            assert_finishes(&list);
            for (i, place) in (0..).zip(places.all().to_vec::<[u32; 10]>()?) {
                let id = [
                    i % global[0],
                    i / global[0] % global[1],
                    i / global[0] / global[1],
                ];
                let global_id = [0, 1, 2].map(|axis| id[axis] + offset[axis]);
                let local_id = [0, 1, 2].map(|axis| id[axis] % size[axis]);
                assert_eq!(
                    place[..],
                    [&global_id[..], &local_id, &global, &[3]].concat(),
                    "{size:?}"
                );
            }
        }
        Ok(())
    })
}

#[test]
fn illegal_group_sizes_are_refused_and_suggested_ones_are_not() -> Outcome {
    each_card(|rig| {
        let mut kernel = rig.module(PAYLOAD)?.kernel("locate")?;
        let most = kernel.max_group_size();
        // The hardware makes the local IDs of the first, and the payload has those of the second.
        for legal in [[4, 1, 1], [3, 1, 1]] {
            kernel.set_group_size(legal)?;
            for size in [
                [0, 0, 0],
                [1, 0, 1],
                [0, 5000, 1],
                [most + 1, 1, 1],
                [1 << 16, 1 << 16, 1],
            ] {
                assert_eq!(
                    kind(kernel.set_group_size(size)),
                    ErrorKind::InvalidGroupSize
                );
            }
            assert_eq!(kernel.group_size(), legal);
        }
        assert_eq!(kernel.suggest_group_size([1920, 1080, 1]), [192, 1, 1]);
        assert_eq!(kernel.suggest_group_size([1009, 6, 0]), [1, 6, 1]);

        kernel.set_group_size([64, 1, 1])?;
        kernel.set_buffer(0, &rig.zeros(1)?)?;
        // SAFETY: the launch is refused.
        let launched = unsafe {
            rig.compute_list()?
                .launch(&kernel, [1 << 26, 1, 1], Order::NONE)
        };
        assert_eq!(kind(launched), ErrorKind::Limit);
        Ok(())
    })
}

fn set_values(echo: &mut Kernel) -> Outcome {
    echo.set_value(1, -5_i8)?;
    echo.set_value(2, [0x7f_i64, -1 << 40, 9 << 32])?;
    echo.set_pointer(3, std::ptr::null::<u32>())?;
    Ok(echo.set_value(4, [-1, 0, 77, 0])?)
}

#[test]
fn values_structures_and_null_pointers_arrive() -> Outcome {
    each_card(|rig| {
        let (mut echo, out) = (
            rig.module(PAYLOAD)?.kernel("echo")?,
            rig.context.host_buffer(64)?,
        );
        echo.set_buffer(0, out.slice(8..)?)?;
        set_values(&mut echo)?;
        let mut list = rig.compute_list()?;
        run(&mut list, &echo, Order::NONE)?;
        assert_finishes(&list);
        assert_eq!(
            out.slice(8..)?.to_vec::<i64>()?,
            [-5, 0x7f, -1 << 40, 9, -1, 77, 1]
        );
        Ok(())
    })
}

#[test]
fn wrong_names_and_arguments_are_explained() -> Outcome {
    each_card(|rig| {
        let (module, mut list) = (rig.module(PAYLOAD)?, rig.compute_list()?);
        let unknown = module.kernel("Echo").unwrap_err();
        assert_eq!(unknown.kind(), ErrorKind::UnknownName);
        assert!(unknown.to_string().contains("count, locate, echo, greet"));

        let mut echo = module.kernel("echo")?;
        set_values(&mut echo)?;
        let foreign = rig.driver.context()?.host_buffer(64)?;
        for (result, text) in [
            (
                echo.set_value(1, 1_u32),
                "argument 1 (`char a`) of kernel `echo` takes 1 byte",
            ),
            (echo.set_value(4, [0_i32; 3]), "takes 16 bytes, not 12"),
            (echo.set_value(0, 1_u64), "takes a buffer, not a value"),
            (
                echo.set_local(1, 4),
                "takes a value, not a size of local memory",
            ),
            (echo.set_value(5, 1_u32), "has 5 arguments"),
            (echo.set_buffer(0, &foreign), "another context"),
            (
                run(&mut list, &echo, Order::NONE),
                "argument 0 (`long* out`) of kernel `echo` is not set",
            ),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidKernelArgument);
            assert!(error.to_string().contains(text), "{error}");
        }
        Ok(())
    })
}

#[test]
fn each_module_has_its_own_variables() -> Outcome {
    each_card(|rig| {
        let (modules, out) = ([rig.module(PAYLOAD)?, rig.module(PAYLOAD)?], rig.zeros(1)?);
        modules[1].write_variable("launches", &100_u32.to_le_bytes())?;
        let mut list = rig.compute_list()?;
        for (module, expected) in [(0, 46), (1, 106), (0, 47)] {
            let mut count = modules[module].kernel("count")?;
            count.set_buffer(0, &out)?;
            run(&mut list, &count, Order::NONE)?;
            assert_finishes(&list);
            assert_eq!(out.all().to_vec::<u32>()?, [expected]);
        }
        assert_eq!(modules[0].read_variable("launches")?, 42_u32.to_le_bytes());
        assert_eq!(modules[0].read_variable("zeroes")?, [0; 12]);
        assert_eq!(kind(modules[0].variable("missing")), ErrorKind::UnknownName);
        assert_eq!(
            kind(modules[0].write_variable("launches", &[1])),
            ErrorKind::InvalidArgument
        );
        Ok(())
    })
}

#[test]
fn new_code_in_the_place_of_old_and_other_register_modes_run_right() -> Outcome {
    each_card(|rig| {
        let (out, mut list) = (rig.zeros(2)?, rig.compute_list()?);
        let kernels = [
            (zebins!("kernels/root"), "no_barrier", [7, 7]),
            (zebins!("kernels/large_registers"), "number", [0, 1]),
        ];
        for (zebins, name, expected) in kernels.iter().cycle().take(4) {
            let mut kernel = rig.module(*zebins)?.kernel(name)?;
            kernel.set_group_size([2, 1, 1])?;
            kernel.set_buffer(0, &out)?;
            run(&mut list, &kernel, Order::NONE)?;
            drop(kernel);
            assert_finishes(&list);
            assert_eq!(out.all().to_vec::<u32>()?, expected);
        }
        Ok(())
    })
}

#[test]
fn printed_text_is_taken_once_and_in_order() -> Outcome {
    each_card(|rig| {
        let (module, mut list) = (rig.module(PAYLOAD)?, rig.compute_list()?);
        let mut greet = module.kernel("greet")?;
        for (number, real) in [(7, 1.5_f32), (-1, -0.25)] {
            greet.set_value(0, number)?;
            greet.set_value(1, real)?;
            run(&mut list, &greet, Order::NONE)?;
        }
        assert_finishes(&list);
        assert_eq!(
            module.take_printed()?,
            "hello +007 1.50 1,-2,3,7 0x700000000%\nhello -001 -0.25 1,-2,3,-1 0xffffffff00000000%\n"
        );
        assert_eq!(module.take_printed()?, "");
        Ok(())
    })
}
