//! Workarounds and tuning, chosen by IP version, die and stepping.
//!
//! Most are register settings, which fall into lists by what loses them: a reset of the GT, a reset
//! of an engine, or a switch to a new context. The rest change what the driver does. Each has a
//! name by which the user can force it on or off.

pub mod behaviours;
mod context;
mod engine;
mod gt;
mod rule;
mod whitelist;

use std::collections::BTreeMap;

use self::rule::{Chips, Rule};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::mmio::Mmio;
use crate::register::{AnyReg, masked};
use crate::regs::engine::RING_FORCE_TO_NONPRIV;

/// A change to some bits of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The register.
    pub reg: AnyReg,
    /// The bits that change.
    pub clear: u32,
    /// Those of them that become one.
    pub set: u32,
}

impl Setting {
    /// The value to write, if the register need not be read first.
    pub fn immediate(&self) -> Option<u32> {
        if self.reg.is_masked() {
            Some(masked(self.clear, self.set))
        } else {
            (self.clear == u32::MAX).then_some(self.set)
        }
    }

    pub(crate) fn apply(&self, mmio: &Mmio) -> Result<()> {
        let value = match self.immediate() {
            Some(value) => value,
            None => mmio.read_any(self.reg)? & !self.clear | self.set,
        };
        mmio.write_any(self.reg, value)
    }
}

const TABLES: [&[Rule]; 5] = [
    gt::RULES,
    engine::RULES,
    context::RULES,
    whitelist::RULES,
    whitelist::COUNTER_RULES,
];

/// The workarounds that the user has forced on or off.
#[derive(Clone, Debug, Default)]
pub(crate) struct Switches(Vec<(&'static str, bool)>);

impl Switches {
    pub fn new(requests: &[(String, bool)]) -> Result<Self> {
        let rules = TABLES.into_iter().flatten().map(|rule| rule.name);
        let known = rules.chain(behaviours::ALL.iter().map(|behaviour| behaviour.name));
        let resolve = |(typed, on): &(String, bool)| {
            let name = typed.trim().to_ascii_lowercase();
            let name = name.strip_prefix("wa_").unwrap_or(&name);
            let found = known.clone().find(|&known| known == name);
            found.map(|name| (name, *on)).ok_or_else(|| Error::BadOption {
                name: "TILEWRIGHT_WORKAROUNDS",
                problem: format!(
                    "no workaround is called `{typed}`; list names as in `-16023588340,+22019338487`, \
                     from the tables in hal/src/workarounds"
                ),
            })
        };
        requests
            .iter()
            .map(resolve)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Whether the workaround `name`, meant for `chips`, is to be used. The last switch wins.
    pub fn selects(&self, name: &str, chips: Chips, identity: &Identity) -> bool {
        let forced = self.0.iter().rev().find(|(switched, _)| *switched == name);
        forced.map_or_else(|| chips.include(identity), |&(_, on)| on)
    }
}

/// What the rules may ask about a GT, or about one of its engines.
pub(crate) struct Target<'a> {
    pub identity: &'a Identity,
    pub engine: Option<Engine>,
    pub first_render_or_compute: bool,
    pub has_flat_ccs: bool,
    pub has_ccs_mode: bool,
    pub has_gap_between_groups: bool,
    pub mid_thread_preemption: bool,
}

impl Target<'_> {
    pub fn gt_settings(&self) -> Vec<Setting> {
        self.collect(gt::RULES)
    }

    pub fn engine_settings(&self) -> Vec<Setting> {
        let mut settings = self.collect(engine::RULES);
        if let Some(engine) = &self.engine {
            let listed = self
                .collect(whitelist::RULES)
                .into_iter()
                .chain(self.collect(whitelist::COUNTER_RULES));
            settings.extend(listed.enumerate().map(|(slot, entry)| Setting {
                reg: RING_FORCE_TO_NONPRIV.at(slot).of(engine).erase(),
                clear: u32::MAX,
                set: entry.reg.offset() | entry.set,
            }));
        }
        settings.sort_by_key(|setting| setting.reg.offset());
        settings
    }

    pub fn context_settings(&self) -> Vec<Setting> {
        self.collect(context::RULES)
    }

    /// The names of the rules that apply to this engine or to its GT.
    pub fn active_rules(&self) -> Vec<&'static str> {
        let rules = TABLES.into_iter().flatten();
        rules
            .filter(|rule| rule.settings(self).next().is_some())
            .map(|rule| rule.name)
            .collect()
    }

    /// The settings of the rules that apply, merged into one for each register.
    fn collect(&self, rules: &[Rule]) -> Vec<Setting> {
        let mut merged = BTreeMap::new();
        for setting in rules.iter().flat_map(|rule| rule.settings(self)) {
            let entry = merged.entry(setting.reg.offset()).or_insert(setting);
            entry.clear |= setting.clear;
            entry.set = entry.set & !setting.clear | setting.set;
        }
        merged.into_values().collect()
    }
}
