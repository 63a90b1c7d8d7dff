//! One CEL expression that selects devices. Tenants write these, so nothing about one is trusted.

mod cost;
mod functions;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, IdedExpr, Value};

use crate::object::Device;

/// The API server's own limit.
const MAX_BYTES: usize = 10 * 1024;
const MAX_NESTING: u16 = 32;
/// The parser needs far more stack than the evaluation does.
const PARSER_STACK: usize = 64 << 20;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    if let Err(error) = functions::declare(&mut environment) {
        tracing::error!("device selectors lack some functions: {error}");
    }
    Arc::new(environment)
});

#[derive(Debug)]
pub(super) struct Selector {
    expression: IdedExpr,
    steps: u64,
}

/// A device, as expressions see it.
pub(super) struct Subject(Context<'static, 'static>);

impl Selector {
    /// An error is worded to follow "it requires".
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a selector of more than {MAX_BYTES} bytes"));
        }
        let compile = || {
            let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING);
            let expression = parser.parse(text).map_err(|failure| {
                let cause = failure.errors.first().map(|error| error.msg.as_str());
                format!("a selector that cannot be read ({})", cause.unwrap_or_default())
            })?;
            Ok(Self { steps: cost::most_steps(&expression)?, expression })
        };
        let outcome = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
            thread.spawn_scoped(scope, compile).ok()?.join().ok()
        });
        outcome.unwrap_or_else(|| Err("a selector on which the parser has failed".to_owned()))
    }

    /// The most that it takes for one device.
    pub(super) fn steps(&self) -> u64 {
        self.steps
    }

    pub(super) fn selects(&self, Subject(context): &Subject) -> Result<bool, String> {
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression))) {
            Ok(Ok(Value::Bool(verdict))) => Ok(verdict),
            Ok(Ok(_)) => Err("it gives neither true nor false".to_owned()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the interpreter has failed".to_owned()),
        }
    }
}

