//! The labels by which jobs choose among kinds of GPU.

use allot_model::Labels;

use super::listing::Listed;

type Reader = fn(&Listed) -> Option<String>;

/// Each label is set only if all the devices agree on it.
pub(super) fn of(devices: &[&Listed]) -> Labels {
    let kinds: [(&str, Reader); 3] = [
        ("gpu-model", |device| device.product.as_deref().map(model)),
        ("gpu-product", |device| Some(Vec::from_iter(words(device.product.as_ref()?)).join("-"))),
        // The driver keeps some for itself, by an amount that changes with its version.
        ("gpu-memory", |device| Some(format!("{}Gi", (device.memory_bytes? + (1 << 29)) >> 30))),
    ];
    let agreed = |(label, value_of): (&str, Reader)| {
        let mut values = devices.iter().filter_map(|device| value_of(device));
        let first = values.next()?;
        values.all(|value| value == first).then(|| (label.to_owned(), first))
    };
    kinds.into_iter().filter_map(agreed).collect()
}

/// The short name by which people know a product: its words up to a number.
fn model(product: &str) -> String {
    let mut short = Vec::new();
    for word in words(product) {
        short.push(word);
        if word.contains(|c: char| c.is_ascii_digit()) {
            break;
        }
    }
    short.join("-")
}

/// Without those that only name the maker or a brand.
fn words(product: &str) -> impl Iterator<Item = &str> {
    product.split([' ', '-']).filter(|word| !["NVIDIA", "Tesla", "GeForce"].contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(cards: &[(&str, u64)]) -> Vec<String> {
        let listed = |(product, mebibytes): &(&str, u64)| Listed {
            product: Some(product.to_string()),
            memory_bytes: Some(mebibytes << 20),
            ..Listed::default()
        };
        let devices = Vec::from_iter(cards.iter().map(listed));
        of(&Vec::from_iter(&devices)).into_values().collect()
    }

    #[test]
    fn tells_like_models_apart() {
        for (card, expected) in [
            (("NVIDIA H100 80GB HBM3", 81_559), ["80Gi", "H100", "H100-80GB-HBM3"]),
            (("NVIDIA H100 PCIe", 81_559), ["80Gi", "H100", "H100-PCIe"]),
            (("NVIDIA A100-SXM4-40GB", 40_960), ["40Gi", "A100", "A100-SXM4-40GB"]),
            (("Tesla V100-SXM2-16GB", 16_384), ["16Gi", "V100", "V100-SXM2-16GB"]),
            (("NVIDIA GeForce RTX 3090 Ti", 24_564), ["24Gi", "RTX-3090", "RTX-3090-Ti"]),
        ] {
            assert_eq!(labels(&[card, card]), expected);
        }
    }

    #[test]
    fn says_only_what_is_true_of_every_device() {
        let (small, large) = (("NVIDIA A100-SXM4-40GB", 40_960), ("NVIDIA A100-SXM4-80GB", 81_920));
        assert_eq!(labels(&[small, large, small]), ["A100"]);
    }
}
