//! Removes images that this node pulled: when they are old, or when their disk is nearly full.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Shelf, spec};
use crate::ContainerOptions;
use crate::cri::Runtime;
use crate::cri::messages::{
    Container, Image, ImageFsInfoRequest, ListContainersRequest, RemoveImageRequest,
};

const INTERVAL: Duration = Duration::from_secs(10);
/// An image that was used so lately stays even on a full disk, or an array's image would be pulled
/// anew between one task and the next.
const LEAST_IDLE_TIME: Duration = Duration::from_secs(120);

pub(in crate::cri) async fn remove_old_images(
    runtime: Runtime,
    shelf: Shelf,
    options: ContainerOptions,
) {
    let mut last_complaint = None;
    loop {
        let complaint =
            sweep(&runtime, &shelf, &options).await.err().map(|error| format!("{error:#}"));
        if let Some(error) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            warn!(error, "cannot remove old images");
        }
        last_complaint = complaint;
        sleep(INTERVAL).await;
    }
}

/// An image that cannot be removed does not keep the others from it.
async fn sweep(runtime: &Runtime, shelf: &Shelf, options: &ContainerOptions) -> Result<()> {
    let mut result = Ok(());
    for (idle, id) in shelf.by_idleness() {
        let is_old = options.image_retention.is_some_and(|retention| idle >= retention);
        if !is_old && (idle < LEAST_IDLE_TIME || !is_disk_full(runtime, options).await?) {
            break;
        }
        result = result.and(remove(runtime, shelf, &id, idle).await);
    }
    result
}

async fn is_disk_full(runtime: &Runtime, options: &ContainerOptions) -> Result<bool> {
    let disks = runtime.call(ImageFsInfoRequest {}).await?.image_filesystems;
    let Some(disk) = disks.into_iter().find_map(|disk| disk.fs_id) else { return Ok(false) };
    let blocks = rustix::fs::statvfs(&disk.mountpoint)
        .with_context(|| format!("cannot measure {}", disk.mountpoint))?;
    // As `df` counts, without the blocks that are kept for root.
    let used = u128::from(blocks.f_blocks.saturating_sub(blocks.f_bfree));
    let size = used + u128::from(blocks.f_bavail);
    Ok(options.image_disk_limit.is_some_and(|percent| used * 100 > size * u128::from(percent)))
}

async fn remove(runtime: &Runtime, shelf: &Shelf, id: &str, idle: Duration) -> Result<()> {
    let Some(seizure) = shelf.seize(id, idle)? else { return Ok(()) };
    if let Some(image) = runtime.images().await?.into_iter().find(|image| image.id == id) {
        // A container may be another program's, or have outlived its keeper.
        let containers = runtime.call(ListContainersRequest { filter: None }).await?.containers;
        if containers.iter().any(|container| uses(container, &image)) {
            return Ok(());
        }
        if !image.pinned && seizure.has_pulled(&image.repo_tags)? {
            runtime.call(RemoveImageRequest { image: Some(spec(id, "")) }).await?;
            info!(id, tags = image.repo_tags.join(" "), "an unused image is removed");
        }
    }
    Ok(seizure.forget()?)
}

fn uses(Container { image_ref, image_id, .. }: &Container, image: &Image) -> bool {
    *image_id == image.id || *image_ref == image.id || image.repo_digests.contains(image_ref)
}
