//! One launch of a test kernel.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};

use crate::element::{Element, Random, Tolerance, Values};
use crate::hash;

/// A kernel, its geometry and its arguments.
#[derive(Debug)]
pub struct Case {
    /// The kernel's name.
    pub kernel: String,
    /// How many dimensions the launch names.
    pub dimensions: usize,
    /// Work-groups in each dimension.
    pub groups: [u32; 3],
    /// Work-items per group in each dimension.
    pub group_size: [u32; 3],
    /// The arguments, in order.
    pub arguments: Vec<Argument>,
}

/// A kernel argument.
#[derive(Debug)]
pub enum Argument {
    /// A pointer to global or constant memory.
    Buffer(Buffer),
    /// A pointer to this much local memory.
    Local(u32),
    /// A scalar, vector or structure.
    Value(Vec<u8>),
}

/// A buffer argument.
#[derive(Debug)]
pub struct Buffer {
    /// What it holds before the launch.
    pub initial: Vec<u8>,
    /// Whether it is compared after the launch.
    pub is_output: bool,
    element: Element,
    tolerance: Tolerance,
}

impl Buffer {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.initial.len()
    }
}

impl Case {
    pub(crate) fn parse(line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [kernel, groups, size, arguments @ ..] = &words[..] else {
            bail!("expected KERNEL groups=X[,Y[,Z]] size=X[,Y[,Z]] ARGUMENT...");
        };
        let (group_dimensions, groups) = extent(groups, "groups=")?;
        let (size_dimensions, group_size) = extent(size, "size=")?;
        let mut random = Random(hash(kernel));
        let arguments = arguments
            .iter()
            .map(|word| argument(word, &mut random).context(word.to_string()));
        let case = Self {
            kernel: kernel.to_string(),
            dimensions: group_dimensions.max(size_dimensions),
            groups,
            group_size,
            arguments: arguments.collect::<Result<_>>()?,
        };
        ensure!(
            case.outputs().next().is_some(),
            "a case needs an `out` or `inout` argument"
        );
        Ok(case)
    }

    /// The buffers that are compared after the launch.
    pub fn outputs(&self) -> impl Iterator<Item = &Buffer> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer(buffer) if buffer.is_output => Some(buffer),
            _ => None,
        })
    }

    /// Fails, listing the first differences, unless every output is within its tolerance.
    pub fn compare(&self, expected: &[Vec<u8>], actual: &[Vec<u8>]) -> Result<()> {
        const LISTED: usize = 6;
        let items = self.groups.iter().chain(&self.group_size).product::<u32>() as usize;
        let mut report = String::new();
        for (number, buffer) in self.outputs().enumerate() {
            let (Some(expected), Some(actual)) = (expected.get(number), actual.get(number)) else {
                bail!("output {number} is missing");
            };
            ensure!(
                expected.len() == actual.len(),
                "output {number} has {} bytes",
                actual.len()
            );
            let element = buffer.element;
            let pairs = element
                .split(expected)
                .zip(element.split(actual))
                .enumerate();
            let wrong: Vec<_> = pairs
                .filter(|&(_, (a, b))| !element.close(a, b, buffer.tolerance))
                .collect();
            // Most kernels write one row of results for each operation, so show one from each row.
            let mut shown = wrong.clone();
            shown.dedup_by_key(|(index, _)| *index / items);
            for &(index, (expected, actual)) in shown.iter().take(LISTED) {
                let (expected, actual) = (element.show(expected), element.show(actual));
                let (row, item) = (index / items, index % items);
                write!(
                    report,
                    "\n  output {number}[{index}] (row {row}, item {item}): {actual}, expected {expected}"
                )?;
            }
            if !wrong.is_empty() {
                write!(
                    report,
                    "\n  output {number}: {} wrong in {} rows",
                    wrong.len(),
                    shown.len()
                )?;
            }
        }
        ensure!(report.is_empty(), "wrong results:{report}");
        Ok(())
    }
}

fn extent(word: &str, prefix: &str) -> Result<(usize, [u32; 3])> {
    let list = word
        .strip_prefix(prefix)
        .with_context(|| format!("expected {prefix}"))?;
    let numbers = list
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<u32>, _>>()?;
    ensure!(numbers.len() <= 3, "there are at most three dimensions");
    Ok((
        numbers.len(),
        [0, 1, 2].map(|axis| numbers.get(axis).copied().unwrap_or(1)),
    ))
}

fn argument(word: &str, random: &mut Random) -> Result<Argument> {
    let (kind, rest) = word.split_once(':').context("expected KIND:...")?;
    match kind {
        "local" => return Ok(Argument::Local(rest.parse()?)),
        "in" | "out" | "inout" | "value" => {}
        _ => {
            let element = Element::named(kind)?;
            return Ok(Argument::Value(element.join([element.parse(rest)?])));
        }
    }
    let (rest, tolerance) = rest.split_once('~').unwrap_or((rest, "0"));
    let (rest, values) = rest
        .split_once('=')
        .unwrap_or((rest, if kind == "out" { "0" } else { "" }));
    let shape = rest.strip_suffix(']').and_then(|rest| rest.split_once('['));
    let (element, count) = shape.context("expected TYPE[COUNT]")?;
    let element = Element::named(element)?;
    let count = count
        .split('*')
        .map(str::parse::<usize>)
        .product::<Result<usize, _>>()?;
    let values = Values::parse(element, values)?;
    let initial = element.join((0..count).map(|_| element.draw(values, random)));
    Ok(match kind {
        "value" => Argument::Value(initial),
        _ => Argument::Buffer(Buffer {
            initial,
            is_output: kind != "in",
            element,
            tolerance: tolerance.parse()?,
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(output: &str, expected: f32, actual: f32) -> bool {
        let case = Case::parse(&format!("k groups=1 size=1 {output}")).unwrap();
        case.compare(
            &[expected.to_le_bytes().into()],
            &[actual.to_le_bytes().into()],
        )
        .is_ok()
    }

    #[test]
    fn tolerances_are_sharp() {
        let two_up = 1f32.next_up().next_up();
        assert!(accepts("out:f32[1]~2", 1.0, two_up));
        assert!(!accepts("out:f32[1]~1", 1.0, two_up));
        assert!(!accepts("out:f32[1]", 0.0, -0.0));
        assert!(!accepts("out:f32[1]~9", f32::MAX, f32::INFINITY));
        assert!(!accepts("out:f32[1]~9", 1.0, f32::NAN));
        assert!(!accepts("out:f32[1]~9", 1.0, -1.0));
        assert!(accepts("out:f32[1]", f32::NAN, -f32::NAN));
        assert!(accepts("out:f32[1]~0,0.01", 0.001, -0.001));
        assert!(!accepts("out:u32[1]~2", 1.0, two_up));
    }

    #[test]
    fn inputs_keep_to_their_range() {
        let case = Case::parse("k groups=1 size=1 inout:i8[2*100]=-2..3").unwrap();
        let mut seen: Vec<i8> = case
            .outputs()
            .next()
            .unwrap()
            .initial
            .iter()
            .map(|&byte| byte as i8)
            .collect();
        assert_eq!(seen.len(), 200);
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen, [-2, -1, 0, 1, 2]);
    }
}
