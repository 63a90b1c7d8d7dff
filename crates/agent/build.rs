//! Generates the messages of the Container Runtime Interface. It needs no `protoc`.

use prost_build::{Config, Method, Service, ServiceGenerator};

/// Ties each request to its path and its answer, through the trait `Call`.
struct Calls;

impl ServiceGenerator for Calls {
    fn generate(&mut self, service: Service, code: &mut String) {
        for Method { proto_name, input_type, output_type, .. } in service.methods {
            let path = format!("/{}.{}/{proto_name}", service.package, service.proto_name);
            code.push_str(&format!(
                "impl Call for {input_type} {{
                    const PATH: &str = {path:?};
                    type Answer = {output_type};
                }}\n"
            ));
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["cri.proto"], ["proto"])?;
    // Without `Debug`, no message can carry a registry's password into a log.
    Config::new().skip_debug(["."]).service_generator(Box::new(Calls)).compile_fds(files)?;
    Ok(())
}
