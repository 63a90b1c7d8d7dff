//! Which of a capacity's resources YARN counted.

use allot_model::{CPU, MEMORY, Quota, WHOLE};

use super::vector::{OTHERS, Size, Term, Vector};
use crate::MEBIBYTE;
use crate::config::entry::Entry;
use crate::config::hadoop::{MEMORY_ONLY, leave_out, memory_per_core};
use crate::config::notes::Notes;

/// Which amount is the larger part of the cluster depends on machines that the file does not
/// describe. Few have less memory than this for each core, so below it the cores are.
const LEAST_MEMORY_PER_CORE: u64 = 2048 * MEBIBYTE;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Calculator {
    /// Only memory counts.
    Memory,
    /// A guarantee or a user's cap counts as its largest part of any of the cluster's resources.
    Dominant,
}

impl Calculator {
    pub(super) fn take(global: &mut Entry, notes: &mut Notes) -> Self {
        match global.take("resource-calculator") {
            Some(own) if own.text.trim().ends_with("DominantResourceCalculator") => {
                return Self::Dominant;
            }
            Some(own) => notes.add(&own, MEMORY_ONLY),
            None => notes.general("resource-calculator", MEMORY_ONLY),
        }
        Self::Memory
    }

    /// Leaves in a capacity or a maximum only what counted.
    pub(super) fn trim(self, written: &mut Vector<Term>, place: &Entry, notes: &mut Notes) {
        let is_ignored = |name: &String, _: &mut Term| name != MEMORY && name != OTHERS;
        if self == Self::Memory && written.0.extract_if(.., is_ignored).count() > 0 {
            let effect = "only its memory counted under this `resource-calculator`, so the rest \
                is left out; a job that asks for no memory is not bound by it";
            notes.add(place, effect);
        }
    }
}

/// Of a user's cap in cores and memory, keeps the one that is likely the dominant.
pub(super) fn keep_dominant(cap: &mut Quota, place: &Entry, notes: &mut Notes) {
    let Some(bytes) = memory_per_core(cap) else { return };
    let (kept, other) = if bytes < LEAST_MEMORY_PER_CORE { (CPU, MEMORY) } else { (MEMORY, CPU) };
    leave_out(other, cap);
    let effect = "YARN capped a user by whichever amount is the larger part of the cluster";
    notes.add(place, format!("{effect}; `user_max` takes that to be the {kept}"));
}

/// A size in amounts as so many bytes of memory, going by its dominant resource.
pub(super) fn dominant_amount(size: &Vector<Size>) -> Option<f64> {
    let (Size::Amount(memory), Size::Amount(cpu)) = (size.get(MEMORY)?, size.get(CPU)?) else {
        return None;
    };
    Some(memory.max(cpu / WHOLE as f64 * LEAST_MEMORY_PER_CORE as f64))
}
