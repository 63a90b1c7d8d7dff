//! The messages of `proto/cri.proto`, as `build.rs` generates them.

#![allow(dead_code, unreachable_pub)]

/// A request, with where it goes and what comes back.
pub(crate) trait Call: prost::Message + 'static {
    const PATH: &str;
    type Answer: prost::Message + Default + 'static;
}

include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use protox::file::File;
    use protox::prost_reflect::prost_types::DescriptorProto;

    /// One line for each call, message, field and value of an enum.
    fn declarations(source: &str) -> BTreeSet<String> {
        let file = File::from_source("api.proto", source).unwrap();
        let file = file.file_descriptor_proto();
        let mut lines = BTreeSet::from([format!("package {}", file.package())]);
        for service in &file.service {
            for call in &service.method {
                let types = (call.input_type(), call.output_type(), call.server_streaming());
                lines.insert(format!("{}.{}: {types:?}", service.name(), call.name()));
            }
        }
        for choice in &file.enum_type {
            for value in &choice.value {
                lines.insert(format!("{}.{} = {}", choice.name(), value.name(), value.number()));
            }
        }
        for message in &file.message_type {
            declare(message.name(), message, &mut lines);
        }
        lines
    }

    /// A map's key and value are the fields of a nested message.
    fn declare(path: &str, message: &DescriptorProto, lines: &mut BTreeSet<String>) {
        lines.insert(format!("message {path}"));
        for field in &message.field {
            let kind = (field.label(), field.r#type, field.type_name());
            lines.insert(format!("{path}.{} = {}: {kind:?}", field.name(), field.number()));
        }
        for nested in &message.nested_type {
            declare(&format!("{path}.{}", nested.name()), nested, lines);
        }
    }

    #[test]
    #[ignore = "needs Kubernetes' api.proto; .ci/agent runs it"]
    fn every_declaration_is_also_in_the_file_of_kubernetes() {
        let path = std::env::var("CRI_API_PROTO").expect("CRI_API_PROTO names the file");
        let theirs = declarations(&std::fs::read_to_string(path).unwrap());
        let strays = |ours: &str| declarations(ours).difference(&theirs).cloned().collect();
        let ours = include_str!("../../proto/cri.proto");

        let found: Vec<String> = strays(ours);
        assert!(found.is_empty(), "{found:#?}");
        for (right, wrong) in [
            ("user_specified_image = 18", "user_specified_image = 19"),
            ("int32 exit_code", "int64 exit_code"),
            ("repeated string command", "string command"),
            ("map<string, string> unified", "map<string, bytes> unified"),
            ("SIGNAL_SIGTERM = 23", "SIGNAL_SIGTERM = 15"),
            ("rpc PullImage(", "rpc FetchImage("),
        ] {
            assert_eq!(strays(&ours.replace(right, wrong)).len(), 1, "{wrong}");
        }
    }
}
