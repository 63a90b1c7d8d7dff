//! Links within the manual.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::CHECKOUT;

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them of the headings. A heading that comes again gets a number.
fn anchors(page: &Path) -> Vec<String> {
    let (mut plain, mut anchors) = (Vec::new(), Vec::new());
    for heading in prose(page).lines().filter(|line| line.starts_with('#')) {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        anchors.push(match plain.iter().filter(|earlier| **earlier == anchor).count() {
            0 => anchor.clone(),
            repeats => format!("{anchor}-{repeats}"),
        });
        plain.push(anchor);
    }
    anchors
}

#[test]
fn every_relative_link_leads_to_a_file_and_to_its_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut pages = pages_in(&Path::new(CHECKOUT).join("docs"));
    pages.push(Path::new(CHECKOUT).join("README.md"));
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages {
        for found in link.captures_iter(&prose(&page)) {
            let target = match &found[1] {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let has = |anchor: &str| anchors(&target).iter().any(|known| known == anchor);
            if !target.exists() || found.get(2).is_some_and(|anchor| !has(anchor.as_str())) {
                let page = page.strip_prefix(CHECKOUT).unwrap().display();
                broken.push(format!("{page}: {}", &found[0]));
            }
            links += 1;
        }
    }
    assert!(links > 0 && broken.is_empty(), "of {links} links, these are broken: {broken:#?}");
}
