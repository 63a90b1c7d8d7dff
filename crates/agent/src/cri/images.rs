//! The images that a runtime holds.

mod removal;
mod shelf;
mod turn;

use serde_json::Value;

pub(super) use self::removal::remove_old_images;
pub(crate) use self::shelf::{Claim, Shelf};
pub(crate) use self::turn::{Setback, Turn};
use super::messages::{
    self, AuthConfig, ImageSpec, ImageStatusRequest, ListImagesRequest, PullImageRequest,
};
use super::{Result, Runtime, Sandbox};

pub(crate) struct Image {
    /// As the job wrote it.
    name: String,
    status: messages::Image,
    sets_home: bool,
}

impl Runtime {
    pub(crate) async fn image(&self, name: &str) -> Result<Option<Image>> {
        let request = ImageStatusRequest { image: Some(spec(name, name)), verbose: true };
        let answer = self.call(request).await?;
        let info = answer.info.get("info").and_then(|text| serde_json::from_str(text).ok());
        let info: Value = info.unwrap_or_default();
        let variables = info["imageSpec"]["config"]["Env"].as_array().into_iter().flatten();
        let sets_home = variables.filter_map(Value::as_str).any(|each| each.starts_with("HOME="));
        Ok(answer.image.map(|status| Image { name: name.to_owned(), status, sets_home }))
    }

    pub(crate) async fn images(&self) -> Result<Vec<messages::Image>> {
        Ok(self.call(ListImagesRequest {}).await?.images)
    }

    pub(crate) async fn pull_image(
        &self,
        name: &str,
        auth: Option<AuthConfig>,
        sandbox: &Sandbox,
    ) -> Result<()> {
        let (image, sandbox_config) = (Some(spec(name, name)), Some(sandbox.config()));
        self.call(PullImageRequest { image, auth, sandbox_config }).await.map(drop)
    }
}

impl Image {
    pub(crate) fn id(&self) -> &str {
        &self.status.id
    }

    /// Names it by its id, which stays the same if its tag is pulled again meanwhile.
    pub(crate) fn spec(&self) -> ImageSpec {
        spec(self.id(), &self.name)
    }

    /// Whether it may have been built with a home for this user. Its `/etc/passwd` would say for
    /// sure, but the interface does not show that.
    pub(crate) fn may_have_home_for(&self, uid: u32) -> bool {
        let messages::Image { uid: own_uid, username, .. } = &self.status;
        uid == 0
            || self.sets_home
            || own_uid.is_some_and(|own| own.value == i64::from(uid))
            || !["", "root"].contains(&username.as_str())
    }
}

fn spec(image: &str, name: &str) -> ImageSpec {
    ImageSpec { image: image.to_owned(), user_specified_image: name.to_owned() }
}
