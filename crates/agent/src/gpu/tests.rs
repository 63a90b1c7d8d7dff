use super::*;

fn card(index: u32, serial: char) -> Listed {
    let (uuid, product) = (Some(format!("GPU-{serial}123")), Some("NVIDIA L4".into()));
    // Minor numbers often run against the order of the bus.
    Listed { index, uuid, product, minor: Some(7 - index), ..Listed::default() }
}

fn cards(serials: &str) -> Vec<Listed> {
    serials.chars().zip(0..).map(|(serial, index)| card(index, serial)).collect()
}

fn lost(index: u32) -> Listed {
    Listed { index, fault: Some("it fell off the bus".into()), ..Listed::default() }
}

/// GPU 1 is split in three.
fn with_instances() -> Listing {
    let instance = |(profile, minor): (&str, u32)| Instance {
        uuid: format!("MIG-{minor}abc"),
        profile: profile.into(),
        files: vec![DeviceNumber { major: 500, minor }],
    };
    let instances = [("1g.10gb", 1), ("1g.10gb", 2), ("1g.10gb+me", 3)].map(instance).into();
    Listing::Found(vec![card(0, 'a'), Listed { instances: Some(instances), ..card(1, 'b') }])
}

fn gpus(visible: Option<&str>, declared: Option<usize>, listing: Listing) -> Gpus {
    Gpus::new(Seats::new(Share::new(visible, declared), None), listing, false)
}

/// What each seat gives a task, with `-` for one that is withdrawn.
fn offer(gpus: &Gpus) -> String {
    let name = |seat| gpus.whole(seat).map_or("-".into(), |device| device.name);
    Vec::from_iter((0..gpus.names().len() as u16).map(name)).join(" ")
}

fn spec(gpus: &Gpus) -> NodeSpec {
    let spec = gpus.describe(NodeSpec::bare("n1".into()));
    spec.validate().unwrap();
    spec
}

#[test]
fn one_bad_gpu_hides_no_other_and_is_found_when_it_recovers() {
    let mut gpus = gpus(None, None, Listing::Found(vec![card(0, 'a'), lost(1), card(2, 'c')]));
    assert_eq!(offer(&gpus), "0 - 2");
    assert_eq!(gpus.problems(), ["GPU 1 is withdrawn: it fell off the bus"]);
    let announced = spec(&gpus);
    assert_eq!((announced.resources.get(GPU), announced.withdrawn_gpus), (Some(2000), vec![1]));

    gpus.update(Listing::Found(cards("abc")));
    assert_eq!((offer(&gpus), gpus.problems()), ("0 1 2".into(), vec![]));
}

#[test]
fn a_seat_stays_with_its_device_when_the_driver_counts_anew() {
    let mut gpus = gpus(None, None, Listing::Found(cards("abc")));
    gpus.update(Listing::Found(cards("ac")));
    assert_eq!(offer(&gpus), "0 - 1");
    gpus.update(Listing::Found(cards("zabc")));
    assert_eq!(offer(&gpus), "1 2 3 0");

    let seats = Seats::new(Share::default(), Some(gpus.seats().clone()));
    assert_eq!(offer(&Gpus::new(seats, Listing::Found(cards("zabc")), false)), "1 2 3 0");
}

#[test]
fn an_index_that_was_given_stays_with_its_device() {
    let mut gpus = gpus(Some("1"), None, Listing::Found(cards("abc")));
    gpus.update(Listing::Found(cards("bc")));
    assert_eq!((offer(&gpus), gpus.problems()), ("0".into(), vec![]));
}

#[test]
fn a_task_keeps_its_seat_when_the_next_agent_has_another_share() {
    let found = || Listing::Found(cards("abcd"));
    let earlier = gpus(Some("2,3"), None, found());
    for (visible, declared, expected) in
        [(None, None, "2 3 0 1"), (Some("0,3"), None, "- 3 0"), (None, Some(3), "2 - 0 1")]
    {
        let seats = Seats::new(Share::new(visible, declared), Some(earlier.seats().clone()));
        let gpus = Gpus::new(seats, found(), false);
        assert_eq!((offer(&gpus).as_str(), gpus.problems()), (expected, vec![]));
    }
}

#[test]
fn gpus_after_a_forbidden_one_go_by_uuid() {
    let forbidden = Listed { is_forbidden: true, ..lost(1) };
    let listing = Listing::Found(vec![card(0, 'a'), forbidden, card(2, 'c')]);
    assert_eq!(offer(&gpus(None, None, listing)), "0 - GPU-c123");
}

