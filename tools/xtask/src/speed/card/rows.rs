//! The rows of the card's table, and their targets.

use super::launches::{Launch, Round, median};
use super::program::{Card, Rounds, Shape, VRAM_RING};
use crate::speed::verdict;

const ONE_LIST: Shape = Shape("counter", 200);
const DEPENDENT: Shape = Shape("dependent", 200);
const INDEPENDENT: Shape = Shape("independent", 200);
/// These two last several timeslices.
const ALONE: Shape = Shape("counter", 1000);
const BESIDE_WAITS: Shape = Shape("beside-waits", 1000);
const OUT_OF_ORDER: Shape = Shape("out-of-order", 200);
const COOPERATIVE: Shape = Shape("cooperative", 1000);
const WAVES: Shape = Shape("waves", 1000);
const REPLAY: Shape = Shape("replay", 200);
const EVENTS: [(&str, Shape); 5] = [
    ("No event", Shape("no-event", 200)),
    ("Counter-based event", ONE_LIST),
    ("Counter-based event, timed", Shape("counter-timed", 200)),
    ("Pool event", Shape("pool", 200)),
    ("Pool event, timed", Shape("pool-timed", 200)),
];

/// What a row shows of a round.
#[derive(Clone, Copy)]
enum Figure {
    Total(fn(&Launch) -> f64),
    PerLaunch(fn(&Launch) -> f64),
    Microseconds,
    /// Its time over that of another shape.
    TimesAsLongAs(Shape),
    Pauses,
    Stores,
}

#[derive(Clone, Copy)]
enum Target {
    /// The row explains another.
    None,
    AtMost(f64),
    AtLeast(f64),
    NoMoreThanIntel,
    HalfOfFirstRelease,
}

pub struct Row {
    pub name: String,
    pub shape: Shape,
    figure: Figure,
    target: Target,
}

pub fn rows() -> Vec<Row> {
    use Figure::{Microseconds, Pauses, PerLaunch, Stores, TimesAsLongAs, Total};
    use Target::{AtLeast, AtMost, HalfOfFirstRelease, NoMoreThanIntel};

    let mut rows = Vec::new();
    let mut row = |subject: &str, what: &str, shape, figure, target| {
        rows.push(Row {
            name: format!("{subject}: {what}"),
            shape,
            figure,
            target,
        });
    };
    row(
        "One list",
        "µs a launch",
        ONE_LIST,
        Microseconds,
        Target::None,
    );
    for (lists, shape) in [
        ("Four lists, dependent", DEPENDENT),
        ("Four lists, independent", INDEPENDENT),
    ] {
        let switches = Total(|launch| launch.context_switches);
        row(lists, "context switches", shape, switches, AtMost(0.0));
        row(
            lists,
            "times one list",
            shape,
            TimesAsLongAs(ONE_LIST),
            AtMost(1.25),
        );
    }
    let beside = "Beside three waiting lists";
    row(
        beside,
        "times alone",
        BESIDE_WAITS,
        TimesAsLongAs(ALONE),
        AtMost(1.1),
    );
    let overlaps = PerLaunch(|launch| launch.overlapped_walkers);
    row(
        "Out-of-order list",
        "share that overlap",
        OUT_OF_ORDER,
        overlaps,
        AtLeast(0.5),
    );
    for (event, shape) in EVENTS {
        row(
            event,
            "stalls",
            shape,
            PerLaunch(|launch| launch.stalls),
            NoMoreThanIntel,
        );
        row(
            event,
            "fences",
            shape,
            PerLaunch(|launch| launch.fences),
            NoMoreThanIntel,
        );
    }
    let cooperative = "1,000 cooperative launches";
    row(cooperative, "pauses", COOPERATIVE, Pauses, AtMost(0.0));
    row(
        cooperative,
        "µs a launch",
        COOPERATIVE,
        Microseconds,
        Target::None,
    );
    let waves = "1,000 waves of a reservation set";
    row(waves, "pauses", WAVES, Pauses, AtMost(0.0));
    row(waves, "µs a wave", WAVES, Microseconds, Target::None);
    for (work, shape, target) in [
        ("Replay", REPLAY, AtMost(0.0)),
        ("Backlog", ALONE, HalfOfFirstRelease),
        ("Ring in VRAM", VRAM_RING, AtMost(0.0)),
    ] {
        let reads = PerLaunch(|launch| launch.pcie_reads + launch.payload_reads);
        row(work, "reads across PCIe", shape, reads, target);
        let payload = PerLaunch(|launch| launch.payload_reads);
        row(work, "of which payload", shape, payload, Target::None);
    }
    row(
        "Ring in VRAM",
        "the host's stores",
        VRAM_RING,
        Stores,
        Target::None,
    );
    row(
        "Ring in VRAM",
        "µs a launch",
        VRAM_RING,
        Microseconds,
        Target::None,
    );
    rows
}

