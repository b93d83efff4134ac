//! Prints a file of raw EU code: `disassemble bmg|pvc|dg2 FILE`.

use std::error::Error;

use tilewright_model_isa::{Isa, decode};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (isa, path) = match arguments.as_slice() {
        [name, path] if name == "bmg" => (Isa::Xe2, path),
        [name, path] if name == "pvc" => (Isa::XeHpc, path),
        [name, path] if name == "dg2" => (Isa::XeHpg, path),
        _ => return Err("usage: disassemble bmg|pvc|dg2 FILE".into()),
    };
    let code = std::fs::read(path)?;
    let mut offset = 0;
    while offset < code.len() {
        let instruction = decode(isa, &code[offset..])?;
        println!("{offset:#06x}  {instruction}");
        offset += usize::from(instruction.length);
    }
    Ok(())
}
