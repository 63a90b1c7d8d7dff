//! Bounds what an expression can cost, before it runs.
//!
//! The interpreter has no such meter. So only functions are allowed whose result is at most a fixed
//! multiple of their arguments, and each value gets a bound on its size, in items of 64 bytes.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

const MAX_STEPS: u64 = 20_000;
/// The interpreter recurses as deep, on the scheduler's stack.
const MAX_DEPTH: usize = 48;
pub(super) const ITEM_BYTES: u64 = 64;
/// The API server allows a device so many attributes, each of one item.
const DEVICE: Bound = Bound { size: 32, steps: 0, levels: 3 };
/// What each item of a pattern may compile to: about 256 states.
pub(super) const REGEX_BYTES_PER_ITEM: u64 = 8 * 1024;
/// For each byte of one item of text to visit each of those states.
const REGEX_STEPS: u64 = 1000;

/// The functions whose results are of one item.
const SCALAR_FUNCTIONS: &str = "_&&_ _||_ !_ _==_ _!=_ _<_ _<=_ _>_ _>=_ _-_ -_ _*_ _/_ _%_ @in \
    @not_strictly_false add asApproximateFloat asInteger bool charAt compareTo contains double \
    endsWith hasValue indexOf int isGreaterThan isInteger isLessThan isQuantity isSemver \
    lastIndexOf major matches minor patch quantity sign size startsWith sub type uint";
/// The functions whose results are no larger than their arguments together.
const PASSING_FUNCTIONS: &str = "_+_ _?_:_ _[_] _[?_] _?._ bytes dyn lowerAscii none of or \
    orValue semver string substring trim upperAscii value";

#[derive(Clone, Copy, Default)]
struct Bound {
    size: u64,
    steps: u64,
    /// For `device` and the maps in it: after how many look-ups there is only one item. Else 0.
    levels: u8,
}

impl Bound {
    fn new(size: u64, steps: u64) -> Self {
        Self { size, steps, levels: 0 }
    }

    /// Of a field or an element.
    fn inner(self) -> Self {
        let size = if self.levels == 1 { 1 } else { self.size };
        Self { size, steps: self.steps, levels: self.levels.saturating_sub(1) }
    }
}

/// The variables in scope, innermost last, each with its bound.
struct Scope<'a>(Vec<(&'a str, Bound)>);

/// An error is worded to follow "it requires".
pub(super) fn most_steps(expression: &IdedExpr) -> Result<u64, String> {
    Ok(Scope(vec![("device", DEVICE)]).bound(expression, 0)?.steps)
}

