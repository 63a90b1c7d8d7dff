//! Lists and then watches one kind of object, for ever.

mod reading;
mod text;

use std::borrow::Cow;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::object::{Change, Kind};
use reading::Reading;

const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// After each error in a row.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// A connection that has died in silence is noticed after this long.
const WATCH_SECONDS: u32 = 120;

/// `path` is the collection's URL. A kind that the cluster lacks is empty until it is installed.
pub(crate) async fn watch<K: Kind>(
    client: Client,
    path: String,
    fields: Option<String>,
    mut tell: impl FnMut(Change<K>),
) {
    let api = Api::<Watched<K>>::all_with(text::with_valid_text(client), &path);
    let config = watcher::Config { field_selector: fields, ..Default::default() };
    let mut events = pin!(watcher::watcher(api, config.timeout(WATCH_SECONDS)));
    let (mut listed, mut pauses) = (Vec::new(), PAUSES.build());
    let mut if_forbidden = K::IF_FORBIDDEN;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(Watched { object, .. })) => listed.extend(object.whole()),
            Ok(Event::InitDone) => {
                pauses = PAUSES.build();
                tell(Change::All(std::mem::take(&mut listed)));
            }
            Ok(Event::Apply(Watched { object, .. })) => {
                pauses = PAUSES.build();
                if let Some(object) = object.whole() {
                    tell(Change::Put(Box::new(object)));
                }
            }
            Ok(Event::Delete(Watched { object, .. })) => {
                if let Reading::Whole(object) | Reading::Named(object) = object {
                    tell(Change::Gone(Box::new(object)));
                }
            }
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                tracing::info!("the watch of {path} has expired; listing again");
            }
            Err(error) => {
                match &error {
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                        if status.code == 404 =>
                    {
                        tell(Change::All(Vec::new()));
                    }
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                        if status.code == 403 && K::IF_FORBIDDEN.is_some() =>
                    {
                        if let Some(outcome) = if_forbidden.take() {
                            tracing::warn!("lacks the right to list and watch {path}, {outcome}");
                        }
                        tell(Change::All(Vec::new()));
                    }
                    _ => tracing::warn!("{path}: {error}"),
                }
                tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
            }
        }
    }
}

/// One of our objects, with as much of the usual metadata as a watcher needs.
#[derive(Debug, Clone)]
struct Watched<K> {
    object: Reading<K>,
    meta: ObjectMeta,
}

impl<'de, K: Kind> Deserialize<'de> for Watched<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Finding where the object ends builds nothing, and has no limit of depth.
        let object = Reading::<K>::of(<&RawValue>::deserialize(from)?);
        let resource_version = object.named().map(|it| it.meta().resource_version.0.clone());
        Ok(Self { object, meta: ObjectMeta { resource_version, ..ObjectMeta::default() } })
    }
}

/// The collection's URL is all that tells kinds apart.
impl<K> Resource for Watched<K> {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn kind(path: &String) -> Cow<'_, str> {
        path.into()
    }

    fn group(path: &String) -> Cow<'_, str> {
        path.into()
    }

    fn version(path: &String) -> Cow<'_, str> {
        path.into()
    }

    fn plural(path: &String) -> Cow<'_, str> {
        path.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