#[test]
fn declared_instances_are_offered_only_once_a_driver_has_them() {
    for (listing, expected) in
        [(Listing::NoDriver, 0), (with_instances(), 2), (Listing::NoLibrary, 5)]
    {
        let resources = "mig-1g.10gb=5".parse().unwrap();
        let declared = NodeSpec { resources, ..NodeSpec::bare("n1".into()) };
        let offered = gpus(None, None, listing).describe(declared).resources;
        assert_eq!(offered.get("mig-1g.10gb"), Some(expected));
    }
}

#[test]
fn a_driver_that_fails_withdraws_all_and_keeps_their_labels() {
    for declared in [None, Some(2)] {
        let mut gpus = gpus(None, declared, Listing::Found(cards("ab")));
        gpus.update(Listing::Failed("it crashed".into()));
        assert_eq!((offer(&gpus).as_str(), &*spec(&gpus).labels["gpu-model"]), ("- -", "L4"));
        assert_eq!(gpus.problems()[0], "NVIDIA's driver cannot list GPUs: it crashed");
    }
}

#[test]
fn declared_gpus_become_the_real_ones_when_the_driver_comes() {
    for (visible, before) in [(None, "0 1"), (Some("GPU-a,GPU-b"), "GPU-a GPU-b")] {
        let mut gpus = gpus(visible, Some(2), Listing::NoDriver);
        assert_eq!(offer(&gpus), before);
        gpus.update(Listing::Found(cards("abc")));
        assert_eq!(offer(&gpus), "0 1");
    }
}

#[test]
fn an_agent_offers_only_what_it_was_given() {
    let (found, failed) = (|| Listing::Found(cards("abcd")), || Listing::Failed("no".into()));
    for (visible, declared, listing, expected) in [
        (Some("1, GPU-c"), None, found(), "1 2"),
        (Some("0,2,-1,1"), None, found(), "0 2"),
        (Some(""), None, found(), ""),
        (Some(""), Some(2), found(), ""),
        (Some(""), Some(2), failed(), ""),
        (Some("2,3"), Some(3), found(), "2 3"),
        (Some("2,2,9"), Some(3), found(), "2"),
        (Some("6,7"), Some(2), failed(), "6 7"),
        (Some("6,6"), Some(2), failed(), "6"),
        (Some("6,7"), None, failed(), ""),
        (Some("MIG-a,MIG-b"), Some(2), Listing::NoLibrary, "MIG-a MIG-b"),
        (None, Some(2), found(), "0 1"),
        (None, Some(5), found(), "0 1 2 3"),
        (None, Some(3), Listing::NoLibrary, "0 1 2"),
        (None, Some(2), Listing::Found(vec![]), "0 1"),
        (Some(""), Some(2), Listing::NoLibrary, "0 1"),
    ] {
        assert_eq!(offer(&gpus(visible, declared, listing)), expected, "{visible:?} {declared:?}");
    }
    let expected = [
        "the agent's CUDA_VISIBLE_DEVICES has 9, which is not found",
        "--resources has gpu=2, and the agent has 1",
    ];
    assert_eq!(gpus(Some("2,9"), Some(2), found()).problems(), expected);
}

#[test]
fn a_split_gpu_is_offered_as_its_instances() {
    for (visible, declared, expected) in [
        (None, None, "gpu=1,mig-1g.10gb=2,mig-1g.10gb.me=1"),
        (Some("0"), None, "gpu=1"),
        (Some("MIG-2"), None, "mig-1g.10gb=1"),
        (Some("MIG-1abc,MIG-2abc,MIG-3abc"), Some(2), "gpu=2,mig-1g.10gb.me=1"),
    ] {
        let offered = spec(&gpus(visible, declared, with_instances())).resources;
        assert_eq!(offered, expected.parse().unwrap());
    }
    assert!(gpus(None, Some(0), with_instances()).instances().is_empty());
}

#[test]
fn a_fence_goes_by_minor_numbers_and_leaves_an_instance_its_gpu() {
    let gpus = gpus(None, None, with_instances());
    let all = gpus.closed_to(&[]);
    let opened = |device| {
        let closed = gpus.closed_to(&[device]);
        Vec::from_iter(all.iter().copied().filter(|file| !closed.contains(file)))
    };
    assert_eq!(opened(gpus.whole(0).unwrap()), [files::of_gpu(7)]);
    let instance = gpus.instances().remove(1).1;
    assert_eq!(opened(instance), [files::of_gpu(6), DeviceNumber { major: 500, minor: 2 }]);
}

#[test]
fn what_cannot_be_fenced_is_not_offered_under_a_fence() {
    let seats = Seats::new(Share::new(Some("3,GPU-a"), Some(2)), None);
    assert_eq!(offer(&Gpus::new(seats, Listing::NoLibrary, true)), "3 -");
}
