//! Files that are odd, broken or large, in any format.

use crate::harness::{import, refusal};

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    let deep = format!(
        "<allocations>\n{}{}</allocations>",
        "<queue name='a'>".repeat(17),
        "</queue>".repeat(17)
    );
    for (file, expected) in [
        ("\n<allocations>\n<queue name='a'>\n</allocations>", "F:4: expected 'queue' tag"),
        ("<configuration>\n<property/>\n\n", "F:2: the file ends before"),
        ("<configuration>\n<property/>\n</configuration>", "F:2: this property has no <name>"),
        ("<configuration/>", "F:1: there is no property"),
        ("<allocations>\n<queue/></allocations>", "F:2: this queue has no name"),
        (&deep, "F:2: queues nest at most 16 deep"),
        ("partitions:\n- queues:\n  - name: a\n   bad: indent", "F:4:"),
        ("partitions:\n- queues:\n  - name: a\n  - name: A", "F:4: the queue `a` is listed twice"),
        ("partitions:\n- queues:\n  - name: a\n    name: b", "F:4:"),
        ("{\"$value\": {\n\"a\": {}\n\"b\": {}}}", "F:3:"),
        (" \n", "F: is empty"),
        ("queues: [{name: a}]", "allot reads it as it is"),
        ("<html/>", "name its format with --from"),
    ] {
        let error = refusal(file, &[]);
        assert!(error.contains(expected), "{file}\n{error}");
    }
    assert!(refusal(b"<allocations>\n<!-- \xe9 -->", &[]).contains("F:2: this is not UTF-8"));
    let mistaken = refusal("<allocations/>", &["--from", "yarn-capacity"]);
    assert!(mistaken.contains("is in the format yarn-fair"), "{mistaken}");
}

#[test]
fn entities_are_expanded_within_bounds_and_never_fetched() {
    let file = |entities: &str, name: &str| {
        format!(
            "<!DOCTYPE allocations [{entities}]>\n<allocations><queue><name>{name}</name></queue></allocations>"
        )
    };
    import(file("<!ENTITY team 'vision'>", "&team;")).assert_says(&["name: vision"]);

    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(outside.path(), "fetched").unwrap();
    let external = format!("<!ENTITY team SYSTEM 'file://{}'>", outside.path().display());
    assert!(refusal(file(&external, "&team;"), &[]).contains("F:2: `&team;` is not defined"));

    let level = |n: u32| format!("<!ENTITY e{n} '{}'>", format!("&e{};", n - 1).repeat(10));
    let nested = format!("<!ENTITY e0 'ha'>{}", (1..10).map(level).collect::<String>());
    assert!(refusal(file(&nested, "&e9;"), &[]).contains("entity reference loop"));
    let wide = format!("<!ENTITY e '{}'>", "a".repeat(50_000));
    assert!(refusal(file(&wide, &"&e;".repeat(50_000)), &[]).contains("could expand too far"));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    for file in [
        "<?xml version='1.0'?>\n<allocations>\n<queue name='a'>\n<odd/></queue>\n</allocations>\n",
        "yunikornDefaults:\n  queues.yaml: |\n    partitions:\n    - queues: [{name: a, odd: 1}]\n",
        "{\n\t\"a\": {\n\t\t\"$attributes\": {\"odd\": 1}\n\t}\n}\n",
    ] {
        let clean = import(file);
        for saved in
            [file.replace('\n', "\r\n"), file.replace('\n', "\r"), format!("\u{feff}{file}")]
        {
            let other = import(saved);
            assert_eq!((&other.yaml, &other.notes), (&clean.yaml, &clean.notes));
        }
    }
}

#[test]
fn xml_is_read_in_the_encoding_that_it_declares() {
    let file = |encoding: &str, name: &[u8]| {
        let start =
            format!("<?xml version='1.0' encoding='{encoding}'?>\n<allocations><queue name='");
        [start.as_bytes(), name, b"'/></allocations>"].concat()
    };
    import(file("ISO-8859-1", b"r\xe9seau")).assert_says(&["name: réseau"]);
    import(file("windows-1251", b"\xeb\xe0\xe1")).assert_says(&["name: лаб"]);
    import(file("Shift_JIS", b"\x8c\xa4\x8b\x86")).assert_says(&["name: 研究"]);
    let text = String::from_utf8(file("UTF-16", "réseau".as_bytes())).unwrap();
    let wide =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    import(wide).assert_says(&["name: réseau"]);
    assert!(refusal(file("UTF-8", b"r\xe9seau"), &[]).contains("F:2: this is not UTF-8"));
    assert!(refusal(file("Shift_JIS", b"\x8c"), &[]).contains("F:2: this is not Shift_JIS"));
}

#[test]
fn names_stay_text() {
    let queue = |name: &str| format!("<queue name='{name}'/>");
    let queues =
        ["007", "1e3", "true", "null", "0x1d", "@a", "a:", "#1", "-", "отдел"].map(queue).concat();
    let users = "<user name='a&#x202e;\"b'><maxRunningApps>1</maxRunningApps><b\u{e9}/></user>";
    let imported = import(format!("<allocations>{queues}{users}</allocations>"));
    imported.assert_says(&[
        "\"007\"",
        "\"1e3\"",
        "\"null\"",
        "\"0x1d\"",
        "name: отдел",
        r#""a\U0000202e\"b""#,
    ]);
    imported.assert_routes(&[("queue: '1e3'", Some("1e3")), ("queue: '#1'", Some("#1"))]);
    let noted = import("partitions: [{queues: [{name: a, \"\\e[2J\": 1}]}]");
    noted.assert_says(&[r"\u{1b}[2J in a"]);
}

#[test]
fn two_hundred_like_notes_are_one_line() {
    let queue =
        |index| format!("<queue name='q{index}'><maxAMShare>0.{index}</maxAMShare></queue>\n");
    let imported =
        import(format!("<allocations>{}</allocations>", (0..200).map(queue).collect::<String>()));
    let notes: Vec<_> = imported.notes.lines().filter(|note| note.contains("maxAMShare")).collect();
    assert_eq!(notes.len(), 1);
    assert!(notes[0].contains("(also q1 at line 2, ") && notes[0].ends_with("and 193 more)"));
    assert!(imported.yaml.lines().count() < 210);
}

#[test]
fn the_manuals_example_is_what_it_prints() {
    let manual = include_str!("../../../../docs/migrating.md");
    let block = |language| manual.split(language).nth(1).unwrap().split("```").next().unwrap();
    let imported = import(block("```xml\n"));
    assert_eq!(imported.yaml, block("```yaml\n"));
    assert_eq!(imported.notes.replace("F:", "fair-scheduler.xml:"), block("```text\n"));
}