impl<'a> Scope<'a> {
    /// No bound that it returns is above `MAX_STEPS`, so sums and products of a few do not overflow.
    fn bound(&mut self, expression: &'a IdedExpr, depth: usize) -> Result<Bound, String> {
        if depth > MAX_DEPTH {
            return Err(format!("a selector that is more than {MAX_DEPTH} levels deep"));
        }
        let (depth, sized) = (depth + 1, |size| Bound::new(size, 0));
        let of_bytes = |bytes: usize| sized(1 + bytes as u64 / ITEM_BYTES);
        let Bound { size, steps, levels } = match &expression.expr {
            Expr::Literal(LiteralValue::String(text)) => of_bytes(text.inner().len()),
            Expr::Literal(LiteralValue::Bytes(bytes)) => of_bytes(bytes.inner().len()),
            Expr::Literal(_) => sized(1),
            Expr::Ident(name) => self.of_name(name).unwrap_or(sized(1)),
            Expr::Select(select) => match self.bound(&select.operand, depth)? {
                Bound { levels: 3, steps, .. } if select.field == "driver" => Bound::new(1, steps),
                operand => operand.inner(),
            },
            Expr::List(list) => self.sum(&list.elements, depth)?,
            Expr::Map(map) => {
                let parts = map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                });
                self.sum(parts, depth)?
            }
            Expr::Call(call) => self.of_call(call, depth)?,
            Expr::Comprehension(comprehension) => self.of_loop(comprehension, depth)?,
            Expr::Struct(_) | Expr::Unspecified => return Err("a CEL message".to_owned()),
        };
        // Copying a value is much cheaper than a step for each item.
        let steps = steps + 1 + size / 8;
        if steps.max(size) > MAX_STEPS {
            return Err(format!("a selector that may take over {MAX_STEPS} steps for each device"));
        }
        Ok(Bound { size, steps, levels })
    }

    fn of_name(&self, name: &str) -> Option<Bound> {
        let bare = name.trim_start_matches('.');
        let known = self.0.iter().rev().filter(|(known, _)| known.trim_start_matches('.') == bare);
        // A leading dot looks past inner variables, so the largest of that name is allowed for.
        let is_plain = bare == name && known.clone().all(|(known, _)| *known == name);
        let mut bounds = known.map(|(_, bound)| Bound { steps: 0, ..*bound });
        let larger = |one: Bound, other: Bound| Bound::new(one.size.max(other.size), 0);
        if is_plain { bounds.next() } else { bounds.reduce(larger) }
    }

    fn sum(
        &mut self,
        parts: impl IntoIterator<Item = &'a IdedExpr>,
        depth: usize,
    ) -> Result<Bound, String> {
        parts.into_iter().try_fold(Bound::default(), |sum, part| {
            let Bound { size, steps, .. } = self.bound(part, depth)?;
            Ok(Bound::new(sum.size + size.max(1), sum.steps + steps))
        })
    }

    fn of_call(&mut self, call: &'a CallExpr, depth: usize) -> Result<Bound, String> {
        let name = call.func_name.as_str();
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        if name != "split" && !is_among(SCALAR_FUNCTIONS) && !is_among(PASSING_FUNCTIONS) {
            return Err(format!("the CEL function `{name}`"));
        }
        if let ("_[_]" | "_[?_]" | "_?._", [operand, key]) = (name, &call.args[..]) {
            let (inner, key) = (self.bound(operand, depth)?.inner(), self.bound(key, depth)?);
            return Ok(Bound { steps: inner.steps + key.steps, ..inner });
        }
        let mut arguments = call.target.as_deref().into_iter().chain(&call.args);
        let first = self.sum(arguments.next(), depth)?;
        let rest = self.sum(arguments, depth)?;
        let (size, steps) = (first.size + rest.size, first.steps + rest.steps);
        Ok(match name {
            "split" => Bound::new(size * ITEM_BYTES, steps),
            "matches" => Bound::new(1, steps + first.size * rest.size * REGEX_STEPS),
            // These compare at every offset.
            "indexOf" | "lastIndexOf" => Bound::new(1, steps + size * size),
            _ if is_among(SCALAR_FUNCTIONS) => Bound::new(1, steps),
            _ => Bound::new(size, steps),
        })
    }

    /// `all`, `exists`, `map` and `filter`, and `cel.bind`, which loops over nothing.
    fn of_loop(&mut self, parts: &'a ComprehensionExpr, depth: usize) -> Result<Bound, String> {
        let range = self.bound(&parts.iter_range, depth)?;
        let first = self.bound(&parts.accu_init, depth)?;
        let outer = self.0.len();
        self.0.push((&parts.accu_var, first));
        let items = std::iter::once(&parts.iter_var).chain(&parts.iter_var2);
        // Each of a list's other elements takes at least one of its items.
        let others = match &parts.iter_range.expr {
            Expr::List(list) => list.elements.len().saturating_sub(1) as u64,
            _ => 0,
        };
        self.0.extend(items.map(|name| (name.as_str(), Bound::new(range.size - others, 0))));
        let turn = self.sum([&parts.loop_cond, &parts.loop_step], depth)?;
        self.0.truncate(outer);
        let last = Bound::new(first.size + range.size * turn.size, 0);
        self.0.push((&parts.accu_var, if range.size == 0 { first } else { last }));
        let result = self.bound(&parts.result, depth)?;
        self.0.truncate(outer);
        let steps = range.steps + first.steps + range.size * turn.steps + result.steps;
        Ok(Bound { steps, ..result })
    }
}
