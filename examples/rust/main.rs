//! Calls a JAX function from Rust. model.py says how to build it.

use std::ffi::{c_void, CStr};
use std::os::raw::{c_char, c_int};

// From model.h. For a larger model, bindgen writes these.
#[repr(C)]
struct Arguments(*const f32);
#[repr(C)]
struct Results(*mut f32);

#[link(name = "model", kind = "static")]
extern "C" {
    fn model_open(threads: c_int, session: *mut *mut c_void) -> c_int;
    fn model_call_probabilities(session: *mut c_void, of: &Arguments, into: &Results) -> c_int;
    fn model_error(session: *const c_void) -> *const c_char;
    fn model_close(session: *mut c_void);
}

fn probabilities(logits: &[f32; 4]) -> Result<[f32; 4], String> {
    let mut answer = [0.0; 4];
    let (arguments, results) = (Arguments(logits.as_ptr()), Results(answer.as_mut_ptr()));
    let mut session = std::ptr::null_mut();
    // SAFETY: both arrays have the shapes that model.h states, and outlive the call.
    unsafe {
        let failed = model_open(1, &mut session) != 0
            || model_call_probabilities(session, &arguments, &results) != 0;
        let why = failed.then(|| CStr::from_ptr(model_error(session)).to_string_lossy().into());
        model_close(session);
        why.map_or(Ok(answer), Err)
    }
}

fn main() -> Result<(), String> {
    println!("{:?}", probabilities(&[1.0, 2.0, 3.0, 4.0])?);
    Ok(())
}
