//! The functions that Kubernetes adds to CEL for quantities and versions.

use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload, extensions};

use super::cost::{ITEM_BYTES, REGEX_BYTES_PER_ITEM};
use super::values::{Amount, Version};
use crate::object::Quantity;

const BILLION: i128 = 1_000_000_000;
/// Of a compiled pattern, however long it is.
const MAX_REGEX_BYTES: u64 = 32 * 1024;

type Outcome<T> = Result<T, ExecutionError>;

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    extensions::bindings(env)?;
    extensions::strings(env)?;
    add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;

    add_overload!(env, fn quantity: (CelString) -> Result<Amount>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Amount) -> CelInt)?;
    add_member_overload!(env, fn compare_to: (Amount, Amount) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Amount, Amount) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Amount, Amount) -> CelBool)?;
    add_member_overload!(env, fn is_integer: (Amount) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Amount) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Amount) -> CelDouble)?;
    add_member_overload!(env, fn add: (Amount, Amount) -> Amount)?;
    add_member_overload!(env, fn sub: (Amount, Amount) -> Amount)?;
    add_member_overload!(env, fn add_integer: (Amount, CelInt) -> Amount, name = "add")?;
    add_member_overload!(env, fn sub_integer: (Amount, CelInt) -> Amount, name = "sub")?;

    add_overload!(env, fn strict_semver: (CelString) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn semver: (CelString, CelBool) -> Result<Version>)?;
    add_overload!(env, fn is_strict_semver: (CelString) -> CelBool, name = "isSemver")?;
    add_overload!(env, fn is_semver: (CelString, CelBool) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Version, Version) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn major: (Version) -> CelInt)?;
    add_member_overload!(env, fn minor: (Version) -> CelInt)?;
    add_member_overload!(env, fn patch: (Version) -> CelInt)
}

fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Outcome<CelBool> {
    // The compiled pattern may be no larger than its cost was reckoned for.
    let items = (pattern.inner().len() as u64).div_ceil(ITEM_BYTES).max(1);
    let most = MAX_REGEX_BYTES.min(items * REGEX_BYTES_PER_ITEM) as usize;
    let pattern = regex_lite::RegexBuilder::new(pattern.inner()).size_limit(most).build();
    let pattern = pattern.map_err(|error| ExecutionError::function_error("matches", error))?;
    Ok(pattern.is_match(text.inner()).into())
}

fn compare_to<T: Ord>(left: &T, right: &T) -> CelInt {
    (left.cmp(right) as i64).into()
}

fn is_greater_than<T: Ord>(left: &T, right: &T) -> CelBool {
    (left > right).into()
}

fn is_less_than<T: Ord>(left: &T, right: &T) -> CelBool {
    (left < right).into()
}

fn quantity(text: &CelString<'_>) -> Outcome<Amount> {
    let amount = Quantity::signed_billionths(text.inner()).map(Amount);
    amount.ok_or_else(|| ExecutionError::function_error("quantity", "this is no quantity"))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(amount: &Amount) -> CelInt {
    compare_to(amount, &Amount(0))
}

fn is_integer(amount: &Amount) -> CelBool {
    as_integer(amount).is_ok().into()
}

fn as_integer(Amount(billionths): &Amount) -> Outcome<CelInt> {
    let whole = i64::try_from(billionths / BILLION).ok().filter(|_| billionths % BILLION == 0);
    let refuse = || ExecutionError::function_error("asInteger", "this is no 64-bit integer");
    whole.map(CelInt::from).ok_or_else(refuse)
}

fn as_approximate_float(Amount(billionths): &Amount) -> CelDouble {
    (*billionths as f64 / BILLION as f64).into()
}

fn add(left: &Amount, right: &Amount) -> Amount {
    Amount(left.0.saturating_add(right.0))
}

fn sub(left: &Amount, right: &Amount) -> Amount {
    Amount(left.0.saturating_sub(right.0))
}

fn add_integer(left: &Amount, right: &CelInt) -> Amount {
    add(left, &Amount(i128::from(*right.inner()) * BILLION))
}

fn sub_integer(left: &Amount, right: &CelInt) -> Amount {
    sub(left, &Amount(i128::from(*right.inner()) * BILLION))
}

/// With `is_lenient`, it may begin with `v`, have leading zeros, and lack its minor and patch.
fn semver(text: &CelString<'_>, is_lenient: &CelBool) -> Outcome<Version> {
    let text = text.inner();
    let version = match is_lenient.inner() {
        true => Version::parse(&complete(text.strip_prefix('v').unwrap_or(text))),
        false => Version::parse(text),
    };
    version.ok_or_else(|| ExecutionError::function_error("semver", "this is no semantic version"))
}

fn complete(version: &str) -> String {
    let mut parts = Vec::from_iter(version.splitn(3, '.'));
    for part in &mut parts {
        while part.starts_with('0') && part[1..].starts_with(|next: char| next.is_ascii_digit()) {
            *part = &part[1..];
        }
    }
    parts.resize(3, "0");
    parts.join(".")
}

fn strict_semver(text: &CelString<'_>) -> Outcome<Version> {
    semver(text, &false.into())
}

fn is_semver(text: &CelString<'_>, is_lenient: &CelBool) -> CelBool {
    semver(text, is_lenient).is_ok().into()
}

fn is_strict_semver(text: &CelString<'_>) -> CelBool {
    strict_semver(text).is_ok().into()
}

fn major(Version(version): &Version) -> CelInt {
    version.major.cast_signed().into()
}

fn minor(Version(version): &Version) -> CelInt {
    version.minor.cast_signed().into()
}

fn patch(Version(version): &Version) -> CelInt {
    version.patch.cast_signed().into()
}
