//! Counts the work that a reader of outside text does, so that tests can hold it to a multiple of
//! the text's length without a clock. Outside tests and fuzzing the count is compiled away.

#[cfg(any(test, feature = "properties"))]
thread_local! {
    static DONE: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Notes that `bytes` bytes were looked at.
#[cfg(any(test, feature = "properties"))]
pub fn count(bytes: usize) {
    DONE.set(DONE.get().wrapping_add(bytes));
}

#[cfg(not(any(test, feature = "properties")))]
pub fn count(_bytes: usize) {}

/// Runs `job`, and returns its result with the work that it counted on this thread.
#[cfg(any(test, feature = "properties"))]
pub fn measure<T>(job: impl FnOnce() -> T) -> (T, usize) {
    let before = DONE.get();
    let result = job();
    (result, DONE.get().wrapping_sub(before))
}

/// Runs `job`, and panics if it looks at an input of `length` bytes more than `times` over.
#[cfg(any(test, feature = "properties"))]
pub fn assert_linear<T>(length: usize, times: usize, job: impl FnOnce() -> T) -> T {
    /// Lets a very short input have a job's fixed costs.
    const SLACK: usize = 16;
    let (result, done) = measure(job);
    assert!(
        done <= times * (length + SLACK),
        "{done} bytes of work for {length} of input is over {times} times"
    );
    result
}
