//! What shapes of work cost the card, by the model's counts and clock.

mod launches;
mod program;
mod rows;
mod stores;

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::workspace;
use program::{Card, Rounds};
use rows::{Column, rows};

const CARDS: [Card; 3] = [
    Card {
        name: "b580",
        family: "bmg",
        first_release_reads: 22.5,
    },
    Card {
        name: "a770",
        family: "dg2",
        first_release_reads: 24.0,
    },
    Card {
        name: "max1550",
        family: "pvc",
        first_release_reads: 22.3,
    },
];

/// Runs the shapes on our `library`, and on Intel's runtime if asked, and prints the table.
pub fn run(library: &Path, cards: &[&str], with_intel: bool) -> Result<()> {
    fs::create_dir_all(workspace::target().join("lab"))?;
    let rows = rows();
    let mut shapes = Vec::new();
    for row in &rows {
        if !shapes.contains(&row.shape) {
            shapes.push(row.shape);
        }
    }
    let mut columns = Vec::new();
    for card in CARDS.iter().filter(|card| cards.contains(&card.name)) {
        eprintln!("{}: counting what the shapes cost the card", card.name);
        let intel = with_intel.then(|| program::on_intel(card, &shapes));
        columns.push(Column {
            card,
            intel: intel.transpose()?,
            ours: program::on_tilewright(library, card, &shapes)?,
        });
    }

    let cells: Vec<(String, &Rounds)> = (columns.iter())
        .flat_map(|column| {
            let intel = column.intel.iter().map(|rounds| ("Intel's".into(), rounds));
            std::iter::once((format!("`{}`", column.card.name), &column.ours)).chain(intel)
        })
        .collect();
    let titles: Vec<&str> = cells.iter().map(|(title, _)| title.as_str()).collect();
    println!(
        "\n| By the model's counts and clock | {} | Target |",
        titles.join(" | ")
    );
    println!("|---|{}---|", "--:|".repeat(cells.len()));
    for row in &rows {
        let figures: Vec<String> = cells.iter().map(|(_, rounds)| row.cell(rounds)).collect();
        println!(
            "| {} | {} | {} |",
            row.name,
            figures.join(" | "),
            row.judge(&columns)
        );
    }
    Ok(())
}
