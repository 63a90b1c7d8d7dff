//! Keeps the processes of a cgroup from opening some character devices.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Version, write};

// From the kernel's `include/uapi/linux/bpf.h`.
const PROGRAM_LOAD: i64 = 5;
const PROGRAM_ATTACH: i64 = 8;
const DEVICE_PROGRAM: u32 = 15;
const DEVICE_HOOK: u32 = 6;
/// The programs of the cgroups above still apply, and none below can undo this one.
const BESIDE_OTHERS: u32 = 2;
const CHARACTER_DEVICE: i32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DeviceNumber {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

pub(super) fn build(version: Version, cgroup: &Path, closed: &[DeviceNumber]) -> io::Result<()> {
    match version {
        Version::V1 => {
            for DeviceNumber { major, minor } in closed {
                write(&cgroup.join("devices.deny"), &format!("c {major}:{minor} rwm"))?;
            }
            check_allowed(&std::fs::read_to_string(cgroup.join("devices.list"))?, closed)
        }
        Version::V2 => attach(&load(&program(closed))?, &File::open(cgroup)?),
    }
}

/// A cgroup that allows only what it lists ignores the denial of one device under a rule for many.
/// One that allows all the rest has the single rule `a *:* rwm`.
fn check_allowed(list: &str, closed: &[DeviceNumber]) -> io::Result<()> {
    let opens = |rule: &str, DeviceNumber { major, minor }: &DeviceNumber| {
        let ["c", majors, minors, rights] = Vec::from_iter(rule.split([' ', ':']))[..] else {
            return false;
        };
        let covers = |written: &str, number: &u32| written == "*" || written.parse() == Ok(*number);
        covers(majors, major) && covers(minors, minor) && rights.contains(['r', 'w'])
    };
    match list.lines().find(|rule| closed.iter().any(|device| opens(rule, device))) {
        Some(rule) => Err(io::Error::other(format!(
            "it inherits the rule `{rule}`; allow the agent each device by its own number"
        ))),
        None => Ok(()),
    }
}

/// The kernel runs this at each opening of a device, and 0 refuses it. It is given three words:
/// the kind of device in the low half of the first, then the major and the minor number.
fn program(closed: &[DeviceNumber]) -> Vec<Instruction> {
    let (kind, major, minor) = (2, 3, 4);
    let mut program = vec![
        Instruction::read(kind, 0),
        Instruction::mask(kind, 0xffff),
        Instruction::read(major, 4),
        Instruction::read(minor, 8),
    ];
    for device in closed {
        program.extend([
            Instruction::skip_unless(kind, CHARACTER_DEVICE, 4),
            Instruction::skip_unless(major, device.major.cast_signed(), 3),
            Instruction::skip_unless(minor, device.minor.cast_signed(), 2),
        ]);
        program.extend(Instruction::answer(0));
    }
    program.extend(Instruction::answer(1));
    program
}

/// One of BPF's.
#[repr(C)]
struct Instruction {
    operation: u8,
    /// The target in one half, and the source in the other.
    registers: u8,
    offset: i16,
    value: i32,
}

impl Instruction {
    fn new(operation: u8, [target, source]: [u8; 2], offset: i16, value: i32) -> Self {
        let is_little = cfg!(target_endian = "little");
        let registers = if is_little { source << 4 | target } else { target << 4 | source };
        Self { operation, registers, offset, value }
    }

    /// A word of the request, to which register 1 points.
    fn read(register: u8, offset: i16) -> Self {
        Self::new(0x61, [register, 1], offset, 0)
    }

    fn mask(register: u8, bits: i32) -> Self {
        Self::new(0x57, [register, 0], 0, bits)
    }

    fn skip_unless(register: u8, value: i32, instructions: i16) -> Self {
        Self::new(0x55, [register, 0], instructions, value)
    }

    /// Sets register 0, and exits.
    fn answer(value: i32) -> [Self; 2] {
        [Self::new(0xb7, [0, 0], 0, value), Self::new(0x95, [0, 0], 0, 0)]
    }
}

#[allow(unsafe_code)]
fn load(program: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
    }
    let (instructions, licence) = (program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    let load = Load { kind: DEVICE_PROGRAM, count: program.len() as u32, instructions, licence };
    // SAFETY: The kernel only reads `load` and what it points to, all of which outlives the call.
    // The descriptor that it returns is new, so nothing else owns it.
    unsafe {
        match libc::syscall(libc::SYS_bpf, PROGRAM_LOAD, &raw const load, size_of::<Load>()) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

/// The program then lasts as long as the cgroup.
#[allow(unsafe_code)]
fn attach(program: &OwnedFd, cgroup: &File) -> io::Result<()> {
    let [cgroup, program] = [cgroup.as_raw_fd(), program.as_raw_fd()].map(i32::cast_unsigned);
    let words = [cgroup, program, DEVICE_HOOK, BESIDE_OTHERS];
    // SAFETY: The kernel only reads the words, which outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, PROGRAM_ATTACH, words.as_ptr(), size_of_val(&words))
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_for_many_devices_is_a_hole_in_a_version_1_fence() {
        for (list, holds) in [
            ("a *:* rwm", true),
            ("c *:* m\nc 195:255 rw\nb 195:* rw\nc 136:* rwm", true),
            ("c 1:3 rwm\nc 195:* rwm", false),
            ("c *:* r", false),
        ] {
            let closed = [DeviceNumber { major: 195, minor: 1 }];
            assert_eq!(check_allowed(list, &closed).is_ok(), holds, "{list}");
        }
    }
}
