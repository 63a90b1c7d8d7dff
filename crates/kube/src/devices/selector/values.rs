//! The variable `device`, and Kubernetes' own types in CEL.

use std::any::Any;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, Kind, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use crate::object::{Attribute, Device};

/// In billionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Amount(pub(super) i128);

/// Without its build metadata, which no comparison regards.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) semver::Version);

/// A map of maps, in which a domain that is missing is empty.
#[derive(Debug, Clone)]
struct Domains(CelMap<'static>);

type Entries = HashMap<CelMapKey<'static>, Box<dyn Val>>;

pub(super) fn of_device(device: &Device) -> Box<dyn Val> {
    let attributes = device.attributes().filter_map(|(name, attribute)| {
        let value: Box<dyn Val> = match attribute {
            Attribute::Int(number) => Box::new(CelInt::from(*number)),
            Attribute::Bool(truth) => Box::new(CelBool::from(*truth)),
            Attribute::String(text) => Box::new(CelString::from(text.to_string())),
            Attribute::Version(text) => Box::new(Version::parse(text)?),
        };
        Some((name, value))
    });
    let capacity = device
        .capacity()
        .map(|(name, quantity)| (name, Box::new(Amount(quantity.billionths())) as Box<dyn Val>));
    let fields: [(&str, Box<dyn Val>); 4] = [
        ("driver", Box::new(CelString::from(device.id.driver().to_owned()))),
        ("attributes", Box::new(Domains::of(attributes))),
        ("capacity", Box::new(Domains::of(capacity))),
        // This is always false, since allot never allocates a device for which it is true.
        ("allowMultipleAllocations", Box::new(CelBool::from(false))),
    ];
    Box::new(CelMap::from(Entries::from(fields.map(|(name, value)| (name.into(), value)))))
}

impl Version {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let version = semver::Version::parse(text).ok()?;
        Some(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))
    }
}

macro_rules! opaque {
    ($type:ty, $name:literal) => {
        impl StaticVal for $type {}

        impl Val for $type {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}

opaque!(Amount, "kubernetes.Quantity");
opaque!(Version, "kubernetes.Semver");

impl Domains {
    fn of<'a>(values: impl Iterator<Item = ((&'a str, &'a str), Box<dyn Val>)>) -> Self {
        let mut domains = HashMap::<&str, Entries>::new();
        for ((domain, name), value) in values {
            domains.entry(domain).or_default().insert(name.to_owned().into(), value);
        }
        let entry = |(domain, entries): (&str, Entries)| {
            (domain.to_owned().into(), Box::new(CelMap::from(entries)) as Box<dyn Val>)
        };
        Self(CelMap::from(Entries::from_iter(domains.into_iter().map(entry))))
    }
}

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Indexer::get(&self.0, domain).unwrap_or_else(|_| CowVal::owned(CelMap::default())))
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(self.0).steal(domain).unwrap_or_else(|_| Box::new(CelMap::default())))
    }
}