impl Subject {
    pub(super) fn new(device: &Device) -> Self {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.add_variable_as_val("device", values::of_device(device));
        Self(context)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::object::Slice;

    fn judge(text: &str) -> Result<bool, String> {
        let device = json!({
            "name": "gpu-0",
            "attributes": {
                "productName": {"string": "NVIDIA H100 80GB HBM3"},
                "index": {"int": 3},
                "healthy": {"bool": true},
                "cudaComputeCapability": {"version": "9.0.0"},
                "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        });
        let spec = json!({"driver": "gpu.nvidia.com", "devices": [device]});
        let slice: Slice = from_value(json!({"spec": spec})).unwrap();
        let text = text.replace("GPU", "device.attributes['gpu.nvidia.com']");
        let text = text.replace("MEMORY", "device.capacity['gpu.nvidia.com'].memory");
        Selector::compile(&text)?.selects(&Subject::new(&slice.devices[0]))
    }

    #[test]
    fn knows_what_kubernetes_gives_selectors() {
        for text in [
            "device.driver == 'gpu.nvidia.com' && GPU.index in [1, 3] && GPU.healthy",
            "device.attributes['resource.kubernetes.io'].pcieRoot.startsWith('pci')",
            "!has(device.attributes['other.example.com'].model) && has(GPU.index)",
            "'gpu.nvidia.com' in device.attributes && !('other' in device.attributes)",
            "GPU.?missing.orValue('none') == 'none' && GPU.?index.hasValue()",
            "GPU.missing == 1 || true",
            "cel.bind(gpu, GPU, gpu.index > 2.5 && gpu.productName.contains('H100'))",
            "GPU.productName.lowerAscii().matches('^.*h100.*$') && !matches('a', 'b')",
            "GPU.productName.split(' ').exists(word, word == 'H100')",
            "['A.', 'B.', 'C.', 'D.', 'E.', 'F.', 'H.'].exists(it, GPU.productName.matches(it))",
            "GPU.productName.matches('^(NVIDIA|Tesla) [A-Z][0-9]{2,4}( [0-9A-Z]{1,8}){0,3}$')",
            "['A100', 'H100'].exists(model, GPU.productName.contains(model))",
            "GPU.exists(name, name == 'index') && size(device.attributes) == 2",
            "[1, 2, 3].filter(n, n > 1).map(n, n * 2) == [4, 6]",
            "MEMORY.compareTo(quantity('80Gi')) == 0 && MEMORY == quantity('81920Mi')",
            "MEMORY.isGreaterThan(quantity('80G')) && MEMORY.isLessThan(quantity('1Ti'))",
            "MEMORY.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
            "sign(MEMORY.sub(quantity('1Ti'))) == -1 && quantity('-1').add(1) == quantity('0')",
            "!quantity('500m').isInteger() && quantity('500m').asApproximateFloat() == 0.5",
            "isQuantity('1Gi') && !isQuantity('1GB')",
            "GPU.cudaComputeCapability.isGreaterThan(semver('8.6.0'))",
            "GPU.cudaComputeCapability.major() == 9 && semver('1.2.3').patch() == 3",
            "semver('1.0.0-rc.1').isLessThan(semver('1.0.0'))",
            "semver('1.0.0+a') == semver('1.0.0+b')",
            "semver('v09.0', true).compareTo(GPU.cudaComputeCapability) == 0",
            "isSemver('1.0.0') && !isSemver('1.0') && isSemver('1.0', true)",
        ] {
            assert_eq!(judge(text), Ok(true), "{text}");
            assert_eq!(judge(&format!("!({text})")), Ok(false), "{text}");
        }
    }

    #[test]
    fn an_ordinary_selector_takes_few_steps() {
        let text = "device.driver == 'a' && device.attributes['a'].type == 'gpu' \
            && device.capacity['a'].memory.isGreaterThan(quantity('40Gi'))";
        assert!(Selector::compile(text).unwrap().steps() < 100);
    }

    #[test]
    fn a_leading_dot_makes_no_name_cheaper() {
        let steps = |text: &str| Selector::compile(text).unwrap().steps();
        let plain = steps("device.attributes.all(it, true)");
        assert_eq!(steps(".device.attributes.all(it, true)"), plain);
        assert!(steps("cel.bind(device, 1, .device.attributes.all(it, true))") >= plain);
    }

    #[test]
    fn survives_what_a_tenant_may_write() {
        let doubling =
            (0..14).fold("x == ''".to_owned(), |it, _| format!("cel.bind(x, x+x+x, {it})"));
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        let loops = (0..6).fold("true".to_owned(), |it, _| format!("{ten}.all(n, {it})"));
        for (text, words) in [
            ("GPU.missing == 1".to_owned(), "No such key: missing"),
            ("GPU.index".to_owned(), "neither true nor false"),
            ("GPU.index / 0 == 1".to_owned(), "Division by zero"),
            ("9223372036854775807 + GPU.index == 1".to_owned(), "Overflow"),
            ("quantity('1e99').add(quantity('1e99')).asInteger() == 1".to_owned(), "integer"),
            ("'a'.matches('(a{999}){999}')".to_owned(), "matches"),
            ("'a'.matches('a{900}b')".to_owned(), "size limit"),
            (format!("'{}'.matches('a{{200}}b')", "a".repeat(9000)), "steps for each device"),
            ("'é'.substring(3) == ''".to_owned(), "substring"),
            ("device.driver ==".to_owned(), "cannot be read"),
            ("url('http://a').getHost() == 'a'".to_owned(), "the CEL function `getHost`"),
            (format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "cannot be read"),
            (format!("{}1 == 1", "1+".repeat(4000)), "selector"),
            (format!("device{}", ".a".repeat(4000)), "selector"),
            (format!("'{}' == ''", "a".repeat(MAX_BYTES)), "more than 10240 bytes"),
            (format!("cel.bind(x, 'a', {doubling})"), "steps for each device"),
            (loops, "steps for each device"),
        ] {
            let error = judge(&text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        assert_eq!(judge(&format!("{}1 > 0", "1+".repeat(28))), Ok(true));
    }
}