impl Row {
    /// The median over the rounds, or `None` if the shape was held up.
    fn measure(&self, rounds: &Rounds) -> Option<f64> {
        let of = |shape: Shape, figure: &dyn Fn(&Round) -> f64| {
            let figures: Vec<f64> = rounds[&shape].iter().map(figure).collect();
            (!figures.is_empty()).then(|| median(figures))
        };
        let time = |shape| of(shape, &Round::microseconds_per_launch);
        let figure = match self.figure {
            Figure::Total(counter) => of(self.shape, &|round| round.total(counter))?,
            Figure::PerLaunch(counter) => of(self.shape, &|round| round.per_launch(counter))?,
            Figure::Microseconds => time(self.shape)?,
            Figure::TimesAsLongAs(other) => time(self.shape)? / time(other)?,
            Figure::Pauses => of(self.shape, &Round::pauses)?,
            Figure::Stores => rounds[&self.shape].first()?.stores?,
        };
        // A row is judged as it is shown, so what a round pays only once or twice drops out.
        let scale = 10_f64.powi(self.decimals() as i32);
        Some((figure * scale).round() / scale)
    }

    fn decimals(&self) -> usize {
        match self.figure {
            Figure::Total(_) | Figure::Pauses | Figure::Stores => 0,
            Figure::PerLaunch(_) | Figure::Microseconds => 1,
            Figure::TimesAsLongAs(_) => 2,
        }
    }

    pub fn cell(&self, rounds: &Rounds) -> String {
        if !rounds.contains_key(&self.shape) {
            return "not offered".into();
        }
        match self.measure(rounds) {
            Some(figure) => format!("{figure:.*}", self.decimals()),
            None if matches!(self.figure, Figure::Stores) => "not counted".into(),
            None => "held up".into(),
        }
    }

    /// Whether our driver meets the target on a card, or `None` without Intel's figure to go by.
    fn is_met(&self, column: &Column) -> Option<bool> {
        let allowed = match self.target {
            Target::None => return None,
            Target::AtMost(limit) => 0.0..=limit,
            Target::AtLeast(limit) => limit..=f64::INFINITY,
            Target::NoMoreThanIntel => 0.0..=self.measure(column.intel.as_ref()?)?,
            Target::HalfOfFirstRelease => 0.0..=column.card.first_release_reads / 2.0,
        };
        Some(
            self.measure(&column.ours)
                .is_some_and(|ours| allowed.contains(&ours)),
        )
    }

    /// The target, and the cards that miss it.
    pub fn judge(&self, columns: &[Column]) -> String {
        let target = match self.target {
            Target::None => return String::new(),
            Target::AtMost(0.0) => "none".into(),
            Target::AtMost(limit) => format!("at most {limit}"),
            Target::AtLeast(limit) => format!("at least {limit}"),
            Target::NoMoreThanIntel => "no more than Intel's".into(),
            Target::HalfOfFirstRelease => "half of the first release's".into(),
        };
        let offers = |column: &&Column| column.ours.contains_key(&self.shape);
        if !columns.iter().any(|column| offers(&column)) {
            return format!("{target}: not measured");
        }
        let mut missed = Vec::new();
        for column in columns.iter().filter(offers) {
            match self.is_met(column) {
                None => return format!("{target}: not compared"),
                Some(false) => missed.push(column.card.name),
                Some(true) => {}
            }
        }
        let verdict = verdict(missed.is_empty());
        if missed.is_empty() || missed.len() == columns.len() {
            format!("{target}: {verdict}")
        } else {
            format!("{target}: {verdict} on {}", missed.join(", "))
        }
    }
}

/// What both drivers did on one card.
pub struct Column {
    pub card: &'static Card,
    pub ours: Rounds,
    pub intel: Option<Rounds>,
}
