//! Compares the command line's arguments with a kernel's parameters, before any data moves.

use anyhow::{Result, bail};
use tilewright_runtime::{Argument as Parameter, ArgumentKind, Kernel};

use crate::argument::{Argument, Spelling};

/// The error lists what the kernel takes.
pub fn check(name: &str, kernel: &Kernel, arguments: &[Argument]) -> Result<()> {
    let parameters = kernel.arguments();
    let misfit = parameters
        .iter()
        .zip(arguments)
        .position(|(parameter, argument)| !fits(parameter, argument));
    let problem = match (parameters.len(), arguments.len(), misfit) {
        (0, 1.., _) => bail!("kernel `{name}` takes no arguments"),
        (needed, given, _) if needed != given => {
            format!("wrong number of arguments: {given} given, {needed} needed")
        }
        (.., Some(index)) => format!("ARG {} is of the wrong type", index + 1),
        _ => return Ok(()),
    };
    let lines = parameters.iter().map(|parameter| {
        let declaration = format!("{} {}", parameter.type_name(), parameter.name());
        format!("\n  {}: {}", declaration.trim(), form(parameter))
    });
    bail!(
        "{problem}; kernel `{name}` takes:{}",
        lines.collect::<String>()
    )
}

fn fits(parameter: &Parameter, argument: &Argument) -> bool {
    match argument {
        Argument::In(_) | Argument::Out(..) | Argument::InOut(_) => {
            parameter.kind() == ArgumentKind::Pointer
        }
        Argument::Local(_) => parameter.kind() == ArgumentKind::Local,
        Argument::Value(bytes, spelling) => {
            let confused = matches!(
                (letter(parameter), spelling),
                (Some('f'), Spelling::Integer) | (Some('i' | 'u'), Spelling::Float)
            );
            parameter.kind() == ArgumentKind::Value && parameter.size() == bytes.len() && !confused
        }
    }
}

/// The first letter of a built-in scalar type's name on the command line.
fn letter(parameter: &Parameter) -> Option<char> {
    match parameter.type_name() {
        "char" | "short" | "int" | "long" => Some('i'),
        "uchar" | "ushort" | "uint" | "ulong" => Some('u'),
        "half" | "float" | "double" => Some('f'),
        _ => None,
    }
}

fn form(parameter: &Parameter) -> String {
    match (parameter.kind(), letter(parameter)) {
        (ArgumentKind::Pointer, _) => "in:FILE, out:FILE:BYTES or inout:FILE".into(),
        (ArgumentKind::Local, _) => "local:BYTES".into(),
        (ArgumentKind::Value, Some(letter)) => format!("{letter}{}:N", 8 * parameter.size()),
        (ArgumentKind::Value, None) => {
            format!("a number or bytes:HEX, {} bytes long", parameter.size())
        }
        _ => "something that the command cannot give".into(),
    }
}
