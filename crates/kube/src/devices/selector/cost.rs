//! Bounds what an expression can cost, before it runs.
//!
//! The interpreter has no such meter. So only functions are allowed whose result is at most a fixed
//! multiple of their arguments, and each value gets a bound on its size, in items of 64 bytes.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

const MAX_STEPS: u64 = 20_000;
/// The interpreter recurses as deep, on the scheduler's stack.
const MAX_DEPTH: usize = 48;
const ITEM_BYTES: u64 = 64;
/// The API server allows a device so many attributes, each of one item.
const DEVICE_SIZE: u64 = 32;
const REGEX_STEPS: u64 = 100;

/// Their results are of one item.
const SCALAR_FUNCTIONS: &str = "_&&_ _||_ !_ _==_ _!=_ _<_ _<=_ _>_ _>=_ _-_ -_ _*_ _/_ _%_ @in \
    @not_strictly_false add asApproximateFloat asInteger bool charAt compareTo contains double \
    endsWith hasValue indexOf int isGreaterThan isInteger isLessThan isQuantity isSemver \
    lastIndexOf major matches minor patch quantity sign size startsWith sub type uint";
/// Their results are no larger than their arguments together.
const PASSING_FUNCTIONS: &str = "_+_ _?_:_ _[_] _[?_] _?._ bytes dyn lowerAscii none of or \
    orValue semver string substring trim upperAscii value";

#[derive(Clone, Copy, Default)]
struct Bound {
    size: u64,
    steps: u64,
}

/// The variables in scope, innermost last, each with its size.
struct Scope<'a>(Vec<(&'a str, u64)>);

/// The error follows "it requires".
pub(super) fn most_steps(expression: &IdedExpr) -> Result<u64, String> {
    Ok(Scope(vec![("device", DEVICE_SIZE)]).bound(expression, 0)?.steps)
}

impl<'a> Scope<'a> {
    /// No bound that it returns is above `MAX_STEPS`, so sums and products of a few do not overflow.
    fn bound(&mut self, expression: &'a IdedExpr, depth: usize) -> Result<Bound, String> {
        if depth > MAX_DEPTH {
            return Err(format!("a selector that is more than {MAX_DEPTH} levels deep"));
        }
        let (depth, sized) = (depth + 1, |size| Bound { size, steps: 0 });
        let of_bytes = |bytes: usize| sized(1 + bytes as u64 / ITEM_BYTES);
        let Bound { size, steps } = match &expression.expr {
            Expr::Literal(LiteralValue::String(text)) => of_bytes(text.inner().len()),
            Expr::Literal(LiteralValue::Bytes(bytes)) => of_bytes(bytes.inner().len()),
            Expr::Literal(_) => sized(1),
            Expr::Ident(name) => {
                let known = self.0.iter().rev().find(|(known, _)| known == name);
                sized(known.map_or(1, |(_, size)| *size))
            }
            Expr::Select(select) => self.bound(&select.operand, depth)?,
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
        Ok(Bound { size, steps })
    }

    fn sum(
        &mut self,
        parts: impl IntoIterator<Item = &'a IdedExpr>,
        depth: usize,
    ) -> Result<Bound, String> {
        parts.into_iter().try_fold(Bound::default(), |sum, part| {
            let Bound { size, steps } = self.bound(part, depth)?;
            Ok(Bound { size: sum.size + size.max(1), steps: sum.steps + steps })
        })
    }

    fn of_call(&mut self, call: &'a CallExpr, depth: usize) -> Result<Bound, String> {
        let name = call.func_name.as_str();
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        if name != "split" && !is_among(SCALAR_FUNCTIONS) && !is_among(PASSING_FUNCTIONS) {
            return Err(format!("the CEL function `{name}`"));
        }
        let Bound { size, steps } =
            self.sum(call.target.as_deref().into_iter().chain(&call.args), depth)?;
        Ok(match name {
            "split" => Bound { size: size * ITEM_BYTES, steps },
            "matches" => Bound { size: 1, steps: steps + size * REGEX_STEPS },
            // These compare at every offset.
            "indexOf" | "lastIndexOf" => Bound { size: 1, steps: steps + size * size },
            _ if is_among(SCALAR_FUNCTIONS) => Bound { size: 1, steps },
            _ => Bound { size, steps },
        })
    }

    /// `all`, `exists`, `map` and `filter`, and `cel.bind`, which loops over nothing.
    fn of_loop(&mut self, parts: &'a ComprehensionExpr, depth: usize) -> Result<Bound, String> {
        let range = self.bound(&parts.iter_range, depth)?;
        let first = self.bound(&parts.accu_init, depth)?;
        let outer = self.0.len();
        self.0.push((&parts.accu_var, first.size));
        let items = std::iter::once(&parts.iter_var).chain(&parts.iter_var2);
        self.0.extend(items.map(|name| (name.as_str(), range.size)));
        let turn = self.sum([&parts.loop_cond, &parts.loop_step], depth)?;
        self.0.truncate(outer);
        self.0.push((&parts.accu_var, first.size + range.size * turn.size));
        let result = self.bound(&parts.result, depth)?;
        self.0.truncate(outer);
        let steps = range.steps + first.steps + range.size * turn.steps + result.steps;
        Ok(Bound { size: result.size, steps })
    }
}
